"""Videos, stacks and folders of frames as queries."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile

from fewshot_jax.inference.tracking import Tracker
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.reading import sequences
from tests.fewshot_jax.commands.segment import folders
from tests.fewshot_jax.commands.segment.folders import contents, labels, listed, save, segment
from tests.fewshot_jax.inference.test_tracking import FRAMES, MASKS, pooling
from tests.fewshot_jax.reading.test_frames import every, film

LABELLED = ["--support", "clip.mkv#1", "mask.png"]
run = functools.partial(segment, *LABELLED, "--out=out")


@pytest.fixture(autouse=True)
def _prepared(tmp_path, monkeypatch):
    folders.prepare(tmp_path, monkeypatch)
    monkeypatch.setattr(Predictor, "load", lambda folder: pooling()._model)
    film("clip.mkv", FRAMES)
    save("mask.png", MASKS[0])


def masks(stem="clip"):
    return [labels(path) for path in sorted(Path("out").glob(f"{stem}_??????.png"))]


def test_a_video_gives_masks_rows_and_a_video_of_its_overlays(capfd):
    run("clip.mkv")
    np.testing.assert_array_equal(masks(), MASKS)
    assert listed()["queries"][1]["query"] == "clip.mkv#2"
    assert "clip.mkv#2,1,class 1,256," in Path("out/areas.csv").read_text("utf-8-sig")
    assert b"webm" in (head := Path("out/clip.webm").read_bytes()[:999])
    assert b"V_VP8" in head
    assert sequences.in_file(Path("out/clip.webm"))[1] == 25
    overlays = [labels(path) for path in sorted(Path("out/overlays").iterdir())]
    apart = np.abs(np.array([*every("out/clip.webm")], int)[:, None] - overlays).mean((2, 3, 4))
    assert apart.argmin(1).tolist() == [*range(len(FRAMES))]
    assert "OpenCV" not in capfd.readouterr().err
    run("clip.mkv", "--no-track")
    assert [mask.any() for mask in masks()] == [True, True, False, False, False]


def test_a_stack_gives_a_stack_whose_pages_serve_as_masks():
    tifffile.imwrite("photos/cells.tif", FRAMES)
    run("photos")
    np.testing.assert_array_equal(tifffile.imread("out/cells.tif"), MASKS)
    assert {"a.png", "cells.webm"} <= contents("out").keys()
    support = "--support", "photos/cells.tif#5", "out/cells.tif#5"
    segment(*support, "--out=more", "photos/cells.tif#4")
    np.testing.assert_array_equal(labels("more/cells_000004.png"), MASKS[3])


def test_a_folder_is_tracked_in_natural_order_and_only_when_asked():
    for number, frame in enumerate(FRAMES, 8):
        save(f"day/f{number}.png", frame)
    run("day")
    assert not labels("out/f12.png").any()
    assert not Path("out/day.webm").exists()
    run("day", "--track")
    np.testing.assert_array_equal([labels(f"out/f{n}.png") for n in range(8, 13)], MASKS)
    assert len([*every("out/day.webm")]) == 5
    save("day/f9.png", FRAMES[0])  # The later frames were found through this one.
    run("day", "--track")
    assert not labels("out/f12.png").any()


def test_an_interrupted_video_carries_on_to_the_same_files(monkeypatch):
    segment(*LABELLED, "--out=whole", "clip.mkv")
    predict, calls = Tracker.predict, itertools.count()

    def stopping(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return predict(*arguments)

    monkeypatch.setattr(Tracker, "predict", stopping)
    with pytest.raises(SystemExit):
        run("clip.mkv")
    assert len(masks()) == 3
    run("clip.mkv")
    finished = contents("out")
    differing = {name for name, data in contents("whole").items() if finished[name] != data}
    assert differing <= {"clip.webm", ".fewshot/segment.jsonl"}  # A WebM has a random id.
    run("clip.mkv")
    assert (next(calls), contents("out")) == (6, finished)


def test_a_video_that_ends_early_keeps_its_frames():
    data = film("long.avi", np.repeat(FRAMES, 4, 0)).read_bytes()
    Path("long.avi").write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(SystemExit, match="1 of"):
        run("long.avi")
    ((failed,), count) = listed()["failed"], len(masks("long"))
    assert f"long.avi ends after frame {count}." in failed["error"]
    assert 5 < len([*every("out/long.webm")]) == count < 20


def test_clips_of_one_name_and_a_users_file_are_not_replaced():
    film("photos/clip.mkv", FRAMES[:2])
    run("clip.mkv")
    run("photos/clip.mkv")
    assert [len([*every(f"out/{name}.webm")]) for name in ("clip", "clip-2")] == [5, 2]
    Path("out/clip.webm").write_text("mine")
    with pytest.raises(SystemExit, match="would be lost"):
        run("clip.mkv")
    with pytest.raises(SystemExit, match="lies in"):
        run("out/clip-2.webm#1")
