import csv
import io
import json
import os
import shutil
import socket
import threading
import time
import zipfile

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.commands.page import exporting, guard, masks, serving
from fewshot_jax.errors import InputError
from fewshot_jax.reading import labelled
from tests.fewshot_jax.commands.page import served
from tests.fewshot_jax.commands.page.served import BANDS, SHAPE, ids
from tests.fewshot_jax.inference import fakes

A, B = ids(1, 0, 0, 0), ids(0, 1, 1, 0)


def shown(client, name):
    return masks.from_runs(client.ask("mask", method="GET", name=name)[1], SHAPE)


def near(found, wanted):
    """The model sees 32 pixels a side, so an edge may be one off."""
    return ((found != wanted).sum(1) <= 2).all()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_confirmation_spreads_and_only_a_persons_work_is_in_the_data_set(client, folder):
    before = contents(folder)
    assert client.states() == dict.fromkeys(BANDS, "unlabelled")
    client.save("c.png", B, how="draft")
    client.save("a.png", A)
    assert [*client.states().values()] == ["confirmed", "predicted", "draft", "predicted"]
    assert near(shown(client, "b.png"), B)
    assert (shown(client, "c.png") == B).all()

    client.ok(
        "accept", name="day 2/a.png", seen=client.sync()["pictures"]["day 2/a.png"]["revision"]
    )
    state = client.settled()
    assert state["model"]["score"]["iou"] > 0.9
    assert state["model"]["scores"] == [[2, state["model"]["score"]["iou"]]]
    client.ok("task")
    read = {one.name: one.labels.masks for one in labelled.read_export(client.out)}
    assert [*read] == ["JPEGImages/a-2.png", "JPEGImages/a.png"]
    assert (read["JPEGImages/a.png"]["object"] == A).all()
    assert near(read["JPEGImages/a-2.png"]["object"], ids(0, 0, 0, 1))
    assert contents(folder) == before


def test_the_same_folder_reopens_with_all_its_work(folder):
    with served.running(folder) as first:
        first.save("a.png", B, first.save("a.png", A), "draft")
        first.save("c.png", ids(0))
        before = first.settled()["pictures"]
    (folder / "c.png").unlink()  # Its copy stands in.
    (models := served.Models()).may_load.clear()
    with served.running(folder, models) as again:
        assert (again.address, again.sync()["pictures"]) == (first.address, before)
        models.may_load.set()
        assert (shown(again, "a.png") == B).all()
        again.ok("discard", name="a.png", seen=before["a.png"]["revision"])
        assert (shown(again, "a.png") == A).all()


def test_accepting_takes_the_prediction_that_was_seen(client):
    revision = client.save("a.png", A)
    seen = client.settled()["pictures"]["day 2/a.png"]["revision"]
    client.save("a.png", ids(0, 0, 0, 1), revision)
    client.settled()
    assert near(shown(client, "day 2/a.png"), A)
    assert client.ask("accept", name="day 2/a.png", seen="unknown")[0] == 409
    accepted = client.ok("accept", name="day 2/a.png", seen=seen)["revision"]
    assert near(client.on_disk("a-2"), ids(0, 0, 0, 1))
    client.ok("unconfirm", name="day 2/a.png", seen=accepted)
    assert client.states()["day 2/a.png"] == "predicted"


def test_no_change_replaces_work_that_it_has_not_seen(client):
    client.save("a.png", A)
    predicted = client.settled()["pictures"]["b.png"]["revision"]
    revision = client.save("b.png", A, how="draft")
    assert client.save("b.png", A, how="draft") == revision  # Its answer may have been lost.
    for action in ("save", "accept", "discard", "unconfirm"):
        query = {"name": "b.png", "seen": predicted, "as": "confirmed"}
        assert client.ask(action, masks.to_runs(B), **query)[0] == 409
    assert (shown(client, "b.png") == A).all()
    new, stale = [{"id": 1, "name": "cup"}], [{"id": 1, "name": "mug"}]
    assert client.ask("classes", {"classes": new, "seen": stale})[0] == 409


def test_a_full_disk_loses_nothing(client, fill_disk):
    revision = client.save("a.png", A)
    client.settled()
    before = contents(client.out)
    fill_disk()
    query = {"name": "a.png", "seen": revision, "as": "confirmed"}
    status, said = client.ask("save", masks.to_runs(B), **query)
    assert (status, said[:16], contents(client.out)) == (500, b"The disk is full", before)


