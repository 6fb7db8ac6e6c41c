"""What `fewshot segment` does to a folder that holds something, and when it is stopped."""

import errno
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fewshot_jax.commands.segment import outputs
from fewshot_jax.commands.segment.sheet import SHEET
from fewshot_jax.inference.segmenter import SegmentationTask
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.runtime import files, results
from tests.fewshot_jax.commands.segment import folders
from tests.fewshot_jax.commands.segment.folders import SUPPORT, contents, labels, listed, save
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, bands, segmenter

OTHER = ["--support", "shots/cat.png", "shots/other_mask.png"]
ALL = ["--coco", "--cvat", "--yolo", "--labelme", "--probabilities"]
shared_model = functools.cache(lambda: segmenter()._model)


@pytest.fixture(autouse=True)
def predicted(tmp_path, monkeypatch):
    """Returns a list that grows with each query that reaches the model."""
    folders.prepare(tmp_path, monkeypatch)
    save(OTHER[2], bands(1, 0, 0, 1))
    monkeypatch.setattr(Predictor, "load", lambda folder: shared_model())
    calls, predict = [], SegmentationTask.predict

    def counted(*given, **how):
        prediction = predict(*given, **how)
        calls.append(1)
        return prediction

    monkeypatch.setattr(SegmentationTask, "predict", counted)
    return calls


def segment(*arguments, out="out"):
    folders.segment(f"--out={out}", *arguments)


def visible(out="out"):
    return {name: data for name, data in contents(out).items() if ".fewshot" not in name}


def unbroken(*arguments):
    """Returns what the command writes in a new folder."""
    shutil.rmtree("unbroken", ignore_errors=True)
    segment(*arguments, out="unbroken")
    return contents("unbroken")


def check_refused(*arguments, match):
    before = contents()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=match):  # noqa: PT012
        patch.delattr(Predictor, "load")
        segment(*arguments)
    assert contents() == before


def check_true(out="out"):
    """What the JSON files list is there, as they describe it."""
    if Path(out, "predictions.json").exists():
        for query in listed(out)["queries"]:
            mask = labels(Path(out, query["labels"]))
            assert all((mask == c["id"]).sum() == c["pixels"] for c in query["classes"])
            assert Path(out, "overlays", query["labels"]).with_suffix(".jpg").exists()
    if Path(out, "coco.json").exists():
        coco = json.loads(Path(out, "coco.json").read_text())
        stems = {image["id"]: Path(image["file_name"]).stem for image in coco["images"]}
        for found in coco["annotations"]:
            mask = labels(f"{out}/{stems[found['image_id']]}.png")
            assert (mask == found["category_id"]).sum() == found["area"]


def as_released():
    """Leaves `out` as the first release wrote it: without a record, or a count of what remains."""
    shutil.rmtree("out/.fewshot")
    for name in (SHEET, "areas.csv", "cvat.xml"):
        Path("out", name).unlink()
    for name in ("yolo", "labelme"):
        shutil.rmtree(Path("out", name))
    document = {key: value for key, value in listed().items() if key != "remaining"}
    Path("out/predictions.json").write_text(json.dumps(document, indent=2) + "\n")
    coco = json.loads(Path("out/coco.json").read_text())
    del coco["info"]["contributor"]
    Path("out/coco.json").write_text(json.dumps(coco))


def test_hand_drawn_masks_are_replaced_only_on_request():
    for stem in "bc":
        save(f"out/{stem}.png", bands(0, 1))
    check_refused(*SUPPORT, "photos", match=r"(?s)would be lost.*\n  'b\.png'\n.*--overwrite")
    segment(*SUPPORT, "photos/a.png")
    segment(*SUPPORT, "photos", "--overwrite")
    assert labels("out/b.png").all()
    assert (labels("out/c.png") == bands(0, 1)).all()


