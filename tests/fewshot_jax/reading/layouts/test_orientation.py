"""Labels of a picture with an EXIF orientation that their size does not give away."""

import base64
import json

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from fewshot_jax.data import custom
from fewshot_jax.errors import InputError
from fewshot_jax.reading import layouts
from fewshot_jax.reading.layouts.tree import Tree
from fewshot_jax.reading.masks import WRITER, Frame
from tests.fewshot_jax.data.exports import coco_json, labelme_json, write
from tests.fewshot_jax.data.folders import config, picture, save

SQUARE = (16, 16)
DRAWN = np.zeros(SQUARE, bool)
DRAWN[:3, :4] = True


def tagged(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[274] = orientation
    return image


def turned(pixels, orientation):
    return np.asarray(ImageOps.exif_transpose(tagged(pixels, orientation)))


def photo(path, orientation, shape=SQUARE):
    image = tagged(np.asarray(Image.open(picture(path, shape))), orientation)
    image.save(path, exif=image.getexif())
    return path


def edit(path, **fields):
    write(path, json.dumps(json.loads(path.read_text()) | fields))


def export(root, tool, orientation):
    """Writes DRAWN as this tool would."""
    if tool in ("folders", "roboflow"):
        photo(root / "a.jpg", orientation)
        save(root / "a_mask.png", np.uint8(DRAWN))
        if tool == "roboflow":
            write(root / "_classes.csv", "1, cat")
    elif tool in ("voc", "cvat"):
        photo(root / "JPEGImages/a.jpg", orientation)
        save(root / "SegmentationClass/a.png", np.uint8(DRAWN))
        if tool == "cvat":
            write(root / "labelmap.txt", "background:0,0,0::\ncat:9,9,90::")
    elif tool == "yolo":
        photo(root / "images/a.jpg", orientation)
        write(root / "labels/a.txt", "0 0 0 0.25 0 0.25 0.1875 0 0.1875")
    elif tool.startswith("labelme"):
        photo(root / "a.jpg", orientation)
        path = labelme_json(root / "a.json", "a.jpg", "cat")
        edit(path, imageHeight=16, version=tool.removeprefix("labelme") or None)
    else:
        photo(root / "a.jpg", orientation)
        edit(coco_json(root / "a.json", {"a.jpg": [0]}, shape=SQUARE), info={"contributor": tool})
    return root


def read(root, orientation, drawn_on="auto", shape=SQUARE):
    tree = Tree(root)
    (item,) = layouts.scan(tree, layouts.choose(tree, "auto"), "auto").items
    (mask,) = item.draw(Frame(shape, orientation, drawn_on)).masks.values()
    return mask


@pytest.mark.parametrize("tool", ["cvat", "yolo", "labelme5.4.1", "Label Studio", WRITER])
def test_a_tool_that_applies_the_orientation_is_followed(tmp_path, tool):
    for drawn_on in ("auto", "stored"):
        np.testing.assert_array_equal(read(export(tmp_path, tool, 3), 3, drawn_on), DRAWN)


@pytest.mark.parametrize("tool", ["folders", "voc", "roboflow", "coco", "labelme3.6.1", "labelme"])
def test_other_labels_need_to_be_told(tmp_path, tool):
    for orientation in range(2, 9):
        export(tmp_path, tool, orientation)
        with pytest.raises(InputError, match=f"EXIF orientation {orientation}.*data.drawn_on"):
            read(tmp_path, orientation)
        np.testing.assert_array_equal(read(tmp_path, orientation, "upright"), DRAWN)
        expected = turned(DRAWN, orientation)
        np.testing.assert_array_equal(read(tmp_path, orientation, "stored"), expected)


def test_a_mask_may_settle_it_itself(tmp_path):
    path = export(tmp_path, "folders", 3) / "a_mask.png"
    image = tagged(DRAWN, 3)
    image.save(path, exif=image.getexif())
    np.testing.assert_array_equal(read(tmp_path, 3, "stored"), turned(DRAWN, 3))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", WRITER)
    Image.fromarray(DRAWN).save(path, pnginfo=notes)
    np.testing.assert_array_equal(read(tmp_path, 3), DRAWN)
    save(path, both_ways := DRAWN | turned(DRAWN, 3))
    np.testing.assert_array_equal(read(tmp_path, 3), both_ways)


@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
def test_labelme_was_drawn_on_the_picture_inside(tmp_path, orientation):
    root = export(tmp_path / "root", "labelme", orientation)
    shown = save(tmp_path / "a.png", turned(np.asarray(Image.open(root / "a.jpg")), orientation))
    for inside, expected in ((shown, DRAWN), (root / "a.jpg", turned(DRAWN, orientation))):
        edit(root / "a.json", imageData=base64.b64encode(inside.read_bytes()).decode())
        np.testing.assert_array_equal(read(root, orientation), expected)
    (root / "a.jpg").unlink()
    np.testing.assert_array_equal(read(root, orientation), expected)


def test_label_studios_sideways_sizes_are_refused(tmp_path):
    photo(tmp_path / "a.jpg", 6, (12, 16))
    path = coco_json(tmp_path / "a.json", {"a.jpg": [0]})
    np.testing.assert_array_equal(read(tmp_path, 6, shape=(16, 12)), turned(DRAWN[:12], 6))
    edit(path, info={"contributor": "Label Studio"})
    with pytest.raises(InputError, match="export as JSON"):
        read(tmp_path, 6, shape=(16, 12))


def test_the_config_settles_it_and_prepares_again(tmp_path):
    export(tmp_path / "cat", "folders", 3)
    picture(tmp_path / "cat/b.jpg", SQUARE)
    save(tmp_path / "cat/b.png", DRAWN)
    picture(tmp_path / "dog/a.jpg", SQUARE)
    save(tmp_path / "dog/a.png", DRAWN)

    def mask(drawn_on):
        made = config("custom", tmp_path, data__drawn_on=drawn_on, data__test_classes="cat")
        return custom.open_splits(made, "test")[0].records.read("cat/a", 0)[1]

    with pytest.raises(InputError, match=r"a_mask\.png is ambiguous"):
        mask("auto")
    np.testing.assert_array_equal(mask("upright"), DRAWN)
    np.testing.assert_array_equal(mask("stored"), turned(DRAWN, 3))
