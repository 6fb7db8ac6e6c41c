import unicodedata

import numpy as np
import pytest

from fewshot_jax.errors import InputError
from tests.fewshot_jax.data.exports import Reading, blocks, classes, pair, write
from tests.fewshot_jax.data.folders import picture, save
from tests.fewshot_jax.reading.test_patterns import TRIMAP, numbered


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("cat/a.jpg", "cat/a.png"),
        ("cat/a.JPEG", "cat/a.PNG"),
        ("cat/a.png", "cat/a_mask.png"),
        ("cat/a.tif", "cat/a.png"),
        ("cat/Images/a.png", "cat/Masks/a.png"),
        ("images/cat/a.jpg", "masks/cat/a_mask.bmp"),
        ("unzipped/cat/a.b.jpg", "unzipped/cat/a.b.png"),
    ],
)
def test_pairs(tmp_path, photo, mask):
    picture(tmp_path / photo)
    save(tmp_path / mask, blocks(255))
    found = Reading(tmp_path)
    assert (found.layout, found.skipped) == ("folders", {})
    assert found.areas == {photo.rpartition(".")[0]: {"cat": 16}}


def test_awkward_names_and_litter(tmp_path):
    name = "l'été à Noël"
    decomposed = unicodedata.normalize("NFD", name)
    picture(tmp_path / decomposed / f"{decomposed}.jpg")
    save(tmp_path / decomposed / f"{name}.png", blocks(255))
    pair(tmp_path / "__MACOSX/cat", "a")
    pair(tmp_path / ".ipynb_checkpoints", "a")
    write(tmp_path / decomposed / "._a.jpg", "resource fork")
    (tmp_path / decomposed / "loop").symlink_to(tmp_path)
    found = Reading(tmp_path)
    assert (found.areas, found.skipped) == ({f"{name}/{name}": {name: 16}}, {})


def test_train_is_a_class_unless_every_folder_is_in_a_part(tmp_path):
    assert Reading(classes(tmp_path / "a", bus=1, train=1)).names == ["bus", "train"]
    found = Reading(classes(tmp_path / "b", **{"train/bus": 1, "val/bus": 1}))
    assert (found.names, found.parts) == (["bus"], {"train/bus/0": "train", "val/bus/0": "test"})


def test_subfolders_of_one_name_stay_apart(tmp_path):
    root = classes(tmp_path, **{"cat/new": 1, "dog/new": 1})
    assert Reading(root).names == ["cat/new", "dog/new"]


@pytest.mark.parametrize(
    ("mask", "names"),
    [
        (blocks(255), ["cracks"]),
        (blocks(1, 2), ["class 1", "class 2"]),
        (blocks((255, 0, 0), (0, 0, 255)), ["#0000ff", "#ff0000"]),
    ],
)
def test_without_class_folders_the_masks_give_the_classes(tmp_path, mask, names):
    pair(tmp_path / "cracks", "a", mask)
    assert sorted(Reading(tmp_path / "cracks").names) == names


def test_masks_of_two_kinds_need_the_option(tmp_path):
    pair(tmp_path, "a", blocks(1, 2))
    pair(tmp_path, "b", blocks((255, 0, 0), (0, 0, 255)))
    with pytest.raises(InputError, match=r"a\.png reads as ids and .*b\.png reads as colours"):
        Reading(tmp_path)


def test_a_colour_that_jpeg_has_moved_stays_one_class(tmp_path):
    mask = blocks((250, 50, 83), (0, 128, 0)).repeat(8, 0).repeat(8, 1)
    for name in ("a.jpg", "b.png"):
        picture(tmp_path / f"images/{name}", mask.shape[:2])
        save(tmp_path / f"masks/{name}", mask)
    assert len(Reading(tmp_path).names) == 2


def test_several_ids_in_a_class_folder_are_ambiguous(tmp_path):
    pair(tmp_path / "cat", "a", blocks(1, 2))
    with pytest.raises(InputError, match=r"a\.png holds 2 ids.*data\.mask_kind"):
        Reading(tmp_path)
    assert Reading(tmp_path, kind="binary").areas == {"cat/a": {"cat": 32}}
    assert Reading(tmp_path, kind="ids").areas == {"cat/a": {"class 1": 16, "class 2": 16}}


