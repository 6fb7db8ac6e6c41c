"""CVAT's XML, VIA and Label Studio, and any tool's file as one picture's labels."""

import itertools
import json

import numpy as np
import pytest

from fewshot_jax.errors import InputError
from fewshot_jax.reading.labelled import read_export, read_labels
from tests.fewshot_jax.data.exports import Reading, blocks, coco_json, labelme_json, pair, write
from tests.fewshot_jax.data.folders import SHAPE, picture, save

ROWS, COLUMNS = np.indices(SHAPE) + 0.5
WIDE = (abs(COLUMNS - 8) < 4) & (abs(ROWS - 6) < 2)
TALL = (abs(COLUMNS - 8) < 2) & (abs(ROWS - 6) < 4)
# Its long axis points right and down, which is clockwise on a screen.
SLANTED = np.hypot((COLUMNS + ROWS - 14) / 6, (COLUMNS - ROWS - 2) / 3) < 2**0.5
CORNERS = [[4, 4], [12, 4], [12, 8], [4, 8]]
POLYGON = 'points="4,4;12,4;12,8;4,8"'


def cvat(root, shapes, name='name="a.jpg"'):
    image = f'<image id="0" {name} width="16" height="12">{shapes}</image>'
    return write(root / "annotations.xml", f"<annotations>{image}</annotations>")


def via(root, shape, *attributes, wrap=lambda entries: entries):
    regions = [{"shape_attributes": shape, "region_attributes": given} for given in attributes]
    entries = {"a.jpg12": {"filename": "a.jpg", "size": 12, "regions": regions}}
    return write(root / "via.json", json.dumps(wrap(entries)))


def result(value, id_="r", **labels):
    sizes = {"original_width": 16, "original_height": 12, "image_rotation": 0}
    return {"id": id_, "from_name": "tool", "value": value | labels, **sizes}


def label_studio(root, *annotations, link="/data/upload/1/0a1b2c3d-a.jpg"):
    task = {"id": 1, "data": {"image": link}, "annotations": annotations}
    return write(root / "project.json", json.dumps([task]))


def brush(mask):
    """Background is repeated bytes, and paint is spelt out, as the editor packs them."""
    bits = f"{mask.size * 4:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for painted, run in itertools.groupby(mask.flat):
        count = len([*run])
        values = f"{0xFF0000FF:032b}" * count if painted else "0" * 8
        bits += f"{not painted:b}11{4 * count - 1:016b}{values}"
    return {"format": "rle", "rle": np.packbits([*map(int, bits)]).tolist()}


def percent(x, y, *names):
    return dict(zip(names or "xy", (x / 0.16, y / 0.12), strict=True))


def drawn(path):
    """Reads the file as a data set, and as a support, which must agree."""
    photo = picture(path.parent / "images/a.jpg")
    (found,) = read_export(path.parent)
    assert (found.name, found.picture) == ("images/a.jpg", photo)
    np.testing.assert_equal(read_labels(path, photo, SHAPE), found.labels)
    return found.labels


def check(path, expected):
    ((name, mask),) = drawn(path).masks.items()
    assert name == "cat"
    assert (mask != expected).sum() <= (4 if expected is SLANTED else 0)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (f"polygon {POLYGON}", WIDE),
        ('box xtl="4" ytl="4" xbr="12" ybr="8"', WIDE),
        ('box xtl="4" ytl="4" xbr="12" ybr="8" rotation="90.00"', TALL),
        ('ellipse cx="8" cy="6" rx="6" ry="3" rotation="45"', SLANTED),
        ('mask rle="0, 8, 1, 8, 1, 8, 1, 8, 1" left="4" top="4" width="9" height="4"', WIDE),
    ],
)
def test_cvat_shapes(tmp_path, shape, expected):
    check(cvat(tmp_path, f'<tag label="day"/><{shape} label="cat"></{shape.split()[0]}>'), expected)


