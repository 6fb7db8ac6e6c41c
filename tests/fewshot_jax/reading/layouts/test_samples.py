"""Real exports."""

import pytest

from fewshot_jax.data import collection
from tests.fewshot_jax.data.exports import Reading


@pytest.mark.parametrize(
    ("folder", "layout", "pictures", "id_", "names"),
    [
        ("VOC2007", "voc", 422, "JPEGImages/000032", {"aeroplane", "person"}),
        ("coco", "coco", 318, "val2017/000000000802", {"oven", "refrigerator"}),
        ("coco128-yolo", "yolo", 126, "images/train2017/000000000025", {"class 23"}),
        ("caltech", "folders", 720, "car_side/1", {"car_side"}),
        ("FSS-1000", "folders", 100, "garlic/6", {"garlic"}),
        ("formats/labelme", "labelme", 5, "2011_000025", {"bus", "car"}),
        ("formats/davis", "folders", 2, "00005", {"class 2"}),
    ],
)
def test_recognised(samples, folder, layout, pictures, id_, names):
    root = collection.scan(samples / folder, "auto", "auto", "")
    source = collection.source([root], "auto")
    source.read(id_)
    assert (root.layout, len(source.ids), {*source.notes["names"]}) == (layout, pictures, names)


def test_every_class_folder_is_a_class(samples):
    root = samples / "FSS-1000"
    assert Reading(root).names == sorted(path.name for path in root.iterdir())


def test_cvat(samples):
    found = Reading(samples / "formats/cvat")
    assert (found.layout, found.areas["JPEGImages/SSI1"]) == ("cvat", {"tool": 26_450})


def test_roboflow(samples):
    found = Reading(samples / "formats/roboflow")
    (areas,) = (areas for id_, areas in found.areas.items() if id_.startswith("frame_0014"))
    assert (found.layout, areas["road"]) == ("roboflow", 227_629)
    assert {*areas} == {"ceiling", "chair", "railing", "road", "stair", "tree", "wall"}
