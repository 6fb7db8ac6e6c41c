"""VOC, CVAT and Roboflow: masks whose classes a table names."""

import pytest

from fewshot_jax.errors import InputError
from tests.fewshot_jax.data.exports import Reading, blocks, windows, write
from tests.fewshot_jax.data.folders import picture, save

LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ntool:250,50,83::\nnut:9,9,90::\n"
CLASSES = "Pixel Value, Class\n0, background\n1, door\n2, café wall\n"


def voc(root, mask, id_="a"):
    picture(root / f"JPEGImages/{id_}.jpg")
    save(root / f"SegmentationClass/{id_}.png", mask)
    return root


def roboflow(folder, mask, table=CLASSES):
    picture(folder / "a_jpg.rf.1.jpg")
    save(folder / "a_jpg.rf.1_mask.png", mask)
    write(folder / "_classes.csv", table)
    return folder


@pytest.mark.parametrize(
    "mask", [blocks(1, 15, 255), blocks((128, 0, 0), (192, 128, 128), (224, 224, 192))]
)
def test_voc_ids_and_colours(tmp_path, mask):
    found = Reading(voc(tmp_path, mask))
    assert (found.layout, found.areas) == ("voc", {"JPEGImages/a": {"class 1": 16, "class 15": 16}})
    assert found.records["JPEGImages/a"].void.sum() == 16
    assert Reading(voc(tmp_path / "pascal", mask, "2007_000032")).names == ["aeroplane", "person"]


@pytest.mark.parametrize(
    ("ids", "shape", "name"),
    [
        ((1,), (375, 500), "class 1"),
        ((1, 255), (480, 640), "class 1"),
        ((1, 255), (32, 32), "class 1"),
        ((1, 255), (375, 500), "aeroplane"),
    ],
)
def test_numbered_files_need_pascals_size_and_void_for_its_classes(tmp_path, ids, shape, name):
    root = voc(tmp_path / "VOC2007", blocks(*ids, shape=shape), "000001")
    picture(root / "JPEGImages/000001.jpg", shape)
    assert Reading(root).names == [name]


def test_voc_lists_and_leftovers(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2007"
    for id_ in ("a b", "deep/c", "lost"):
        voc(root, blocks(8), id_)
    (root / "JPEGImages/lost.jpg").rename(root / "JPEGImages/bare.jpg")
    save(root / "SegmentationObject/a b.png", blocks(1))
    write(root / "ImageSets/Segmentation/train.txt", windows("a b\n../../../elsewhere\n"))
    write(root / "ImageSets/Segmentation/val.txt", windows("deep\\c\n"))
    write(root / "ImageSets/Segmentation/trainval.txt", "a b\ndeep/c\n")
    found = Reading(root.parent)
    assert found.parts == {"VOC2007/JPEGImages/a b": "train", "VOC2007/JPEGImages/deep/c": "test"}
    assert list(found.skipped.values()) == [
        ["VOC2007/JPEGImages/bare.jpg"],
        ["VOC2007/SegmentationClass/lost.png"],
    ]


@pytest.mark.parametrize(
    "line", ["a.jpg", "a.png", "VOC/JPEGImages/a.jpg", '"a"', "a 1", "/JPEGImages/a.jpg /x/a.png"]
)
def test_a_split_list_may_name_a_picture_in_any_way(tmp_path, caplog, line):
    write(voc(tmp_path, blocks(1)) / "ImageSets/Segmentation/val.txt", f"# Held out\n{line}\nlost")
    assert Reading(tmp_path).parts == {"JPEGImages/a": "test"}
    assert "unlabelled or ambiguous (1), such as lost" in caplog.text


@pytest.mark.parametrize("gap", ["\r\r\n", "\n\n \n", "\n# Tools\n", "\n#tools\r"])
def test_blank_lines_and_comments_take_no_id(tmp_path, gap):
    names = gap.join(["", "_background_", "#1", "#00ff00", "bolt", ""])
    write(voc(tmp_path, blocks(1, 2, 3)) / "class_names.txt", names)
    assert Reading(tmp_path).names == ["#1", "#00ff00", "bolt"]


def test_voc_with_its_own_names(tmp_path):
    with pytest.raises(InputError, match=r"32\.png holds 21.*class_names\.txt"):
        Reading(voc(tmp_path / "pascal", blocks(21, 255), "2007_000032"))
    tmp_path /= "own"
    table = write(
        voc(tmp_path, blocks(2)) / "class_names.txt", windows("_background_\nnut\nbolt\n")
    )
    assert Reading(tmp_path).names == ["bolt"]
    write(table, "nut\nbolt\nwasher\n")
    with pytest.raises(InputError, match="must begin with _background_"):
        Reading(tmp_path)


@pytest.mark.parametrize(
    ("table", "mask"),
    [
        (windows(LABELMAP), blocks((250, 50, 83), (9, 9, 90))),
        (LABELMAP, blocks(1, 2)),
        (
            LABELMAP.replace("0,0,0", "0,128,0").replace("9,9,90", "0,0,0"),
            blocks((250, 50, 83), (0, 0, 0), background=(0, 128, 0)),
        ),
    ],
)
def test_cvat(tmp_path, table, mask):
    write(voc(tmp_path, mask) / "labelmap.txt", table)
    found = Reading(tmp_path)
    assert (found.layout, found.areas) == ("cvat", {"JPEGImages/a": {"tool": 16, "nut": 16}})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("nut:9,9,90::", r"a\.png holds \(250, 50, 83\), which .*labelmap\.txt does not name"),
        (LABELMAP + "bolt:9,9,90::", "gives nut and bolt one colour"),
        (LABELMAP + "bolt:red", r"Line 5 of .*labelmap\.txt"),
    ],
)
def test_bad_labelmap(tmp_path, table, message):
    write(voc(tmp_path, blocks((250, 50, 83))) / "labelmap.txt", table)
    with pytest.raises(InputError, match=message):
        Reading(tmp_path)