@pytest.mark.parametrize(
    "name",
    [
        *("b.png", "overlays/a.jpg", "probabilities/b.npy", "predictions.json", "coco.json", SHEET),
        *("areas.csv", "yolo/data.yaml", "labelme/a.json"),
    ],
)
def test_an_edit_is_seen_though_the_size_and_time_are_the_same(name):
    segment(*SUPPORT, "photos", *ALL)
    written, path = contents("out"), Path("out", name)
    stat = path.stat()
    path.write_bytes(written[name][:-1] + b" ")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    for support in (SUPPORT, OTHER):
        check_refused(*support, "photos", *ALL, match=name)
    segment(*SUPPORT, "photos", *ALL, "--overwrite")
    assert contents("out") == written


@pytest.mark.parametrize("first", [["d1", "d2"], ["d1"]])
def test_a_query_never_takes_the_stem_of_an_earlier_runs(first, predicted):
    save("d1/x.png", bands(RED))
    save("d2/x.png", bands(GREEN))
    segment(*SUPPORT, *first, "--coco")
    check_refused(*OTHER, "d2", match=r"(?s)other settings.*'x\.png'")
    segment(*SUPPORT, "d2")
    Path("d2").rename("moved")
    segment(*SUPPORT, "moved")
    found = [(entry["query"], entry["labels"]) for entry in listed()["queries"]]
    assert found == [("d1/x.png", "x.png"), ("moved/x.png", "x-2.png")]
    assert (labels("out/x.png")[0, 0], labels("out/x-2.png")[0, 0], len(predicted)) == (8, 15, 2)


def test_a_mask_that_is_saved_during_the_run_is_kept(monkeypatch):
    predict = SegmentationTask.predict
    monkeypatch.setattr(
        SegmentationTask, "predict", lambda *a, **k: save("out/b.png", bands(7)) or predict(*a)
    )
    with pytest.raises(SystemExit, match="1 of 2 queries failed"):
        segment(*SUPPORT, "photos")
    assert (labels("out/b.png") == 7).all()
    assert not Path("out/overlays/b.jpg").exists()


@pytest.mark.parametrize("change", ["support", "name", "model", "threshold", "tiles"])
def test_another_task_leaves_nothing_of_the_last(change, predicted):
    segment(*SUPPORT, "photos", *ALL)
    flags = {"name": ["--name=8=cat"], "threshold": ["--threshold=.9"], "tiles": ["--tiles=2"]}
    arguments = OTHER if change == "support" else [*SUPPORT, *flags.get(change, [])]
    if change == "model":
        weights = Path("fake/weights.safetensors")
        weights.write_bytes(weights.read_bytes()[:-1] + b"\0")
    segment(*arguments, "photos")
    assert len(predicted) == 4
    assert contents("out") == unbroken(*arguments, "photos")
    assert not Path("out/probabilities").exists()


def test_results_of_another_task_that_would_not_be_replaced_go_only_on_request():
    save("photos/c.png", bands(GREEN))
    segment(*SUPPORT, "photos")
    save("out/c.png", bands(7))
    check_refused(*OTHER, "photos/a.png", match=r"(?s)other settings.*'b\.png'")
    segment(*OTHER, "photos/a.png", "--overwrite")
    summaries = "predictions.json", "areas.csv", SHEET
    assert visible().keys() == {"a.png", "overlays/a.jpg", *summaries, "c.png"}
    segment(*OTHER, "photos/a.png")
    assert (labels("out/c.png") == 7).all()


def test_runs_of_one_task_add_up(predicted):
    segment(*SUPPORT, "photos/a.png", *ALL[:-1])
    segment(*SUPPORT, "photos/b.BMP")
    assert len(predicted) == 2
    assert contents("out") == unbroken(*SUPPORT, "photos", *ALL[:-1])
    Path("out/a.png").unlink()
    segment(*SUPPORT, "photos/b.BMP")
    assert [query["labels"] for query in listed()["queries"]] == ["b.png"]