def test_unreadable_files_are_named_and_the_rest_go_on(folder):
    with served.running(folder) as client:
        client.save("a.png", A)
        client.save("b.png", B)
    (client.out / "SegmentationClass/b.png").write_text("torn")
    (client.out / ".fewshot/predictions-1.sqlite").write_text("torn" * 100)
    (folder / "c.png").write_text("torn")
    with served.running(folder) as client:
        assert [*client.states().values()] == ["confirmed", "unreadable", "unreadable", "predicted"]
        assert "c.png does not decode" in client.sync()["pictures"]["c.png"]["fault"]


def test_pictures_on_screen_go_first_and_none_while_one_gets_ready_for_clicks(folder):
    (models := served.Models()).may_click.clear()
    screen = ["day 2/a.png", "c.png"]
    with served.running(folder, models) as client:
        threading.Thread(target=client.ask, args=["warm"], kwargs={"name": "b.png"}).start()
        while not client.sync(screen)["model"]["paused"]:
            pass
        client.save("a.png", A)
        time.sleep(0.3)  # Unless it waits, it is done several times over by then.
        assert client.sync(screen)["model"]["done"] == 0
        models.may_click.set()
        while client.sync(screen)["model"]["done"] < 3:
            pass
        assert [*client.project.predictions.known][2:] == ["b.png"]


def test_pictures_that_change_or_go_while_it_runs(client, folder):
    client.save("a.png", A)
    seen = client.settled()["pictures"]["b.png"]["revision"]
    shutil.copy(folder / "a.png", folder / "b.png")
    shutil.copy(folder / "c.png", folder / "a.png")
    (folder / "c.png").unlink()
    assert client.ask("accept", name="b.png", seen=seen)[0] == 409
    assert client.ask("mask", method="GET", name="c.png")[0] == 400
    assert [*client.states().values()] == ["confirmed", "predicted", "unreadable", "predicted"]
    assert near(shown(client, "b.png"), A)
    picture = Image.open(io.BytesIO(client.ask("picture", method="GET", name="a.png")[1]))
    assert picture.getpixel((0, 0)) == fakes.RED  # The one that the mask was drawn on.


def test_the_bands_and_the_model_hold_on_the_page_and_in_its_commands(folder):
    (models := served.Models()).folder = folder / "my model"
    with served.running(folder, models, bands=(3, 2, 1)) as client:
        for action in ("picture", "thumbnail"):
            picture = Image.open(io.BytesIO(client.ask(action, method="GET", name="a.png")[1]))
            assert picture.getpixel((5, 5))[2] > 200
        client.save("a.png", A)
        assert client.settled()["training"].endswith(" --config.data.bands=3,2,1")
        assert near(shown(client, "b.png"), B)
        assert f"--model '{models.folder}'" in client.ok("task")["command"]
    assert near(
        fakes.segmenter().load_task(client.out / "task").predict(folder / "b.png").labels, B
    )


def test_a_model_that_fails_to_load_can_be_tried_again(folder):
    (models := served.Models()).fault = InputError("No network.")
    with served.running(folder, models) as client:
        client.save("a.png", A)
        assert client.settled()["model"]["fault"] == "No network."
        assert client.ask("task") == (400, b"No network.")
        models.fault = None
        client.ok("retry")
        assert client.states()["b.png"] == "predicted"


@pytest.mark.parametrize("everything", [False, True])
def test_an_export_tells_predictions_from_confirmed_masks(client, everything, tmp_path):
    client.save("a.png", B, client.save("a.png", A), "draft")
    client.save("c.png", ids(0))
    client.settled()
    client.ok("export", {"formats": exporting.FORMATS, "everything": everything})
    with zipfile.ZipFile(io.BytesIO(client.ask("download", method="GET")[1])) as archive:
        archive.extractall(out := tmp_path / "export")
    wanted = {"confirmed/a", "confirmed/c"}
    if everything:
        wanted = {"draft/a", "predicted/b", "confirmed/c", "predicted/a-2"}
    assert {f"{p.parent.name}/{p.stem}" for p in out.glob("masks/*/*")} == wanted
    rows = csv.DictReader((out / "states.csv").read_text("utf-8-sig").splitlines())
    assert {f"{row['state']}/{row['stem']}" for row in rows} == wanted
    scored = ["score" in a for a in json.loads((out / "coco.json").read_text())["annotations"]]
    assert scored == [False] + [True, True] * everything
    for layout in ("yolo", "labelme"):
        read = {one.name.split("/")[-1]: one for one in labelled.read_export(out / layout)}
        assert near(read["a.png"].labels.masks["object"], B if everything else A)
    assert all((out / name).exists() for name in ("cvat.xml", "areas.csv", "overlays/confirmed"))


