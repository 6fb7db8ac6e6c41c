"""COCO, YOLO and labelme: outlines, and paths written on another machine."""

import base64
import json
import re

import numpy as np
import pytest
from pycocotools import mask as rle

from fewshot_jax.errors import InputError
from fewshot_jax.reading.layouts.items import BOXES, NO_MASK, NO_PICTURE
from tests import limits
from tests.fewshot_jax.data.exports import Reading, blocks, coco_json, labelme_json, windows, write
from tests.fewshot_jax.data.folders import SHAPE, picture, save

POLYGON = "0 0 0.5 0 0.5 0.25 0 0.25"  # 8 wide and 3 high.


@pytest.mark.parametrize(
    ("document", "written", "photo", "part"),
    [
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg", "test"),
        ("annotations/instances_default.json", "a.jpg", "images/default/a.jpg", None),
        ("annotations/instances_Train.json", "a.jpg", "images/Train/a.jpg", "train"),
        ("valid/_annotations.coco.json", "a.jpg", "valid/a.jpg", "test"),
        ("result.json", "C:\\Users\\Zoë\\images\\a.jpg", "images/a.JPG", None),
        ("labels.json", "e\u0301.jpg", "data/é.jpg", None),
    ],
)
def test_coco(tmp_path, document, written, photo, part):
    path = coco_json(tmp_path / document, {written: [1]})
    write(path, windows(path.read_text()))
    picture(tmp_path / photo)
    found = Reading(tmp_path)
    assert (found.layout, found.areas) == ("coco", {photo[:-4]: {"dog": 12}})
    assert found.parts == {photo[:-4]: part}


def test_coco_parts_keep_their_own_pictures_and_categories(tmp_path):
    coco_json(tmp_path / "train/_annotations.coco.json", {"a.jpg": [0], "b.jpg": [0]})
    coco_json(tmp_path / "test/_annotations.coco.json", {"b.jpg": [0]}, names=["dog"])
    picture(tmp_path / "train/a.jpg")
    picture(tmp_path / "test/b.jpg")
    found = Reading(tmp_path)
    assert found.areas == {"train/a": {"cat": 12}, "test/b": {"dog": 12}}
    assert found.skipped == {NO_PICTURE: ["b.jpg in train/_annotations.coco.json"]}


def test_coco_compressed_runs_are_read_at_any_length(tmp_path):
    shape = (300, 400)
    mask = np.random.default_rng(0).random(shape) > 0.9
    mask[:, 20:350] = True
    counts = rle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    coco_json(tmp_path / "a.json", {"a.jpg": [(0, {"size": shape, "counts": counts})]}, shape=shape)
    picture(tmp_path / "a.jpg", shape)
    np.testing.assert_array_equal(Reading(tmp_path).records["a"].masks[0], mask)


@pytest.mark.parametrize("counts", ["", "04", "0P", "b'0P6'", [200, -8]])
def test_coco_runs_must_cover_the_picture(tmp_path, counts):
    coco_json(tmp_path / "a.json", {"a.jpg": [(0, {"size": SHAPE, "counts": counts})]})
    picture(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=r"a\.jpg in .*a\.json.*does not cover"):
        Reading(tmp_path)


def crowded(root, runs, **fields):
    """The cat is the top left 4 × 3, and the dog is a crowd."""
    path = coco_json(root / "a.json", {"a.jpg": [0, (1, runs)]})
    document = json.loads(path.read_text())
    document["annotations"][1].update(iscrowd=1, **fields)
    write(path, json.dumps(document))
    picture(root / "a.jpg")
    return Reading(root).records["a"]


def test_a_crowd_of_another_scale_is_resized(tmp_path):
    record = crowded(tmp_path, {"size": [24, 32], "counts": [384, 384]})
    np.testing.assert_array_equal(record.masks[1], np.indices(SHAPE)[1] >= 8)
    assert not record.void.any()


@pytest.mark.parametrize("size", [[16, 12], [40, 40], [60_000, 60_000]])
def test_a_crowd_of_another_shape_is_void_in_its_box(tmp_path, size):
    runs = {"size": size, "counts": [5, size[0] * size[1] - 5]}
    record = crowded(tmp_path, runs, bbox=[2, -1, 6.2, 5])
    assert (list(record.masks), record.void.sum()) == ([0], 6 * 4 - 2 * 3)
    assert record.void[:4, 4:8].all()