def test_only_what_has_changed_is_done_again(predicted, capsys):
    for stem in "cd":
        save(f"photos/{stem}.png", bands(GREEN))
    segment(*SUPPORT, "photos")
    save("photos/b.BMP", bands(GREY, shape=(64, 48)))
    segment(*SUPPORT, "photos")
    Path("out/overlays/c.jpg").unlink()
    Path("photos").rename("moved")
    capsys.readouterr()
    segment(*SUPPORT, "moved")
    assert len(predicted) == 4 + 2
    printed = capsys.readouterr().out
    assert contents("out") == unbroken(*SUPPORT, "moved")
    assert printed == capsys.readouterr().out
    for option in (["--coco"], ALL):
        segment(*SUPPORT, "moved", *option)
        assert contents("out") == unbroken(*SUPPORT, "moved", *option)


def test_a_folder_of_the_first_release_is_cleared_only_on_request():
    segment(*SUPPORT, "photos", *ALL)
    as_released()
    Path("out/notes.txt").write_text("mine")
    check_refused(*OTHER, "photos/a.png", match=r"(?s)no record.*'b\.png'.*'coco\.json'")
    segment(*OTHER, "photos/a.png", "--overwrite")
    assert contents("out") == unbroken(*OTHER, "photos/a.png") | {"notes.txt": b"mine"}


@pytest.mark.parametrize("text", ["[", "[]", '{"format": "predictions", "format_version": 1}'])
def test_json_files_of_other_programs_are_a_persons(text):
    Path("out").mkdir()
    for name in ("predictions.json", "coco.json"):
        Path("out", name).write_text(text)
    check_refused(*SUPPORT, "photos", match=r"predictions\.json")
    segment(*SUPPORT, "photos", "--overwrite")
    assert Path("out/coco.json").read_text() == text


def test_a_record_cannot_reach_outside_its_folder_and_a_newer_one_is_refused():
    segment(*SUPPORT, "photos")
    outside = {"../photos/a.png": files.content_digest(Path("photos/a.png"))}
    record = Path("out/.fewshot/segment.jsonl")
    with record.open("a") as file:
        file.write(json.dumps({"key": "x", "files": outside, "note": {}}) + '\n{"key": "cut sh')
    segment(*OTHER, "photos", "--overwrite")
    assert contents("out") == unbroken(*OTHER, "photos")
    record.write_text('{"format_version": 2}')
    check_refused(*SUPPORT, "photos", "--overwrite", match="Upgrade fewshot-jax")


@pytest.mark.parametrize("fault", ["unreadable", "full disk", "folder in the way"])
def test_a_failed_query_leaves_nothing(fault, monkeypatch):
    segment(*SUPPORT, "photos", *ALL)
    save("photos/b.BMP", bands(BLUE, shape=(64, 48)))
    expected, npy = unbroken(*SUPPORT, "photos/a.png", *ALL), outputs._npy

    def overflowing(prediction):
        yield from npy(prediction)
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "unreadable":
        Path("photos/b.BMP").write_text("no picture")
    elif fault == "full disk":
        monkeypatch.setattr(outputs, "_npy", overflowing)
    else:
        Path("out/b.png").unlink()
        Path("out/b.png").mkdir()
    with pytest.raises(SystemExit, match="1 of 2 queries failed"):
        segment(*SUPPORT, "photos", *ALL, "--overwrite")
    assert contents("out").keys() == expected.keys()
    assert [failed["query"] for failed in listed()["failed"]] == ["photos/b.BMP"]
    check_true()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("after", [0, 1])
