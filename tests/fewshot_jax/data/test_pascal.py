import shutil

import numpy as np
import pytest
import scipy.io

from fewshot_jax.data import benchmarks, pascal
from fewshot_jax.errors import InputError
from tests.fewshot_jax.data import folders

PICTURES = {"a": (0, 7), "b": (7,), "c": (0, 9), "d": (0,)}
LISTS = {f"pascal/trn/fold{f}.txt": b"" for f in (2, 3)} | {
    "pascal/trn/fold1.txt": b"b__08\na__08\n",
    "pascal/val/fold0.txt": b"d__01\nc__01\n",
}


def own(root, split="train", **values):
    return benchmarks.open_splits(folders.config("pascal", root, **values), split)[0]


@pytest.fixture
def root(tmp_path):
    return folders.voc(tmp_path / "mine", PICTURES, train="a\nb\n", val="# Held out\nc.jpg\nd\n")


@pytest.fixture
def voc2012(served, monkeypatch, tmp_path):
    """A stock download, whose lists come from the server."""
    folders.publish(monkeypatch, served, LISTS)
    return folders.voc(tmp_path / "VOCdevkit/VOC2012", PICTURES)


def write_sbd(folder, id_, labels):
    path = folder / f"benchmark_RELEASE/dataset/cls/{id_}.mat"
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = {"Boundaries": np.zeros(1), "Segmentation": labels, "CategoriesPresent": [1]}
    scipy.io.savemat(path, {"GTcls": fields}, do_compression=True)
    return path


def test_folds():
    assert list(pascal.class_names(2, "test").values()) == [
        *("diningtable", "dog", "horse", "motorbike", "person")
    ]
    assert list(pascal.class_names(2, "train")) == [*range(10), *range(15, 20)]


def test_own_lists_follow_the_image_sets(root, caplog):
    train, test = own(root), own(root, "test")
    assert train.lists.lines == [("a", 7), ("b", 7)]
    assert (test.lists.pools, test.lists.published) == ({0: ["c", "d"]}, False)
    assert "not be comparable" in caplog.text
    _, mask, void = test.records.read("c", 9)
    np.testing.assert_equal([mask, void], [folders.label_image(0, 9) == v for v in (10, 255)])


def test_image_sets_as_windows_saves_them(root):
    folders.voc(root, {}, train="\ufeffb \r\n\r\na\r\na")
    assert own(root).lists.lines == [("a", 7), ("b", 7)]


def test_without_image_sets_the_pictures_are_halved(root):
    shutil.rmtree(root / "ImageSets")
    (root / "SegmentationClass/._a.png").write_bytes(b"from macOS")
    train, test = (list(own(root, split).records.classes) for split in ("train", "test"))
    assert sorted(train + test) == list(PICTURES)


def test_drop_test_classes_affects_training_only(root):
    assert own(root, data__drop_test_classes=True).lists.pools == {7: ["b"]}
    assert own(root, "test", data__drop_test_classes=True).lists.pools == {0: ["c", "d"]}


def test_an_edited_mask_is_noticed(root):
    own(root)
    folders.save(root / "SegmentationClass/b.png", folders.label_image(12, 13))
    assert own(root).lists.pools == {7: ["a"], 12: ["b"], 13: ["b"]}


def test_a_colour_mask_is_refused(root):
    folders.picture(root / "SegmentationClass/b.png")
    with pytest.raises(InputError, match=r"b\.png must hold class indices"):
        own(root)


def test_the_default_root_and_wrong_ones(root, monkeypatch):
    monkeypatch.setenv("FEWSHOT_DATA", str(root))
    with pytest.raises(InputError, match="mine/VOC2012 does not exist"):
        own(None)
    with pytest.raises(InputError, match="no JPEGImages"):
        own(root.parent)
    with pytest.raises(InputError, match="Choose from pascal, coco, fss"):
        benchmarks.open_splits(folders.config("voc", root), "test")[0]


def test_published_lists_keep_their_order_and_prefer_the_merged_masks(voc2012):
    folders.voc(voc2012, {"c": (1, 0), "d": (0,)}, masks="SegmentationClassAug")
    lists, records, masks, *_ = own(voc2012, "test")
    assert (lists.lines, lists.published) == ([("d", 0), ("c", 0)], True)
    assert (masks, records.classes["c"]) == ("SegmentationClassAug", [0, 1])


def test_a_stock_download_scores_without_sbd_but_does_not_train(voc2012):
    assert own(voc2012, "test").masks == "SegmentationClass"
    with pytest.raises(InputError, match="SegmentationClassAug, or SBD's benchmark_RELEASE"):
        own(voc2012)


@pytest.mark.parametrize("place", [".", "..", "../.."])
def test_sbd_gives_the_masks_that_voc_lacks(voc2012, place):
    (voc2012 / "SegmentationClass/b.png").unlink()
    labels = folders.label_image(5, 7, 7, void=False)
    for id_ in "ab":
        write_sbd(voc2012 / place, id_, labels)
    records = own(voc2012).records
    np.testing.assert_equal(records.read("b", 7)[1:], (labels == 8, labels == 255))
    assert [mask.sum() for mask in records.read("a", 7)[1:]] == [16, 16]  # VOC's, with its void.


def test_sbd_does_not_hide_a_lost_mask_and_a_cut_one_is_named(voc2012):
    folders.voc(voc2012, {}, trainval="a\nc\nd\n")
    for id_ in "ab":
        (voc2012 / f"SegmentationClass/{id_}.png").unlink()
        path = write_sbd(voc2012, id_, folders.label_image(7))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match=r"a\.png is missing\n.*b\.mat does not decode"):
        own(voc2012)


def test_one_summary_names_the_damage_in_every_split(voc2012):
    masks = (voc2012 / "SegmentationClass").rename(voc2012 / "SegmentationClassAug")
    for path in (voc2012 / "JPEGImages/a.jpg", masks / "a.png"):
        path.unlink()
    (masks / "d.png").write_text("text")
    with pytest.raises(InputError) as error:
        benchmarks.open_splits(folders.config("pascal", voc2012), "train", "val", "test")
    named = [line.rpartition("/")[2] for line in str(error.value).splitlines() if "/" in line]
    assert named == ["a.jpg is missing", "a.png is missing", "d.png does not decode"]


def test_a_real_palette_mask(samples, tmp_path):
    for name in ("JPEGImages/000032.jpg", "SegmentationClass/000032.png"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(samples / "VOC2007" / name, tmp_path / name)
    records = own(folders.voc(tmp_path, {}, train="000032", val="")).records
    assert records.classes == {"000032": [0, 14]}
    assert [records.read("000032", c)[1].sum() for c in (0, 14)] == [4734, 866]
    assert records.read("000032", 0)[2].sum() == 5355


def test_the_real_training_lists_hold_no_test_class_or_picture(samples):
    folder = str(samples / "splits")
    train, test = (pascal.published_lists(1, split, folder) for split in ("train", "test"))
    assert list(train.pools) == [*range(5), *range(10, 20)]
    assert not {line.id for line in train.lines} & {line.id for line in test.lines}
