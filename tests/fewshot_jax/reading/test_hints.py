"""The points and boxes of each tool's file, as prompts on the upright picture."""

import json

import numpy as np
import pytest

from fewshot_jax import Prompt
from fewshot_jax.errors import InputError
from fewshot_jax.reading import fitting, prompts
from fewshot_jax.reading.labelled import read_labels
from tests.fewshot_jax.data.exports import write

SHAPE = 20, 40
CLICK, BOX = ("cat", Prompt(points=[(9.5, 4.5)])), ("cat", Prompt(box=(10, 5, 30, 15)))


def labelme(*shapes):
    listed = [{"label": "cat", "shape_type": kind, "points": points} for kind, points in shapes]
    return {"shapes": listed, "imageHeight": 20, "imageWidth": 40}


def coco(scale=1):
    return {
        "images": [{"id": 1, "file_name": "a.png", "height": 20 * scale, "width": 40 * scale}],
        "categories": [{"id": 3, "name": "dog"}, {"id": 7, "name": "cat"}],
        "annotations": [
            {"image_id": 1, "category_id": 7, "bbox": [n * scale for n in (10, 5, 20, 10)]}
        ],
    }


VIA = [
    {"name": "point", "cx": 10, "cy": 5},
    {"name": "rect", "x": 10, "y": 5, "width": 20, "height": 10},
]
STUDIO = {"x": 25, "y": 25, "labels": ["cat"], "original_width": 40, "original_height": 20}
TOOLS = {
    "labelme.json": labelme(("point", [[10, 5]]), ("rectangle", [[30, 5], [10, 15]])),
    "via.json": {
        "a": {
            "filename": "a.png",
            "regions": [
                {"shape_attributes": s, "region_attributes": {"class": "cat"}} for s in VIA
            ],
        }
    },
    "studio.json": [{"image": "a.png", "tag": [STUDIO, STUDIO | {"width": 50, "height": 50}]}],
    "cvat.xml": '<annotations><image name="a.png" height="20" width="40">'
    '<points label="cat" points="10,5"/><points label="background" points="1,1"/>'
    '<box label="cat" xtl="10" ytl="5" xbr="30" ybr="15"/></image></annotations>',
}


def read(path, content, *how):
    write(path, content if isinstance(content, str) else json.dumps(content))
    return read_labels(path, np.zeros((*SHAPE, 3), np.uint8), SHAPE, *how)


@pytest.mark.parametrize("name", TOOLS)
def test_points_are_prompts_and_rectangles_only_on_request(tmp_path, name):
    labels = read(tmp_path / name, TOOLS[name])
    assert labels.prompts == (CLICK,)
    assert labels.masks["cat"][5:15, 10:30].all()
    labels = read(tmp_path / name, TOOLS[name], 1, "auto", "prompts")
    assert (labels.masks, labels.prompts) == ({}, (CLICK, BOX))


def test_a_detectors_boxes_are_prompts(tmp_path):
    assert read(tmp_path / "a.txt", "1 0.5 0.5 0.5 0.5").prompts == (("class 1", BOX[1]),)
    write(tmp_path / "classes.txt", "dog\ncat")
    assert read(tmp_path / "a.txt", "1 0.5 0.5 0.5 0.5").prompts == (BOX,)
    for scale in (1, 2):
        assert read(tmp_path / "a.json", coco(scale)).prompts == (BOX,)
    with pytest.raises(InputError, match="holds 2, which"):
        read(tmp_path / "a.txt", "2 0.5 0.5 0.5 0.5")
    with pytest.raises(InputError, match=r"a\.txt .* box 20,5,20,15 is empty"):
        read(tmp_path / "a.txt", "1 0.5 0.5 0 0.5")


def test_labelmes_shapes_of_one_label_and_group_are_one_object(tmp_path):
    point, halves = ("point", [[10, 5]]), ([[10, 5], [15, 9]], [[20, 9], [30, 15]])
    document = labelme(point, point, *(("rectangle", half) for half in halves), *[point] * 4)
    for shape, group in zip(document["shapes"], [0, 0, 0, 0, 1, None, None, 0], strict=True):
        shape["group_id"] = group
    document["shapes"][-1]["label"] = "dog"
    whole = "cat", Prompt(CLICK[1].points * 2, box=BOX[1].box)
    found = read(tmp_path / "a.json", document, 1, "auto", "prompts").prompts
    assert found == (whole, CLICK, CLICK, CLICK, ("dog", CLICK[1]))


def test_a_point_may_lie_on_the_pictures_edge(tmp_path):
    found = read(tmp_path / "a.json", labelme(("points", [[0, 0], [40, 20]]))).prompts
    assert [prompt.points for _, prompt in found] == [((0, 0),), ((39.5, 19.5),)]


def test_a_box_that_fits_a_turned_picture_either_way_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match="EXIF orientation 3"):
        read(tmp_path / "a.json", coco(), 3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_prompts_turn_as_masks_do(orientation):
    mask = np.zeros(SHAPE, np.uint8)
    mask[2:7, 3:12], mask[4, 30] = 1, 2
    how = SHAPE[:: -1 if orientation > 4 else 1], "", orientation, "stored"
    ((_, moved),) = prompts.fit_prompts(((1, Prompt([(30, 4)], box=(3, 2, 12, 7))),), SHAPE, *how)
    box, point = (np.argwhere(fitting.fit(mask, *how) == i)[:, ::-1] for i in (1, 2))
    np.testing.assert_allclose(moved.points, point)
    np.testing.assert_allclose(moved.box, [*box.min(0), *box.max(0) + 1])