@pytest.mark.parametrize("folder", ["", "wrapper"])
@pytest.mark.parametrize(
    ("first", "second", "kind", "names"),
    [
        (1, 2, "ids", ["class 1", "class 2"]),
        ((255, 0, 0), (0, 0, 255), "colours", ["#ff0000", "#0000ff"]),
    ],
)
def test_one_class_in_each_mask_is_not_merged_unasked(tmp_path, folder, first, second, kind, names):
    pair(tmp_path / folder, "a", blocks(first))
    pair(tmp_path / folder, "b", blocks(second))
    with pytest.raises(InputError, match=r"a\.png holds only .*b\.png holds only .*mask_kind"):
        Reading(tmp_path)
    assert Reading(tmp_path, kind=kind).names == names
    assert Reading(tmp_path, kind="binary").names == [folder or tmp_path.name]


def test_one_and_white_are_one_paint_and_class_folders_may_use_any(tmp_path):
    for stem, paint in enumerate([1, 255, (255, 255, 255)]):
        pair(tmp_path / "cat", str(stem), blocks(paint))
    assert Reading(tmp_path).names == ["cat"]
    pair(tmp_path / "cat", "3", blocks(2))
    pair(tmp_path / "dog", "0")
    assert Reading(tmp_path).names == ["cat", "dog"]


def test_a_mask_that_is_a_broken_link_is_skipped(tmp_path):
    picture(tmp_path / "cat/a.jpg")
    (tmp_path / "cat/a.png").symlink_to(tmp_path / "gone.png")
    assert Reading(tmp_path).skipped == {"pictures without masks": ["cat/a.jpg"]}


def dataset(root, masks):
    for i, mask in enumerate(masks):
        picture(root / f"images/{i}.jpg", mask.shape)
        save(root / f"masks/{i}.png", mask)
    return Reading(root)


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
@pytest.mark.parametrize("counts", [(40, 12, 3, 1), (1, 2, 5), (20, 25, 30)])
def test_a_set_shows_that_even_a_few_numbers_are_objects(tmp_path, caplog, counts, depth):
    found = dataset(tmp_path / "cells", [numbered(count, depth) for count in counts])
    assert [*found.areas.values()] == [{"cells": 36 * count} for count in counts]
    (warning,) = caplog.messages
    assert "is read as one class" in warning


@pytest.mark.parametrize("tops", [(2, 3, 4), (6, 6, 6)])
def test_a_few_classes_in_a_row_stay_classes(tmp_path, tops):
    assert len(dataset(tmp_path, [numbered(top, np.uint8) for top in tops]).names) == max(tops)


def test_most_masks_decide_what_an_odd_one_is(tmp_path):
    found = dataset(tmp_path / "pets", [TRIMAP, TRIMAP, np.where(TRIMAP == 3, 1, TRIMAP)])
    assert found.names == ["pets"]
    found = dataset(tmp_path / "roads", [blocks(3, 8), blocks(2, 8), blocks(8)])
    assert found.areas["images/2"] == {"class 8": 16}


def test_numbered_objects_are_not_outvoted_by_ids(tmp_path):
    with pytest.raises(InputError, match=r"reads as binary and .* reads as ids"):
        dataset(tmp_path, [numbered(300), blocks(3, 8), blocks(2, 8)])


@pytest.mark.parametrize("train", ["", "cat/0.jpg\ncat/1.jpg\ndog/0.jpg"])
def test_lists_divide_any_layout(tmp_path, train):
    write(classes(tmp_path, cat=3, dog=2) / "splits/val.txt", "cat\\2.jpg\ndog/1 7\n0.jpg")
    write(tmp_path / "splits/train.txt", train)
    assert [*Reading(tmp_path).parts.values()] == ["train", "train", "test", "train", "test"]


def test_a_list_gives_way_to_folders(tmp_path):
    write(classes(tmp_path, train=1, val=1) / "train.txt", "train/0.jpg\nval/0.jpg")
    assert Reading(tmp_path).parts == {"train/0": "train", "val/0": "test"}
