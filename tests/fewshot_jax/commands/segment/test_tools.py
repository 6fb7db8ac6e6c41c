"""Other tools' files as supports, and results that go back to those tools."""

import collections
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from fewshot_jax.errors import InputError
from fewshot_jax.inference import datasets, supports
from fewshot_jax.models.predictor import Predictor
from tests.fewshot_jax.commands.segment import folders
from tests.fewshot_jax.commands.segment.folders import (
    SUPPORT,
    contents,
    labels,
    listed,
    save,
    segment,
)
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, SIZE, bands, segmenter

shared = functools.cache(segmenter)
FORMATS = ["--coco", "--cvat", "--yolo", "--labelme"]


@pytest.fixture(autouse=True)
def _prepared(tmp_path, monkeypatch):
    folders.prepare(tmp_path, monkeypatch)
    monkeypatch.setattr(Predictor, "load", lambda folder: shared()._model)


def names(out):
    return [each["name"] for each in listed(out)["classes"][1:]]


def test_each_export_serves_as_supports_whole_and_file_by_file():
    segment(*SUPPORT, "--name=8=cat", "--name=15=dog", "--out=first", "photos", *FORMATS)
    expected = np.searchsorted([0, 8, 15], labels("first/a.png"))
    assert Path("first/areas.csv").read_text("utf-8-sig").splitlines()[1:] == [
        *("a.png,8,cat,160,25.0000", "a.png,15,dog,160,25.0000"),
        *("b.BMP,8,cat,3072,100.0000", "b.BMP,15,dog,0,0.0000"),
    ]
    for name in ("coco.json", "cvat.xml"):
        shutil.copytree("photos", f"first/{name[:4]}")
        Path("first", name).rename(f"first/{name[:4]}/{name}")
    for file in ("coco/coco.json", "cvat/cvat.xml", "yolo/labels/a.txt", "labelme/a.json"):
        export = file.split("/")[0]
        segment("--supports", f"first/{export}", "--out", export, "photos/a.png")
        assert names(export) == ["cat", "dog"]
        np.testing.assert_array_equal(labels(f"{export}/a.png"), expected)
        found = shared().condition([("photos/a.png", f"first/{file}")]).predict("photos/a.png")
        assert [name for _, name in found.classes[1:]] == ["cat", "dog"]
        np.testing.assert_array_equal(found.labels, expected)


def test_exported_results_join_the_unnamed_classes_that_they_came_from():
    segment(*SUPPORT, "--out=first", "photos", "--labelme")
    segment(*SUPPORT, "--supports=first/labelme", "--out=out", "photos")
    assert listed()["classes"] == listed("first")["classes"]
    np.testing.assert_array_equal(labels("out/a.png"), labels("first/a.png"))


def test_pictures_that_a_tool_exports_unlabelled_are_no_negative_examples(caplog):
    for name, mask in {"a": bands(255, 0), "b": bands(0)}.items():
        save(f"pairs/images/{name}.png", bands(RED, GREY))
        save(f"pairs/masks/{name}.png", mask)
    shutil.copytree("pairs/images", "yolo/images")
    Path("yolo/labels").mkdir()
    Path("yolo/labels/a.txt").write_text("0 0 0 0.5 0 0.5 1 0 1")
    Path("yolo/labels/b.txt").touch()
    for root, expected in {"pairs": [1, 0], "yolo": [1]}.items():
        taken = supports.read([], SIZE, exports=[datasets.Export(Path(root))]).given
        assert [len(each.keys) for each in taken] == expected
    assert "yolo that have no labels (1), such as images/b.png" in caplog.text


def test_a_folder_of_pairs_may_hold_the_queries_too():
    save("photos/a_mask.png", bands(255, 0, 0, 0, shape=(20, 32)))
    segment("--supports=photos", "--out=out", "photos")
    assert [query["labels"] for query in listed()["queries"]] == ["a.png", "b.png"]
    assert (names("out"), labels("out/b.png").all()) == (["photos"], True)