def test_cvat_shapes_cover_those_below(tmp_path, caplog):
    shapes = (
        '<box label="background" xtl="0" ytl="0" xbr="16" ybr="3" z_order="2"/>'
        f'<polygon label="cat" {POLYGON} z_order="1"/><polyline label="eye" points="5,5"/>'
        '<box label="mat" xtl="0" ytl="0" xbr="16" ybr="12" z_order="0"/>'
    )
    masks = drawn(cvat(tmp_path, shapes)).masks
    np.testing.assert_equal(masks, {"cat": WIDE, "mat": ~WIDE & (ROWS > 3)})
    assert "<polyline> has no area" in caplog.text


def test_cvat_subsets_and_frames(tmp_path):
    cvat(tmp_path, f'<polygon label="cat" {POLYGON}/>', 'name="frame_0" subset="Validation"')
    picture(tmp_path / "images/Validation/frame_0.PNG")
    assert Reading(tmp_path).parts == {"images/Validation/frame_0": "test"}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ('<mask label="a" rle="3, 4" left="0" top="0" width="2" height="2"/>', "do not fill"),
        ('<mask label="a" rle="1e10" left="0" top="0" width="1e5" height="1e5"/>', "the limit"),
        ('<polygon label="a"/>', "lacks 'points'"),
        ('<polygon label="a"', "not valid XML"),
        ('</image><track id="0"/><image>', "CVAT for images"),
    ],
)
def test_bad_cvat(tmp_path, shapes, message):
    with pytest.raises(InputError, match=rf"annotations\.xml .*{message}"):
        drawn(cvat(tmp_path, shapes))


RECT = {"name": "rect", "x": 4, "y": 4, "width": 8, "height": 4}


@pytest.mark.parametrize(
    ("shape", "attributes", "expected"),
    [
        (
            {"name": "polygon", "all_points_x": [4, 12, 12, 4], "all_points_y": [4, 4, 8, 8]},
            {"pet": "cat"},
            WIDE,
        ),
        (RECT, {"name": "Tom", "Type": "cat"}, WIDE),
        (RECT, {"pet": {"cat": True, "dog": False}, "note": ""}, WIDE),
        (
            {"name": "ellipse", "cx": 8, "cy": 6, "rx": 6, "ry": 3, "theta": 0.785},
            {"a": "cat"},
            SLANTED,
        ),
    ],
)
def test_via_shapes(tmp_path, shape, attributes, expected):
    check(via(tmp_path, shape, attributes), expected)


def test_via_projects_and_regions_without_a_class(tmp_path):
    circle = {"name": "circle", "cx": 8, "cy": 6, "r": 4}
    labels = drawn(via(tmp_path, circle, {}, wrap=lambda entries: {"_via_img_metadata": entries}))
    assert labels.masks["object"].sum() == pytest.approx(16 * np.pi, abs=3)
    np.testing.assert_equal(drawn(via(tmp_path, RECT, {"pet": "cat"}, {})).void, WIDE)
    with pytest.raises(InputError, match="any of the attributes age, pet may be the class"):
        drawn(via(tmp_path, RECT, {"pet": "cat", "age": "old"}))


def test_via_does_not_say_which_way_up_it_showed_a_picture(tmp_path):
    path, photo = via(tmp_path, RECT, {"pet": "cat"}), tmp_path / "a.jpg"
    with pytest.raises(InputError, match=r"data\.drawn_on"):
        read_labels(path, photo, SHAPE[::-1], 6)
    np.testing.assert_equal(read_labels(path, photo, SHAPE[::-1], 6, "stored").masks["cat"], WIDE.T)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"points": (np.divide(CORNERS, (0.16, 0.12))).tolist()}, WIDE),
        (percent(10, 2) | percent(8, 4, "width", "height") | {"rotation": 90}, TALL),
        (percent(8, 6) | percent(6, 3, "radiusX", "radiusY") | {"rotation": 45}, SLANTED),
        (brush(TALL & (ROWS < 7)), TALL & (ROWS < 7)),
    ],
)
def test_label_studio_shapes(tmp_path, value, expected):
    check(label_studio(tmp_path, {"result": [result(value, polygonlabels=["cat"])]}), expected)
    apart = [result(value), result(value, labels=["cat"]), {"value": {"choices": ["day"]}}]
    check(label_studio(tmp_path, {"result": apart}), expected)
    region = result(value) | value | {"brushlabels": ["cat"]}
    small = write(tmp_path / "project.json", json.dumps([{"image": "a.jpg", "tool": [region]}]))
    check(small, expected)