def test_coco_unlabelled_picture_without_a_size(tmp_path):
    path = coco_json(tmp_path / "result.json", {"a.jpg": [0], "b.jpg": []})
    document = json.loads(path.read_text())
    document["images"][1].update(height=None, width=None)
    write(path, json.dumps(document))
    for name in ("a.jpg", "b.jpg"):
        picture(tmp_path / name)
    found = Reading(tmp_path)
    assert (found.areas, [*found.skipped.values()]) == ({"a": {"cat": 12}}, [["b.jpg"]])


@pytest.mark.parametrize("outline", [[], [[]]])
def test_coco_skips_a_picture_with_a_box(tmp_path, outline):
    coco_json(tmp_path / "a.json", {"a.jpg": [0, (1, outline)]})
    picture(tmp_path / "a.jpg")
    assert Reading(tmp_path).skipped == {BOXES: ["a.jpg"]}


def test_coco_sizes(tmp_path, caplog):
    coco_json(tmp_path / "a.json", {"a.jpg": [0, 1]})
    picture(tmp_path / "a.jpg", (24, 32))
    assert Reading(tmp_path).areas == {"a": {"cat": 48, "dog": 48}}
    assert caplog.text.count("a.jpg in") == 1
    picture(tmp_path / "a.jpg", (24, 16))
    with pytest.raises(InputError, match=r"a\.jpg in .*a\.json.*another shape"):
        Reading(tmp_path)
    coco_json(tmp_path / "a.json", {"a.jpg": [0]}, shape=(10_000, 10_000))
    with pytest.raises(InputError, match=r"a\.jpg in .*a\.json.*limit"):
        Reading(tmp_path)


def test_a_picture_annotated_twice(tmp_path):
    picture(tmp_path / "a.jpg")
    for name in ("new", "old"):
        coco_json(tmp_path / f"{name}.json", {"a.jpg": [0]})
    with pytest.raises(InputError, match=r"twice, in new\.json and in old\.json"):
        Reading(tmp_path)


@pytest.mark.parametrize("written", ["../private.jpg", "..\\private.jpg", "{}/private.jpg"])
def test_paths_cannot_leave_the_root(tmp_path, written):
    picture(tmp_path / "private.jpg")
    written = written.format(tmp_path)
    coco_json(tmp_path / "coco/a.json", {written: [0]})
    labelme_json(tmp_path / "labelme/a.json", written, "cat")
    for root in ("coco", "labelme"):
        found = Reading(tmp_path / root)
        assert (found.records, list(found.skipped)) == ({}, [NO_PICTURE])


def yolo(root, text, place="{}/a"):
    picture(root / f"{place.format('images')}.jpg")
    write(root / f"{place.format('labels')}.txt", text)
    return root


@pytest.mark.parametrize(
    ("table", "text", "name"),
    [
        ("data.yaml", "nc: 2\nnames: ['cat', 'dog']\n", "dog"),
        ("pets.yml", "names:\n  1: no\n  0: yes\n", "no"),
        ("classes.txt", "cat\nhot\xa0dog \n", "hot dog"),
        ("classes.txt", "# Pets\r\ncat\r\n\ndog", "dog"),
        ("notes.txt", "", "class 1"),
    ],
)
def test_yolo(tmp_path, table, text, name):
    write(yolo(tmp_path, windows(f"1 {POLYGON}\n\n")) / table, windows(text))
    found = Reading(tmp_path)
    assert (found.layout, found.areas) == ("yolo", {"images/a": {name: 24}})
    assert found.records["images/a"].masks[0][:3, :8].all()


@pytest.mark.parametrize(
    ("settings", "first", "second"),
    [
        ("train: ../train/images\nval: ../valid/images", "train/{}/a", "valid/{}/b"),
        ("train: [images/may]\nval: D:\\pets\\images\\june", "{}/may/a", "{}/june/b"),
        ("train: one.txt\nval: two.txt", "{}/a", "{}/b"),
        ("train: one.txt\nval: two.txt", "{}/may/a", "{}/june/b"),
    ],
)
def test_yolo_parts(tmp_path, settings, first, second):
    for place in (first, second):
        yolo(tmp_path, f"0 {POLYGON}", place)
    write(tmp_path / "data.yaml", f"{settings}\nnames: [cat]")
    write(tmp_path / "one.txt", "./images/a.jpg\n")
    write(tmp_path / "two.txt", "data/images/b.jpg\n")
    parts = Reading(tmp_path).parts
    assert parts == {first.format("images"): "train", second.format("images"): "test"}


