"""Pictures and masks as public data sets name them."""

import numpy as np
import pytest

from fewshot_jax.data import collection, custom
from fewshot_jax.errors import InputError
from fewshot_jax.reading.layouts import Stated, pairing
from fewshot_jax.reading.layouts.tree import Tree
from tests.fewshot_jax.data.exports import Reading, blocks, write
from tests.fewshot_jax.data.folders import SHAPE, config, picture, save

VIEW = np.pad(np.full((10, 14), 255, np.uint8), 1)


def paired(root, names, *stated):
    for name in names:
        write(root / name, "")
    return {str(p): str(m) for p, m in pairing.pairs(Tree(root), Stated(*stated)).items()}


def numbered(*forms):
    return {photo.format(n): mask.format(n) for photo, mask in forms for n in (1, 2, 12)}


@pytest.mark.parametrize(
    "forms",
    [
        [("train/image/{}.png", "train/label/{}.png")],
        [("train/{}.png", "trainannot/{}.png"), ("val/{}.png", "valannot/{}.png")],
        [("train_images/{}.jpg", "train_masks/{}.gif"), ("val_images/{}.jpg", "val_masks/{}.gif")],
        [("T1-2_Training_Input/IS_{}.jpg", "T1_Training_GroundTruth/IS_{}_segmentation.png")],
        [("images/training/{}.jpg", "annotations/training/{}.png")],
        [("images/{}.jpg", "annotations/trimaps/{}.png")],
        [("Original/{}.tif", "Ground Truth/{}.tif")],
        [("CXR_png/{}.png", "lungs/{}_mask.png")],
        [("stills/{}.png", "labels/{}_L.png")],
        [("{}.jpg", "gt/{}.png")],
        [("imgs/frame_{}.ppm", "labels/mask_{}.pgm")],
        [("{}_sat.jpg", "{}_mask.png"), ("img{}0.png", "seg{}0.png"), ("a{}.tif", "gt_a{}.tif")],
        [("{}/image.png", "{}/mask.png")],
        [("a-{}.jpg", "a-{}_mask.png"), ("a_{}.jpg", "a_{}_mask.png")],
        [("{}.jpg", "{}_mask.png"), ("label_{}.jpg", "label_{}_mask.png")],
        [(f"images/{c}/{{}}.jpg", f"masks/{c}/{{}}.png") for c in ("raw", "face_mask", "label")],
        [(f"{c}/images/{{}}.jpg", f"{c}/masks/{{}}.png") for c in ("raw", "face_mask", "label")],
    ],
    ids=lambda forms: forms[0][1],
)
def test_a_mask_is_found_by_its_words(tmp_path, forms):
    pairs = numbered(*forms)
    assert paired(tmp_path, [*pairs, *pairs.values()]) == pairs


@pytest.mark.parametrize(
    "others",
    [
        ["masks_old/train/a.png", "masks/train/a_overlay.png", "raw/train/a.jpg"],
        ["masks/train/b.png", "images/val/b.jpg"],
        ["trainannot/b.png", "test/b.png"],
        ["masks/train/b_1.png", "images/train/b.jpg"],
    ],
)
def test_other_files_are_not_paired(tmp_path, others):
    pairs = {"images/train/a.jpg": "masks/train/a.png"}
    assert paired(tmp_path, [*pairs, *pairs.values(), *others]) == pairs


@pytest.mark.parametrize(
    ("names", "stated", "pair"),
    [
        (["images/a.jpg", "masks/a.png", "labels/a.png"], (None, "labels"), (0, 2)),
        (["a.jpg", "a_mask_left.png", "a_mask_right.png"], (None, "*_mask_left.png"), (0, 1)),
        (["images/a.jpg", "gt/masks/a.png", "gt/colormaps/a.png"], (None, "gt/masks"), (0, 1)),
        (["red/a.png", "nir/a.png", "gt/a.png"], ("nir", None), (1, 2)),
    ],
)
def test_rivals_are_refused_until_one_is_stated(tmp_path, names, stated, pair):
    with pytest.raises(InputError, match=r"may be .* or .*data\.pictures and data\.masks"):
        paired(tmp_path, names)
    assert paired(tmp_path, names, *stated) == {names[pair[0]]: names[pair[1]]}


@pytest.mark.parametrize(
    ("form", "stated"),
    [
        (("scans/cat/{}.jpg", "lungs/cat/{}.png"), ("scans", "{root}/lungs/")),
        (("Tr/case_{}_0000.png", "Out/case_{}.png"), ("*_0000.png", "out")),
        (("eyes/I_{}L.jpg", "eyes/I_{}L_1stHO.png"), (None, "*_1stHO.png")),
        (("x/a/p{}.png", "x/b/q{}.png"), ("*/a/p*", "b\\q*.png")),
        (("{}.png", "{}.jpg"), ("*.png", "*.jpg")),
    ],
)
def test_any_names_can_be_stated(tmp_path, form, stated):
    pairs, stated = numbered(form), [text and text.format(root=tmp_path) for text in stated]
    assert paired(tmp_path, [*pairs, *pairs.values()], *stated) == pairs
    with pytest.raises(InputError, match=r"No image file .* matches lost"):
        paired(tmp_path, [], None, "lost")