def test_the_saved_task_has_the_latest_names_and_colours(client, folder):
    assert client.ask("task")[0] == 400
    client.save("a.png", A)
    new = [{"id": 1, "name": "cup", "colour": "#010203"}]
    client.ok("classes", {"classes": new, "seen": client.settled()["classes"]})
    assert str(client.out / "task") in client.ok("task")["command"]
    prediction = fakes.segmenter().load_task(client.out / "task").predict(folder / "b.png")
    assert (prediction.classes[1].name, prediction._legend.colour(1)) == ("cup", (1, 2, 3))
    assert near(prediction.labels, B)


def test_a_sideways_photo_is_labelled_upright(folder):
    (exif := Image.Exif())[274] = 6
    Image.open(folder / "a.png").rotate(90, expand=True).save(folder / "d.jpg", exif=exif)
    with served.running(folder) as client:
        for action in ("picture", "thumbnail"):
            picture = Image.open(io.BytesIO(client.ask(action, method="GET", name="d.jpg")[1]))
            assert (picture.size[::-1], picture.getpixel((5, 5))[0] > 200) == (SHAPE, True)
        client.save("d.jpg", A)
        client.settled()
        assert near(shown(client, "b.png"), B)
    (one,) = labelled.read_export(client.out)
    assert (one.labels.masks["object"] == A).all()


@pytest.mark.skipif(os.name != "posix", reason="Other systems refuse such names")
def test_any_file_name_works(folder):
    shutil.copy(folder / "a.png", folder / os.fsdecode(b"<b>&#?%\xe9.png"))
    with served.running(folder) as client:
        client.save(r"<b>&#?%\xe9.png", A)
        assert client.states()["b.png"] == "predicted"


def test_only_the_page_is_answered_and_only_about_its_pictures(client, folder):
    home, port = client.url.path, client.url.port
    shutil.copy(folder / "a.png", folder.with_name("other.png"))
    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert client.url.hostname == "127.0.0.1"
    assert client.send("GET", home, None, own)[0] == 200
    for path in ("/", "/main.js", f"{home[:-2]}/", "/api/picture?name=a.png", "/%C3%A9/"):
        assert client.send("GET", path)[0] == 403
    for headers in ({"Host": "site.example"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
        assert client.send("POST", f"{home}api/retry", None, headers)[0] == 403
    for headers in ({"Content-Length": guard.MOST_BYTES + 1}, {"Transfer-Encoding": "chunked"}):
        assert client.send("POST", f"{home}api/save", None, headers)[0] == 413
    for name in ("../other.png", folder.with_name("other.png"), ""):
        assert client.ask("picture", method="GET", name=name)[0] == 400
    assert client.send("GET", f"{home}../routes.py")[0] == 404
    huge = np.array([1, 2**32 - 1], "<u4").tobytes()
    for body in (b"", b"abc", huge, masks.to_runs(ids(7))):
        assert client.ask("save", body, name="a.png", **{"as": "draft"})[0] == 400
    for action in ("sync", "classes", "outline", "export"):
        assert client.ask(action, b"[1", name="a.png")[0] == 400
        assert client.ask(action, {"cursor": 1}, name="a.png")[0] == 400


def test_a_port_that_is_taken(folder):
    with served.running(folder) as first:
        pass
    with socket.create_server(("127.0.0.1", first.url.port)):
        with pytest.raises(InputError, match="another --port"):
            serving._listen(first.out, first.url.port)
        with served.running(folder) as again:
            assert again.url.port != first.url.port
            assert again.url.path != first.url.path


@pytest.mark.parametrize("size", [None, (7, 5)])
def test_a_mask_that_is_taken_back_outlives_a_change_of_its_picture(client, folder, size):
    revision = client.save("a.png", A)
    Image.new("RGB", size).save(folder / "a.png") if size else (folder / "a.png").unlink()
    draft = client.ok("unconfirm", name="a.png", seen=revision)["revision"]
    client.ok("accept", name="a.png", seen=draft)
    assert (client.on_disk("a") == A).all()
