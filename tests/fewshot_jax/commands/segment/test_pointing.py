from pathlib import Path

import numpy as np
import pytest

from fewshot_jax.inference import saving
from tests.fewshot_jax.commands.segment import folders
from tests.fewshot_jax.commands.segment.folders import contents, labels, listed, segment
from tests.fewshot_jax.data.exports import write
from tests.fewshot_jax.inference.fakes import bands, labelme
from tests.fewshot_jax.sam import fakes


@pytest.fixture(autouse=True)
def wand(tmp_path, monkeypatch):
    folders.prepare(tmp_path, monkeypatch)
    return fakes.install(monkeypatch)


def run(line):
    segment(*line.split(), "--out", "out", "photos/a.png")
    return labels("out/a.png")


def test_a_click_is_a_support():
    found = run("--click shots/cat.png 12,5")
    np.testing.assert_array_equal(found, bands(1, 0, 0, 0, shape=(20, 32)))


def test_the_marks_on_one_picture_are_the_objects_of_one_support(wand):
    found = run(
        "--click shots/cat.png cat=12,5 --box shots/../shots/cat.png a=b=16,-3,24,32 --save-task t"
    )
    np.testing.assert_array_equal(found, bands(2, 0, 1, 0, shape=(20, 32)))
    assert [each["name"] for each in listed()["classes"]] == ["background", "a=b", "cat"]
    assert len(saving.load(Path("t")).given) == len(wand.encoded) == 1


def test_an_export_of_boxes_is_supports(wand):
    folders.save("boxes/images/a.png", labels("shots/cat.png"))
    write(Path("boxes/labels/a.txt"), "1 0.375 0.5 0.5 1")
    write(Path("boxes/data.yaml"), "names: [dog, cat]")
    found = run("--supports boxes")
    np.testing.assert_array_equal(found, bands(1, 0, 0, 0, shape=(20, 32)))
    assert listed()["classes"][1]["name"] == "cat"
    assert len(wand.encoded) == 1


def test_rectangles_are_filled_unless_they_are_asked_to_be_prompts(wand):
    labelme(Path("cat.json"), None, "cat")
    filled = run("--support shots/cat.png cat.json")
    assert filled.any()
    assert not wand.encoded
    prompted = run("--support shots/cat.png cat.json --rectangles prompts --overwrite")
    np.testing.assert_array_equal(prompted, filled)
    assert len(wand.encoded) == 1


def test_sharpening_says_what_it_decided_and_is_another_task(capsys):
    run("--click shots/cat.png 12,5")
    run("--click shots/cat.png 12,5 --sharpen")
    assert "IoU by +0.000, so class 1 is not sharpened" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--click shots/cat.png 12", "--click: give IMAGE and then X,Y"),
        ("--box shots/cat.png 1,2,3,x", "--box: give IMAGE and then X0,Y0,X1,Y1"),
        ("--click shots/cat.png -5,10", "point -5,10 is outside shots/cat.png, which is 32 × 32"),
        ("--click shots/cat.png 1,1 --click shots/cat.png cat=9,1", "NAME= before each"),
        ("--click out/b.png 1,1", "out/b.png"),
    ],
)
def test_bad_marks_change_nothing(wand, line, message):
    folders.save("out/b.png", bands(0, 9))
    before = contents()
    with pytest.raises(SystemExit, match=message):
        run(line)
    assert (contents(), wand.traced) == (before, [])