@pytest.mark.parametrize(
    ("link", "photo"),
    [
        ("/data/upload/1/0a1b2c3d-a.jpg", "0a1b2c3d-a.jpg"),
        ("/data/upload/1/0a1b2c3d-a_b.jpg", "photos/a b.jpg"),
        ("/data/local-files/?d=home/may/a%20b.jpg", "may/a b.jpg"),
        ("s3://bucket/a.jpg?signature=1", "a.jpg"),
    ],
)
def test_label_studio_takes_one_annotation_of_the_linked_picture(tmp_path, link, photo):
    old, new, cancelled = ({"result": [result(brush(WIDE), labels=[name])]} for name in "abc")
    label_studio(tmp_path, old, new, cancelled | {"was_cancelled": True}, link=link)
    picture(tmp_path / photo)
    assert Reading(tmp_path).areas == {photo[:-4]: {"b": 32}}


@pytest.mark.parametrize(
    ("runs", "message"), [(brush(WIDE)["rle"][:-9], "cut off"), ([255] * 9, "not the size")]
)
def test_a_bad_brush(tmp_path, runs, message):
    with pytest.raises(InputError, match=rf"a\.jpg in .*project\.json .*{message}"):
        drawn(label_studio(tmp_path, {"result": [result({"rle": runs})]}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("outline", [np.ravel(CORNERS).tolist(), CORNERS])
def test_coco_polygons_and_rubbed_out_objects(tmp_path, outline, encoding):
    path = coco_json(tmp_path / "pets.json", {"b.jpg": [1], "a.jpg": [(0, outline), (1, [])]})
    document = json.loads(path.read_text())
    document["annotations"][-1]["bbox"] = [0, 0, 0, 0]
    path.write_text(json.dumps(document), encoding)
    check(path, WIDE)


def test_a_rotated_box_of_labelme_has_its_corners(tmp_path):
    path = labelme_json(tmp_path / "a.json", "images/a.jpg", "cat")
    document = json.loads(path.read_text())
    document["shapes"][0].update(shape_type="rotation", points=[[8, 1], [12, 5], [8, 9], [4, 5]])
    check(write(path, json.dumps(document)), abs(COLUMNS - 8.5) + abs(ROWS - 5.5) <= 4)


def test_a_yolo_file_finds_its_names(tmp_path):
    path = write(tmp_path / "labels/val/a.txt", "0 0.5 0 1 0.5 0.5 1 0 0.5")  # A rotated box.
    photo = picture(tmp_path / "images/val/a.jpg")
    assert [*read_labels(path, photo, SHAPE).masks] == ["class 0"]
    write(tmp_path / "data.yaml", "names: [cat]")
    assert read_labels(path, photo, SHAPE).masks["cat"].sum() == pytest.approx(96, abs=4)


def test_a_file_must_list_the_picture_once(tmp_path):
    path = coco_json(tmp_path / "a.json", {"may/a.jpg": [0], "june\\a.jpg": [1]})
    assert [*read_labels(path, tmp_path / "June/a.jpg", SHAPE).masks] == ["dog"]
    for name, message in (("a.jpg", "several pictures"), ("b.jpg", "does not list")):
        with pytest.raises(InputError, match=message):
            read_labels(path, tmp_path / name, SHAPE)


def test_an_export_gives_ids_and_void_and_warns_of_what_it_skips(tmp_path, caplog):
    pair(tmp_path / "pairs", "a", blocks(2, 255, 7))
    write(pair(tmp_path / "pairs", "b"), "damaged")
    (found,) = read_export(tmp_path / "pairs")
    assert ([*found.labels.masks], found.labels.kind, found.labels.void.sum()) == (
        [2, 7],
        "ids",
        16,
    )
    assert "Skipped b.jpg" in caplog.text


def test_masks_go_before_the_file_that_they_were_made_from(tmp_path):
    via(tmp_path, RECT, {"pet": "cat"})
    picture(tmp_path / "images/a.jpg")
    save(tmp_path / "masks/a.png", blocks(255))
    assert (Reading(tmp_path).layout, Reading(tmp_path, "via").names) == ("folders", ["cat"])