def test_a_signal_in_a_second_run_leaves_a_true_list(number, after, predicted, monkeypatch):
    segment(*SUPPORT, "photos", *ALL)
    first, predict = contents("out"), SegmentationTask.predict

    def stopping(*arguments, **how):
        if len(predicted) == 2 + after:
            assert signal.getsignal(number) != signal.SIG_DFL  # It would end the tests.
            signal.raise_signal(number)
        return predict(*arguments, **how)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=str(128 + number)):  # noqa: PT012
        patch.setattr(SegmentationTask, "predict", stopping)
        segment(*OTHER, "photos", *ALL)
    check_true()
    if after:
        assert (len(listed()["queries"]), listed()["remaining"]) == (1, 1)
        assert not Path("out/b.png").exists()
    else:
        assert contents("out") == first
    segment(*OTHER, "photos", *ALL)
    assert len(predicted) == 4
    assert contents("out") == unbroken(*OTHER, "photos", *ALL)


@pytest.mark.parametrize("earlier", ["nothing", "another task", "another picture", "the release"])
def test_a_kill_at_any_moment_is_made_good_by_the_same_command(earlier, predicted, monkeypatch):
    """A kill leaves the folder as it is. So this copies it around each rename and removal."""
    Path("photos/c.png").write_text("no picture")
    arguments = [*SUPPORT, "photos", "--coco", *["--overwrite"] * (earlier == "the release")]
    if earlier != "nothing":
        support = SUPPORT if earlier == "another picture" else OTHER
        segment(*support, "photos/a.png", "photos/b.BMP", *ALL)
        save("photos/b.BMP", bands(GREEN, RED))
    if earlier == "the release":
        as_released()
    old, states = visible(), []

    def watch(change, *paths, **options):
        states.append(contents("out"))
        change(*paths, **options)
        states.append(contents("out"))

    def run():
        with pytest.raises(SystemExit, match="1 of 3 queries failed"):
            segment(*arguments)
        return contents("out")

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, functools.partial(watch, getattr(os, name)))
        whole = run()
    distinct = {tuple(sorted(state.items())): state for state in states}.values()
    assert len(distinct) > 15
    for state in distinct:
        shutil.rmtree("out")
        for name, data in state.items():
            Path("out", name).parent.mkdir(parents=True, exist_ok=True)
            Path("out", name).write_bytes(data)
        check_true()
        done = [name for name in ("a.png", "b.png") if state.get(name) == whole[name]]
        if done and earlier != "another picture":
            assert not any(old.get(name) == data for name, data in visible().items())
        predicted.clear()
        assert run() == whole
        assert len(predicted) == 2 - len(done)


def test_the_bytes_written_grow_linearly_with_the_queries(monkeypatch):
    sizes, replace = [], Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda a, b: sizes.append(a.stat().st_size) or replace(a, b)
    )
    for number in range(300):
        save(f"many/{number}.png", bands(RED, shape=(2, 2)))
    segment(*SUPPORT, "many", "--coco")
    summaries = "predictions.json", "coco.json", "areas.csv"
    final = sum(Path("out", name).stat().st_size for name in summaries)
    others = sum(map(len, contents("out").values())) - final
    assert sum(sizes) - others < 14 * final  # Rewriting them for each query would take 150.


def test_a_folder_that_another_command_has_taken_is_refused():
    with results.Results(Path("out"), "match", overwrite=False) as other:
        other.claim([])
        check_refused(*SUPPORT, "photos", "--overwrite", match="Another command is using out")
    segment(*SUPPORT, "photos")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_real_process_keeps_others_out_and_is_carried_on(number, predicted):
    command = [sys.executable, "-m", folders.__name__, "--out=out", *SUPPORT, "photos", *ALL]
    path = os.pathsep.join([str(Path(__file__).parents[4]), *filter(None, sys.path)])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes) as process:
        assert process.stdout.readline().startswith(b"photos/a.png")
        check_refused(*OTHER, "photos", "--overwrite", match="Another command is using out")
        process.send_signal(number)
        assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    assert (len(listed()["queries"]), listed()["remaining"]) == (1, 1)
    segment(*SUPPORT, "photos", *ALL)
    assert len(predicted) == 1
    assert contents("out") == unbroken(*SUPPORT, "photos", *ALL)