def test_yolo_skips(tmp_path):
    yolo(tmp_path, "0 0.5 0.5 0.2 0.2")
    yolo(tmp_path, "", "{}/empty")
    picture(tmp_path / "images/bare.jpg")
    write(tmp_path / "labels/lost.txt", f"0 {POLYGON}")
    assert Reading(tmp_path).skipped == {
        BOXES: ["images/a.jpg"],
        NO_MASK: ["images/bare.jpg"],
        NO_PICTURE: ["labels/lost.txt"],
        "pictures whose masks are empty": ["images/empty.jpg"],
    }


@pytest.mark.parametrize(
    ("line", "settings", "message"),
    [
        (f"cat {POLYGON}", "names: [cat]", r"Line 1 of .*a\.txt"),
        (f"0 {POLYGON} 0.9", "names: [cat]", r"Line 1 of .*a\.txt"),
        ("0 0 0 8 0 8 3", "names: [cat]", "far outside 0 to 1"),
        ("0 0 0 nan 0 1 1", "names: [cat]", "far outside 0 to 1"),
        (f"1 {POLYGON}", "names: [cat]", r"a\.txt holds 1, which .*data\.yaml does not name"),
        (f"0 {POLYGON}", "names: [cat", r"data\.yaml is not valid YAML"),
        pytest.param(f"0 {POLYGON}", "names: " + "[" * 5000, "limit of 100 levels", id="deep"),
        (f"0 {POLYGON}", "names: cat", "must be a list"),
        (f"0 {POLYGON}", "nc: 1", "has no `names`"),
        ("0 .5 .5 .4 .4 .1 .1 .9 .2", "kpt_shape: [2, 2]\nnames: [cat]", "key points"),
    ],
)
def test_bad_yolo(tmp_path, line, settings, message):
    write(yolo(tmp_path, line) / "data.yaml", settings)
    with pytest.raises(InputError, match=message):
        Reading(tmp_path)


@pytest.mark.slow
def test_costly_files_are_refused_under_a_cap(tmp_path):
    aliases = [f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]" for i in range(1, 12)]
    settings = ["a0: &a0 [x]", *aliases, "names: [cat]", "train: *a11"]
    write(yolo(tmp_path / "aliases", f"0 {POLYGON}") / "data.yaml", "\n".join(settings))
    write(tmp_path / "deep/instances_a.json", "[" * 100_000)
    coco_json(tmp_path / "long/a.json", {"a.jpg": [(0, [[0, 0, 99_999, 1] * 5000])]})
    picture(tmp_path / "long/a.jpg")
    code = """
import pytest, sys, pathlib
from tests.fewshot_jax.data.exports import Reading
for root in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    print(pytest.raises(ValueError, Reading, root).value)
"""
    limit = r"(?s)data\.yaml expand past the limit.*limit of 100 levels.*10,000,000 pixels"
    assert re.search(limit, limits.capped("-c", code, tmp_path))


def test_labelme_of_another_picture(tmp_path):
    picture(tmp_path / "a.jpg")
    other = save(tmp_path / "b.png", blocks(255))
    labelme_json(
        tmp_path / "a.json", "a.jpg", "cat", data=base64.b64encode(other.read_bytes()).decode()
    )
    with pytest.raises(InputError, match=r"a\.json was drawn on .* another picture than .*a\.jpg"):
        Reading(tmp_path)


def test_labelme(tmp_path):
    root = tmp_path / "root"
    inside = picture(tmp_path / "inside.png").read_bytes()
    for name in ("beside.jpg", "photos/far.jpg", "cut.jpg"):
        picture(root / name)
    labelme_json(root / "beside.json", "before renaming.jpg", "cat", "__ignore__", "dog")
    labelme_json(root / "notes/1.json", "..\\photos\\far.jpg", "cat", "cat")
    labelme_json(root / "inside.json", "gone.png", "dog", data=base64.b64encode(inside).decode())
    write(root / "cut.json", '{"version": "5')
    write(root / "settings.json", "{}")
    found = Reading(root)
    assert found.layout == "labelme"
    assert found.areas == {
        "beside": {"cat": 12, "dog": 12},
        "photos/far": {"cat": 24},
        "inside": {"dog": 12},
    }
    assert found.records["beside"].void.sum() == 12
    assert found.records["inside"].picture == inside
    assert found.skipped == {"files that do not decode": ["cut.json"]}


def test_labelme_says_which_of_two_pictures_of_one_name_it_labels(tmp_path):
    picture(tmp_path / "a.jpg")
    labelled = picture(tmp_path / "a.png")
    labelme_json(tmp_path / "a.json", "a.png", "cat")
    found = Reading(tmp_path)
    assert found.records["a"].picture == labelled.read_bytes()
    assert found.skipped == {NO_MASK: ["a.jpg"]}