def test_a_run_takes_the_stated_folders(tmp_path):
    for i in range(2):
        picture(tmp_path / f"chests/scans/{i}.jpg")
        save(tmp_path / f"chests/lungs/{i}.png", blocks(255))
    keys = {"data__split": "all", "data__prepared": str(tmp_path / "records")}
    with pytest.raises(InputError, match=r"(?s)no known layout.*data\.masks"):
        custom.open_splits(config("custom", tmp_path / "chests", **keys), "test")
    settings = config("custom", tmp_path / "chests", data__masks="lungs", **keys)
    assert custom.open_splits(settings, "test")[0].lists.names == {0: "chests"}


@pytest.mark.parametrize(
    "labels", [["1st_manual/{}_manual1", "2nd_manual/{}_manual2"], ["labels/{}"], ["vessels/{}"]]
)
def test_a_field_of_view_is_not_the_label(tmp_path, labels):
    for n in (21, 22):
        picture(tmp_path / f"eyes/images/{n}_training.tif")
        save(tmp_path / f"eyes/mask/{n}_training_mask.gif", VIEW)
        for i, form in enumerate(labels, 1):
            save(tmp_path / f"eyes/{form.format(n)}.gif", blocks(*[255] * i))
    if "vessels" in labels[0]:
        with pytest.raises(InputError, match=r"field of view.*data\.masks"):
            Reading(tmp_path / "eyes")
        root = collection.scan(tmp_path / "eyes", "auto", "auto", "", Stated(masks="vessels"))
        assert [item.annotation.parts[0] for item in root.items.values()] == ["vessels"] * 2
        return
    found = Reading(tmp_path / "eyes")
    assert [*found.areas.values()] == [{"eyes": 16}] * 2
    assert [*found.skipped] == ["masks that no picture uses"]


def test_a_picture_with_only_a_field_of_view_has_no_label(tmp_path):
    for part, n in (("training", 21), ("training", 22), ("test", 1), ("test", 2)):
        picture(tmp_path / f"{part}/images/{n}_{part}.tif")
        save(tmp_path / f"{part}/mask/{n}_{part}_mask.gif", VIEW)
        if part == "training":
            save(tmp_path / f"{part}/1st_manual/{n}_manual1.gif", blocks(255))
    assert [*Reading(tmp_path).areas.values()] == [{tmp_path.name: 16}] * 2


def test_folders_that_only_hold_the_pictures_are_no_classes(tmp_path):
    for part in ("Training", "Validation"):
        picture(tmp_path / f"moles/Task1-2_{part}_Input/a.jpg")
        save(tmp_path / f"moles/Task1_{part}_GroundTruth/a_segmentation.png", blocks(255))
    found = Reading(tmp_path / "moles")
    assert (found.names, [*found.parts.values()]) == (["moles"], ["train", "test"])


def test_each_kind_of_defect_is_a_class(tmp_path):
    for kind in ("chip", "stain", "good"):
        picture(tmp_path / f"panel/test/{kind}/000.png")
    for kind in ("chip", "stain"):
        save(tmp_path / f"panel/ground_truth/{kind}/000_mask.png", blocks(255))
    assert [*Reading(tmp_path).areas.values()] == [{"chip": 16}, {"stain": 16}]


def test_a_city_is_no_class(tmp_path):
    for place, ids in (("train/north/north", (7, 24)), ("val/west/west", (7, 23, 26))):
        picture(tmp_path / f"leftImg8bit/{place}_000001_leftImg8bit.png")
        for kind, values in (("labelIds", ids), ("instanceIds", (1, 2)), ("color", [(9, 9, 90)])):
            save(tmp_path / f"gtFine/{place}_000001_gtFine_{kind}.png", blocks(*values))
    found = Reading(tmp_path)
    assert found.names == ["class 7", "class 24", "class 23", "class 26"]
    assert [*found.parts.values()] == ["train", "test"]


def test_a_table_beside_the_folders_names_their_colours(tmp_path):
    picture(tmp_path / "train/a.png")
    save(tmp_path / "trainannot/a.png", blocks(3, 8))
    assert Reading(tmp_path).names == ["class 3", "class 8"]
    save(tmp_path / "trainannot/a.png", blocks((64, 0, 128), (128, 128, 128)))
    write(tmp_path / "label_colors.txt", "64 0 128\tParked car\n128 128 128 Sky\n0 0 0 Void\n")
    assert Reading(tmp_path).areas == {"train/a": {"Parked car": 16, "Sky": 16}}


def test_a_folder_of_trimaps_says_what_its_masks_are(tmp_path):
    picture(tmp_path / "pets/images/a.jpg")
    save(tmp_path / "pets/annotations/trimaps/a.png", blocks(1, 3, 3, background=2, shape=SHAPE))
    found = Reading(tmp_path / "pets")
    assert found.areas == {"images/a": {"pets": 16}}
    assert found.records["images/a"].void.sum() == 32
