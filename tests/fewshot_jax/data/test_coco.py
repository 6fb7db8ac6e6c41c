import json
import pickle

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO

from fewshot_jax.data import benchmarks, coco
from fewshot_jax.errors import InputError
from fewshot_jax.reading import instances
from tests.fewshot_jax.data import folders
from tests.fewshot_jax.data.folders import SHAPE, box

NAMES = ["ant", "bee", "cow", "doe", "eel"]
PICTURES = {
    "a": [(0, [box(0, 0, 4, 4)]), (0, [box(2, 2, 6, 6)]), (1, [box(0, 0, 8, 2)])],
    "b": [(4, [box(0, 0, 2, 2)]), (0, [box(1, 1, 3, 3)])],
    "c": [],
}


def opened(root, split="test", **values):
    return benchmarks.open_splits(folders.config("coco", root, **values), split)[0]


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.fixture
def coco2014(served, monkeypatch, tmp_path):
    """The val part alone, as a stock download, with its lists on the server."""
    listed = [{0: "ba", 4: "b"}, {1: "a"}, {}, {}]
    lists = {
        f"coco/val/fold{fold}.pkl": pickle.dumps(
            {c: [f"val2014/{id_}.jpg" for id_ in pools.get(c, "")] for c in range(80)}
        )
        for fold, pools in enumerate(listed)
    }
    folders.publish(monkeypatch, served, lists)
    folders.coco(tmp_path / "coco", "val2014", PICTURES, coco.CLASSES)
    return tmp_path / "coco"


def test_folds():
    assert list(coco.class_names(1, "test")) == list(range(1, 80, 4))
    assert len(coco.class_names(1, "train")) == 60
    assert not coco.class_names(1, "train").keys() & coco.class_names(1, "val").keys()


def test_the_benchmark_scores_with_only_its_val_part(coco2014):
    lists, records, masks, *_ = opened(coco2014)
    assert lists.pools == {0: ["b", "a"], 4: ["b"]}
    assert (lists.published, lists.class_first, lists.epoch) == (True, True, 2)
    assert (lists.names[4], masks) == ("airplane", "annotations/instances_val2014.json")
    assert [records.read("a", c)[1].sum() for c in (0, 1)] == [28, 16]  # They overlap.
    with pytest.raises(InputError, match="no train2014 folder"):
        opened(coco2014, "train")


def test_another_fold_reuses_the_records_and_does_not_parse_the_json(coco2014, monkeypatch):
    opened(coco2014)
    monkeypatch.setattr(instances, "load", pytest.fail)
    assert opened(coco2014, fold=1).records.read("a", 1)[1].sum() == 16


def test_an_edited_json_is_noticed(coco2014):
    opened(coco2014)
    edit(coco2014 / "annotations/instances_val2014.json", lambda d: d["annotations"].pop(0))
    assert opened(coco2014).records.read("a", 0)[1].sum() == 16


def test_png_masks_win_and_have_no_void(coco2014):
    for id_ in "ab":
        folders.save(coco2014 / f"annotations/val2014/{id_}.png", folders.label_image(0, 79, 79))
    _, records, masks, *_ = opened(coco2014)
    assert masks == "annotations/val2014"
    assert [mask.sum() for mask in records.read("a", 79)[1:]] == [32, 0]


def test_a_damaged_benchmark_does_not_fall_back_to_its_own_lists(coco2014):
    folders.coco(coco2014, "val2014", {"a": PICTURES["a"]}, coco.CLASSES)
    (coco2014 / "val2014/a.jpg").write_bytes(b"")
    (coco2014 / "val2014/b.jpg").unlink()
    expected = r"a\.jpg does not decode\n.*b\.jpg is missing\n.*json does not list it"
    with pytest.raises(InputError, match=expected):
        opened(coco2014)


def test_a_cut_json_is_one_fault_and_not_one_for_each_picture(coco2014):
    path = coco2014 / "annotations/instances_val2014.json"
    path.write_text(path.read_text()[:99])
    with pytest.raises(InputError, match=r"^\S+ is not valid JSON"):
        opened(coco2014)
    folders.coco(coco2014, "val2014", PICTURES, NAMES)
    with pytest.raises(InputError, match=r"^\S+ lacks COCO's 80 categories"):
        opened(coco2014)
    path.unlink()
    with pytest.raises(InputError, match="neither"):
        opened(coco2014)


def test_a_crowd_of_another_shape_does_not_stop_the_benchmark(coco2014, caplog):
    before = opened(coco2014).records.classes
    crowd = {"image_id": 0, "category_id": 3, "iscrowd": 1, "bbox": [0, 0, 4, 4]}
    crowd["segmentation"] = {"size": [16, 12], "counts": [5, 187]}
    edit(coco2014 / "annotations/instances_val2014.json", lambda d: d["annotations"].append(crowd))
    assert opened(coco2014).records.classes == before
    assert "a.jpg has a crowd of another shape" in caplog.text


