"""Each export, read back by pycocotools, by OpenCV as Ultralytics draws, and by our own readers."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from fewshot_jax import exports
from fewshot_jax.exports import Picture, Region, areas, coco, cvat, labelme
from fewshot_jax.exports.polygons import polygons
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.runtime import files
from tests.fewshot_jax.data import folders
from tests.fewshot_jax.data.exports import Reading

CLASSES = {2: "no", 5: "absent", 7: 'Größe <&> "猫"'}
MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9), fill=st.nothing())
quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def labels():
    """A ring around another class and an island of its own, a pixel, and a line on the border."""
    drawn = np.zeros((120, 160), np.uint8)
    for id_, radius in [(2, 50), (0, 30), (7, 20), (2, 8)]:
        cv2.circle(drawn, (70, 60), radius, id_, -1)
    drawn[3, 150], drawn[:, -1] = 7, 2
    return drawn


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def one(mask):
    return [Picture("a.jpg", mask.shape, [Region.of(2, mask)])]


def written(folder, contents):
    for name, content in contents.items():
        files.write(folder / name, content if isinstance(content, bytes) else b"".join(content))
    return folder


@quick
@given(MASKS.filter(np.any))
def test_polygons_of_small_masks_are_exact_however_they_are_filled(mask):
    parts = [*polygons(Region.of(1, mask))]
    assert len(parts) == cv2.connectedComponents(mask.astype(np.uint8))[0] - 1
    by_centres = rle.merge(rle.frPyObjects([p.ravel().tolist() for p in parts], *mask.shape))
    np.testing.assert_array_equal(rle.decode(by_centres), mask)
    touched = np.zeros(mask.shape, np.uint8)
    for part in parts:
        cv2.fillPoly(touched, [part.astype(np.int32)], 1)
    np.testing.assert_array_equal(touched, mask)


def test_a_large_outline_has_few_corners_and_keeps_a_hole_of_one_pixel():
    disc = cv2.circle(np.zeros((420, 420), np.uint8), (210, 210), 200, 1, -1) > 0
    disc[100, 200] = False
    (polygon,) = polygons(Region.of(1, disc))
    drawn = rle.decode(rle.frPyObjects([polygon.ravel().tolist()], 420, 420))[..., 0] > 0
    assert len(polygon) < 200
    assert iou(drawn, disc) > 0.99
    assert np.argwhere(~drawn[80:340, 80:340]).tolist() == [[20, 120]]


def test_holes_may_hang_from_holes_without_limit():
    ladder = np.ones((2201, 3), bool)
    ladder[1::2, 1] = False
    (polygon,) = polygons(Region.of(1, ladder))
    drawn = rle.decode(rle.frPyObjects([polygon.ravel().tolist()], *ladder.shape))[..., 0]
    np.testing.assert_array_equal(drawn, ladder)


@quick
@given(MASKS)
def test_run_lengths_are_exact(mask):
    found = json.loads(b"".join(coco.document(CLASSES, one(mask))))["annotations"]
    expected = rle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    assert [x["segmentation"]["counts"] for x in found] == [expected] * int(mask.any())
    shapes = ElementTree.fromstring(b"".join(cvat.document(CLASSES, one(mask)))).iter("mask")
    drawn = np.zeros_like(mask)
    for shape in shapes:
        x, y, w, h = (int(shape.get(key)) for key in ("left", "top", "width", "height"))
        runs = [*map(int, shape.get("rle").split(","))]
        drawn[y : y + h, x : x + w] = (np.arange(len(runs)) % 2).repeat(runs).reshape(h, w)
    np.testing.assert_array_equal(drawn, mask)


def test_pycocotools_reads_objects_that_were_kept_as_json(tmp_path):
    whole = labels() == 7
    regions = [Region.of(7, whole[:10]), Region.of(7, whole[30:, 20:], np.float32(0.5), (20, 30))]
    kept = [Region(*fields) for fields in json.loads(json.dumps(regions))]
    pictures = [Picture("empty.jpg", (4, 4), []), Picture("é/b.jpg", [120, 160], kept)]
    read = COCO(
        written(tmp_path, exports.shared_files(["coco"], CLASSES, iter(pictures))) / "coco.json"
    )
    assert [image["file_name"] for image in read.imgs.values()] == ["empty.jpg", "é/b.jpg"]
    assert {id_: c["name"] for id_, c in read.cats.items()} == CLASSES
    pixel, ring = read.imgToAnns[2]
    np.testing.assert_array_equal(read.annToMask(pixel) + read.annToMask(ring), whole)
    assert (pixel["bbox"], pixel["area"], "score" in pixel) == ([150, 3, 1, 1], 1, False)
    assert ring["score"] == 0.5


@pytest.mark.parametrize(
    ("format_", "least"), [("coco", 1), ("cvat", 1), ("yolo", 0.98), ("labelme", 0.99)]
)
def test_our_readers_get_the_masks_back_also_on_a_turned_photo(tmp_path, format_, least):
    truth, out = labels(), tmp_path / "out"
    photos = out if format_ in ("coco", "cvat") else tmp_path
    (exif := Image.Exif())[0x0112] = 6
    turned = folders.picture(photos / "images/turned.JPEG", truth.shape[::-1])
    Image.open(turned).copy().save(turned, exif=exif)
    sources = [turned, folders.picture(photos / "images/plain.tif", truth.shape)]
    regions = exports.by_class(truth, dict.fromkeys(CLASSES))
    pictures = [Picture(name, truth.shape, regions) for name in exports.relative_names(sources)]
    written(out, exports.shared_files([format_], CLASSES, pictures))
    for picture, path in zip(pictures, sources, strict=True):
        own = exports.own_files([format_], CLASSES, picture, path.stem, path, read_picture(path))
        assert [*own] == exports.own_names([format_], path.stem, path)
        assert {Path(name).parent.as_posix() for name in own} <= {*exports.SUBFOLDERS}
        written(out, own)
    found = Reading(out)
    assert len(found.records) == 2
    for record, path in zip(found.records.values(), sources[::-1], strict=True):
        np.testing.assert_array_equal(read_picture(record.picture), read_picture(path))
        masks = {found.names[c]: mask for c, mask in record.masks.items()}
        assert masks.keys() == {CLASSES[2], CLASSES[7]}
        assert min(iou(masks[CLASSES[id_]], truth == id_) for id_ in (2, 7)) >= least


def test_labelme_gets_a_mask_where_polygons_would_be_too_many(tmp_path):
    noise = np.pad(np.random.default_rng(0).random((70, 80)) < 0.75, 3)
    folders.picture(tmp_path / "a.jpg", noise.shape)
    written(tmp_path, {"a.json": labelme.document(CLASSES, *one(noise))})
    (shape,) = json.loads((tmp_path / "a.json").read_text())["shapes"]
    assert (shape["shape_type"], shape["points"]) == ("mask", [[3, 3], [82, 72]])
    np.testing.assert_array_equal(Reading(tmp_path).records["a"].masks[0], noise)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("photos/a.jpg photos/b.jpg", "a.jpg b.jpg"),
        ("/x/day1/a.jpg /x/day10/../day2/a.jpg /x/b.jpg", "day1/a.jpg day2/a.jpg b.jpg"),
        ("/x/a.jpg /y/a.jpg", "x/a.jpg y/a.jpg"),
        ("", ""),
    ],
)
def test_names_start_at_the_folder_that_holds_all_pictures(paths, names):
    assert exports.relative_names([*map(Path, paths.split())]) == names.split()


def test_areas_count_overlaps_once_and_list_absent_classes():
    block = np.ones((2, 2), bool)
    picture = Picture("a.jpg", (4, 5), [Region.of(2, block), Region.of(2, block, origin=(1, 0))])
    text = b"".join(areas.table({2: "cell", 3: "猫"}, [picture], counted=True)).decode()
    assert text == (
        "\ufeffpicture,class_id,class,pixels,percent,objects,object_pixels\r\n"
        "a.jpg,2,cell,6,30.0000,2,4 4\r\na.jpg,3,猫,0,0.0000,0,\r\n"
    )


@pytest.mark.parametrize(
    "name", ["=1+1", " @x", "-2", "a;=1", 'a;"+1', "a\n=1", "\udcff\x00\uffff"]
)
def test_names_stay_text(name, tmp_path):
    pictures = [one(np.ones((1, 1), bool))[0]._replace(name=name)]
    written(tmp_path, exports.shared_files(exports.FORMATS, {2: name}, pictures))
    assert len(ElementTree.parse(tmp_path / "cvat.xml").findall("image/mask")) == 1
    for delimiter in ",;":
        with (tmp_path / "areas.csv").open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
