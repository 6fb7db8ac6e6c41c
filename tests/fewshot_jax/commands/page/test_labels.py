import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from fewshot_jax.commands import page
from fewshot_jax.commands.page import classes, examples, masks, serving
from fewshot_jax.commands.page.labels import Labels, Work, with_stems
from fewshot_jax.commands.page.project import find_pictures
from fewshot_jax.errors import InputError
from fewshot_jax.reading import labelled
from tests.fewshot_jax.commands.page.served import BANDS, ids


@pytest.fixture
def label(monkeypatch):
    """Runs the command up to its server, and returns the project."""
    projects = []
    monkeypatch.setattr(serving, "serve", lambda project, *_: projects.append(project))
    return lambda *flags: page.main([*map(str, flags)]) or projects[-1]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    arrays.arrays(
        np.uint8, arrays.array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 1, 255])
    )
)
def test_a_mask_survives_the_wire_and_the_disk(mask):
    assert np.array_equal(masks.from_runs(masks.to_runs(mask), mask.shape), mask)
    assert np.array_equal(masks.from_png(masks.to_png(mask, classes.legend([])), "m"), mask)
    assert masks.present(mask) == sorted({*mask.flat} - {0})


@pytest.mark.parametrize("name", ["", "a\nb", "#note", "Background", "CUP", "x" * 101, 3])
def test_names_that_training_would_misread_are_refused(name):
    with pytest.raises(InputError):
        classes.parse([{"id": 1, "name": "cup"}, {"id": 2, "name": name}])


def test_only_an_unused_class_can_go_and_the_others_keep_their_ids(folder, tmp_path):
    both = [classes.new(1, "cup"), classes.new(2, "=Löffel, <b>")]
    with Labels(tmp_path / "out") as labels:
        labels.set_classes(both, [])
        labels.save("a.png", ids(2, 0), "", (folder / "a.png").read_bytes())
        with pytest.raises(InputError, match="Erase it there first"):
            labels.set_classes(both[:1], both)
        labels.set_classes(both[1:], both)
    (one,) = labelled.read_export(labels.folder)
    assert [*one.labels.masks] == ["=Löffel, <b>"]


def test_stems_differ_and_are_file_names_on_any_system():
    long = "x" + "é" * 125
    names = ["a.png", "b/A.jpg", r"b\..\c:d.png", f"{long}.png", f"{long}.jpg"]
    wanted = ["a", "A-2", "b_.._c_d", long[:120], f"{long[:120]}-2"]
    assert [*with_stems({"a.png": "a"}, names).values()] == wanted


def test_examples_favour_corrections_and_leave_out_no_class(monkeypatch):
    monkeypatch.setattr(examples, "MOST", 4)
    rows = {"rare": (2,), "old": (1,), "empty": (), "new": (1,), "newer": (1,), "accepted": (1,)}
    work = {
        name: Work("confirmed", name, held, name == "accepted", float(time))
        for time, (name, held) in enumerate(rows.items())
    }
    assert examples.choose(work) == ["rare", "empty", "new", "newer"]
    assert examples.choose({"empty": work["empty"]}) == []


def test_supports_are_confirmed_but_replace_no_work(folder, tmp_path, label):
    export = tmp_path / "old"
    for name in ("JPEGImages", "SegmentationClass"):
        (export / name).mkdir(parents=True)
    (export / "class_names.txt").write_text("_background_\ncup\nspoon\n")
    shutil.copy(folder / "b.png", export / "JPEGImages/renamed.png")
    Image.open(folder / "a.png").rotate(45).save(export / "JPEGImages/a.png")
    for stem in ("renamed", "a"):
        Image.fromarray(ids(0, 1, 2, 255)).save(export / f"SegmentationClass/{stem}.png")

    first = label(folder, "--supports", export)
    assert first.labels.folder == tmp_path / "photos_labels"
    assert {*first.labels.confirmed} == {"b.png", "old/JPEGImages/a.png"}
    assert classes.names(first.labels.classes) == {1: "cup", 2: "spoon"}
    assert (first.shown("b.png").ids == ids(0, 1, 2, 255)).all()
    Image.fromarray(ids(1)).save(export / "SegmentationClass/renamed.png")
    again = label(folder, "--supports", export)
    assert (again.labels.confirmed, again.paths) == (first.labels.confirmed, first.paths)
    own = label(export, "--supports", export)
    assert {*own.paths} == {*own.labels.confirmed} == {"JPEGImages/a.png", "JPEGImages/renamed.png"}


def test_labels_and_results_inside_the_folder_are_not_taken_for_pictures(folder, label):
    project = label(folder, "--out", folder / "labels")
    project.save("a.png", ids(1), "", confirm=True)
    (folder / "results/.fewshot").mkdir(parents=True)
    (folder / "results/predictions.json").touch()
    (folder / "results/a.png").touch()
    assert [*find_pictures(folder, folder / "labels")] == [*BANDS]


def test_folders_that_would_be_harmed_are_refused(folder, tmp_path, label):
    for out, cause in [(folder, "never written"), (tmp_path, "never"), (folder / "day 2", "other")]:
        with pytest.raises(InputError, match=cause):
            label(folder, "--out", out)
    with Labels(out := tmp_path / "out"), pytest.raises(InputError, match="Another command"):
        label(folder, "--out", out)
    saved = json.loads((out / "labels.json").read_text())
    changes = {"version 2": {"format_version": 2}, "damaged": {"pictures": {"a.png": "../../a"}}}
    for cause, change in changes.items():
        (out / "labels.json").write_text(json.dumps(saved | change))
        with pytest.raises(InputError, match=cause):
            label(folder, "--out", out)