def test_messages_name_the_flags_that_settle_a_layout():
    save("odd/left/x.png", bands(RED, GREY))
    save("odd/right/x.png", bands(255, 0))
    arguments = ["--supports=odd", "--out=out", "photos"]
    with pytest.raises(SystemExit, match=r"(?s)Set --supports to.*Set --pictures and --masks"):
        segment(*arguments)
    with pytest.raises(SystemExit, match=r"not in the coco layout.*--supports and --layout"):
        segment(*arguments, "--layout=coco")
    with pytest.raises(SystemExit, match="describe a --supports"):
        segment(*SUPPORT, *arguments[1:], "--masks=right")
    segment(*arguments, "--pictures=left", "--masks=right")
    np.testing.assert_array_equal(labels("out/a.png"), bands(1, 0, 0, 0, shape=(20, 32)))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--supports=shots", "--out=shots/results"],
        ["--supports=out/labelme", "--out=out", "--labelme"],
        ["--supports=out/yolo", "--out=out"],
        ["--support", "out/labelme/a.png", "out/labelme/a.json", "--out=out"],
        ["--support", "photos/a.png", "out/coco.json", "--out=out"],
    ],
)
def test_results_never_go_where_supports_are(arguments):
    segment(*SUPPORT, "--out=out", "photos", *FORMATS)
    before = contents()
    with pytest.raises(SystemExit, match=r"lies in .* Give --out"):
        segment(*arguments, "photos", "--overwrite")
    assert contents() == before


def test_a_users_own_folder_called_labelme_is_no_obstacle():
    Path("shots").rename("labelme")
    segment("--supports=labelme", "--out=.", "photos")
    assert labels("b.png").all()


def test_a_large_export_is_shared_among_its_classes(monkeypatch, caplog):
    monkeypatch.setattr(datasets, "MOST", 4)
    for number, id_ in enumerate([3] * 6 + [7] * 3):
        save(f"big/images/{number}.png", bands(RED, GREY))
        save(f"big/masks/{number}.png", bands(id_, 0))
    read = functools.partial(supports.read, [], SIZE, kind="ids")
    taken = read(exports=[datasets.Export(Path("big"))]).given
    assert collections.Counter(key for each in taken for key in each.keys) == {3: 2, 7: 2}
    assert "9 labelled pictures, and 4 are taken" in caplog.text
    monkeypatch.setattr(datasets, "MOST", 1)
    with pytest.raises(InputError, match="more classes than 1 of its pictures show"):
        read(exports=[datasets.Export(Path("big"))])


def test_bands_apply_to_supports_and_queries_and_stay_with_the_task():
    for name, picture in {
        "s.tif": bands(RED, GREY),
        "q.tif": bands(BLUE, GREEN, RED, GREY),
    }.items():
        five = np.dstack([np.zeros((SIZE, SIZE, 2), np.uint8), picture[..., ::-1]])
        tifffile.imwrite(name, five, photometric="minisblack", planarconfig="contig")
    save("m.png", bands(255, 0))
    arguments = ["--support", "s.tif", "m.png", "--out=out", "q.tif"]
    segment(*arguments, "--bands=1")
    assert labels("out/q.png").all()
    segment(*arguments, "--bands=5,4,3", "--save-task=task")
    segment("--task=task", "--out=again", "q.tif")
    assert json.loads(Path("task/task.json").read_text())["bands"] == [5, 4, 3]
    task = shared().condition([("s.tif", "m.png")], bands=(5, 4, 3))
    many = shared().load_task("task").add("s.tif", "m.png").predict_many(["q.tif"])
    found = task.predict("q.tif").labels, next(many).labels
    for each in (*found, labels("out/q.png"), labels("again/q.png")):
        np.testing.assert_array_equal(each, bands(0, 0, 1, 0))
    with pytest.raises(SystemExit, match="not one to three numbers"):
        segment(*arguments, "--bands=0")


def test_each_object_is_counted_measured_and_exported(capsys):
    save("pair.png", bands(RED, GREY, RED, RED))
    segment(*SUPPORT, "--name=8=cat", "--instances", "--out=out", "pair.png", *FORMATS)
    assert "count of cat 2, class 15 0" in capsys.readouterr().out
    assert [each["objects"] for each in listed()["queries"][0]["classes"]] == [2, 0]
    areas, objects = (Path(f"out/{n}.csv").read_text("utf-8-sig") for n in ("areas", "objects"))
    assert "pair.png,8,cat,768,75.0000,2,512 256" in areas
    assert [row.rpartition(",")[0] for row in objects.splitlines()[1:]] == [
        *("pair.png,1,8,cat,512,16,0,16,32", "pair.png,2,8,cat,256,0,0,8,32")
    ]
    coco = json.loads(Path("out/coco.json").read_text())["annotations"]
    assert [each["bbox"] for each in coco] == [[16, 0, 16, 32], [0, 0, 8, 32]]
    assert Path("out/cvat.xml").read_text().count("<mask") == 2
    segment(*SUPPORT, "--name=8=cat", "--out=out", "pair.png", "--coco")
    assert len(json.loads(Path("out/coco.json").read_text())["annotations"]) == 1
    assert not Path("out/objects.csv").exists()