def test_cvat_exported_without_pictures(tmp_path):
    save(tmp_path / "SegmentationClass/a.png", blocks((250, 50, 83)))
    write(tmp_path / "labelmap.txt", LABELMAP)
    with pytest.raises(InputError, match="Save images"):
        Reading(tmp_path)


@pytest.mark.parametrize(
    "table",
    [
        CLASSES,
        f"My 2 doors;\n{CLASSES.replace(', ', ';')};\n",
        "1\tdoor\n2\tcafé wall",
        "Class,Note,Pixel Value\ndoor,,1.0\ncafé wall,old,2",
    ],
)
def test_roboflow(tmp_path, table):
    roboflow(tmp_path / "train", blocks(1, 2), windows(table))
    roboflow(tmp_path / "valid", blocks(2))  # One value, which the table would call binary.
    found = Reading(tmp_path)
    assert (found.layout, found.skipped) == ("roboflow", {})
    assert list(found.areas.values()) == [{"door": 16, "café wall": 16}, {"café wall": 16}]
    assert list(found.parts.values()) == ["train", "test"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLASSES, r"_mask\.png holds 3, which .*_classes\.csv does not name"),
        (CLASSES + "2, roof", r"Line 5 of .*_classes\.csv"),
        (CLASSES.replace("0, b", "O, b"), r"Line 2 of .*_classes\.csv"),
        ("0, sky\n3, roof", "calls pixel value 0 sky"),
        ("filename, cat, dog\na.jpg, 0, 1", "Semantic Segmentation Masks"),
    ],
)
def test_bad_classes(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        Reading(roboflow(tmp_path, blocks(3), table))


def test_voc_with_black_and_white_masks(tmp_path):
    root = voc(tmp_path / "flaws", blocks(255))
    (reason,) = Reading(root).skipped
    assert "data.mask_kind=binary" in reason
    for listed, name in (("crack", "crack"), ("crack\nrust", "flaws")):
        write(root / "class_names.txt", f"_background_\n{listed}")
        assert Reading(root, kind="binary").areas == {"JPEGImages/a": {name: 16}}