def test_a_pickle_with_another_hash_is_never_loaded(coco2014, served, monkeypatch):
    (served / "coco/val/fold0.pkl").write_bytes(pickle.dumps({}))
    monkeypatch.setattr(pickle, "loads", pytest.fail)
    with pytest.raises(InputError, match=r"fold0\.pkl: wrong SHA-256"):
        coco.published_lists(0, "test", str(served))


def test_another_folder_gets_its_own_names_and_lists(tmp_path, caplog):
    for part in ("train", "val"):
        folders.coco(tmp_path, part, PICTURES, NAMES)
    test, train = opened(tmp_path).lists, opened(tmp_path, "train").lists
    assert (test.names, test.pools) == ({0: "ant", 4: "eel"}, {0: ["a", "b"], 4: ["b"]})
    assert (train.pools, test.published, test.class_first) == ({1: ["a"]}, False, True)
    assert "not be comparable" in caplog.text
    folders.coco(tmp_path, "train", PICTURES, NAMES[::-1])
    with pytest.raises(InputError, match="different categories"):
        opened(tmp_path, "train")


def test_another_folder_with_png_masks(tmp_path):
    folders.picture(tmp_path / "val2017/a.jpg")
    folders.save(tmp_path / "annotations/val2017/a.png", folders.label_image(8, 9))
    assert opened(tmp_path).lists.pools == {8: ["a"]}


def test_json_as_other_tools_write_it(tmp_path):
    def change(document):
        document["images"][0] |= {"file_name": "C:\\Users\\me\\a.jpg", "height": 12.0}
        document["annotations"][0] |= {"image_id": "0", "category_id": "1"}

    path = folders.coco(tmp_path, "val", PICTURES, NAMES)
    edit(path, change)
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert opened(tmp_path).records.read("a", 0)[1].sum() == 28


def test_both_kinds_of_run_lengths_and_polygons_without_area(tmp_path):
    mask = np.random.default_rng(0).random(SHAPE) > 0.5
    packed = rle.encode(np.asfortranarray(mask, np.uint8))
    objects = [
        (0, {"size": SHAPE, "counts": packed["counts"].decode()}),
        (1, {"size": SHAPE, "counts": [12, 3, 177]}),
        (2, [[1, 1, 5, 5], box(0, 0, 2, 2)]),
        (3, [[1, 1, 5, 5]]),
    ]
    (picture,) = instances.load(folders.coco(tmp_path, "val", {"a": objects}, NAMES)).pictures
    masks = instances.masks(picture)
    np.testing.assert_equal(masks[0], mask)
    assert np.argwhere(masks[1]).tolist() == [[0, 1], [1, 1], [2, 1]]
    assert (list(masks), masks[2].sum()) == ([0, 1, 2], 4)


@pytest.mark.parametrize(
    ("section", "fields", "message"),
    [
        ("annotations", {"segmentation": []}, "image 0 has no segmentation"),
        ("annotations", {"segmentation": [["x", "y"]]}, "image 0 is not a list of numbers"),
        ("categories", {"name": None}, "category 9 has no name"),
        ("annotations", {"segmentation": {"size": SHAPE, "counts": [9, 999]}}, "a: a run-length"),
        ("annotations", {"segmentation": {"size": [2, 2], "counts": "04"}}, "a: a run-length"),
        ("annotations", {"segmentation": [box(0, 0, 4, 2e5)]}, "a: a point is NaN or far outside"),
        ("annotations", {"category_id": 2}, "category 2 is not listed"),
        ("images", {"id": 1}, "share an id"),
        ("images", {"file_name": "b.png"}, "several pictures of one name"),
        ("images", {"width": 20}, r"a: its picture is \(12, 16\) and its mask \(12, 20\)"),
    ],
)
def test_a_faulty_json_names_its_fault(tmp_path, section, fields, message):
    edit(folders.coco(tmp_path, "val", PICTURES, NAMES), lambda d: d[section][0].update(fields))
    with pytest.raises(InputError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize("part", ["train2017", "val2017"])
def test_real_masks_equal_those_of_pycocotools(samples, part):
    path = samples / f"coco/annotations/instances_{part}.json"
    theirs, ours = COCO(path), instances.load(path)
    categories = sorted(theirs.cats)
    assert tuple(ours.names) == coco.CLASSES
    assert any(annotation["iscrowd"] for annotation in theirs.anns.values())
    for id_, picture in zip(theirs.imgs, ours.pictures, strict=True):
        expected = {}
        for annotation in theirs.imgToAnns[id_]:
            c = categories.index(annotation["category_id"])
            expected[c] = expected.get(c, False) | (theirs.annToMask(annotation) > 0)
        masks = instances.masks(picture)
        assert masks.keys() == expected.keys()
        assert all(np.array_equal(masks[c], expected[c]) for c in masks)
