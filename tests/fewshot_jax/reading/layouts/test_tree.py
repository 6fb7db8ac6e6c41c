"""Links and permissions under a data root."""

import errno
import itertools
from pathlib import Path

import pytest

from fewshot_jax.errors import InputError
from fewshot_jax.reading import layouts
from fewshot_jax.reading.layouts.tree import Tree
from fewshot_jax.reading.masks import Frame
from tests.fewshot_jax.data.exports import blocks, classes, coco_json
from tests.fewshot_jax.data.folders import picture, save


def found(root):
    """Returns the labelled pictures. No other may be left over, to be reported as bare."""
    tree = Tree(root)
    items, _, ignored, _ = layouts.scan(tree, layouts.choose(tree, "auto"), "auto")
    assert set(tree.pictures) <= set(ignored)
    return sorted(str(item.picture) for item in items)


@pytest.mark.parametrize("store", ["root", "elsewhere"])
def test_folders_that_link_to_each_other_are_read_once(tmp_path, store):
    names = "abcdef"
    classes(tmp_path / store, **dict.fromkeys(names, 2))
    for name, other in itertools.permutations(names, 2):
        (tmp_path / store / name / other).symlink_to(f"../{other}")
    if store != "root":
        (tmp_path / "root").mkdir()
        for name in names:
            (tmp_path / "root" / name).symlink_to(tmp_path / store / name)
    assert len(Tree(tmp_path / "root").paths) == 24
    assert found(tmp_path / "root") == [f"{name}/{i}.jpg" for name in names for i in (0, 1)]


def test_a_link_upwards_brings_in_no_neighbour(tmp_path):
    root = classes(tmp_path / "sets/pets", cat=1)
    classes(tmp_path / "sets/cars", van=1)
    classes(tmp_path / "store", dog=1, bus=1)
    (root / "dog").symlink_to(tmp_path / "store/dog")
    for link, target in (("up", ".."), ("cat/up", "../.."), ("dog/up", ".."), ("here", ".")):
        (root / link).symlink_to(target)
    assert found(root) == ["cat/0.jpg", "dog/0.jpg"]


def test_a_second_name_adds_no_picture_and_no_class(tmp_path):
    classes(tmp_path / "v2", cat=1, dog=1)
    (tmp_path / "latest").symlink_to("v2")
    assert found(tmp_path) == ["v2/cat/0.jpg", "v2/dog/0.jpg"]
    items = layouts.scan(Tree(tmp_path), "folders", "auto").items
    frame = Frame((12, 16))
    assert [name for item in items for name in item.draw(frame).masks] == ["cat", "dog"]


def test_a_second_name_may_complete_a_layout(tmp_path):
    picture(tmp_path / "voc/images/a.jpg")
    save(tmp_path / "voc/masks/a.png", blocks(1))
    (tmp_path / "voc/JPEGImages").symlink_to("images")
    (tmp_path / "voc/SegmentationClass").symlink_to("masks")
    assert found(tmp_path / "voc") == ["JPEGImages/a.jpg"]
    (tmp_path / "coco").mkdir()
    for part in ("train", "val"):
        picture(tmp_path / f"all/{part}.jpg")
        coco_json(tmp_path / f"coco/annotations/instances_{part}.json", {f"{part}.jpg": [0]})
        (tmp_path / "coco" / part).symlink_to("../all")
    (tmp_path / "coco/notes").symlink_to("annotations")
    assert found(tmp_path / "coco") == ["train/train.jpg", "val/val.jpg"]


@pytest.mark.parametrize("name", ["dog", "batch_v1.2"])
def test_a_link_to_a_lost_folder_is_named(tmp_path, name):
    (classes(tmp_path, cat=1) / name).symlink_to("../unmounted/dog")
    with pytest.raises(InputError, match=f"{name} links to something that is not there"):
        Tree(tmp_path)


def test_an_unreadable_folder_is_named(tmp_path, monkeypatch):
    classes(tmp_path, cat=1, dog=1)
    (tmp_path / "lost+found").mkdir()
    listing = Path.iterdir

    def iterdir(folder):  # Permissions would not bind the root user.
        if folder.name in locked:
            raise PermissionError(errno.EACCES, "Permission denied", str(folder))
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    locked = {"lost+found"}
    assert len(found(tmp_path)) == 2
    locked.add("dog")
    with pytest.raises(InputError, match=r"dog cannot be read \(Permission denied\)"):
        Tree(tmp_path)
