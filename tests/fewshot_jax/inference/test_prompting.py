import numpy as np
import pytest

from fewshot_jax import Prompt
from fewshot_jax.errors import InputError
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, bands, labelme, segmenter
from tests.fewshot_jax.sam import fakes

PICTURE, QUERY = bands(RED, GREEN, BLUE, GREY), bands(GREY, BLUE, GREEN, RED)
ON_RED, ON_GREEN, ON_BLUE = (Prompt(points=[(x, 9)]) for x in (4, 12, 20))
MODEL = segmenter()


@pytest.fixture(autouse=True)
def wand(monkeypatch):
    return fakes.install(monkeypatch)


def masks(task):
    (view,) = task._supports.given[-1].views
    return {key: mask[0, 4::8].astype(int).tolist() for key, mask in view.masks.items()}


def test_a_prompt_stands_for_its_mask_in_condition_and_add(wand, tmp_path):
    MODEL.outline(PICTURE, ON_RED)
    task = MODEL.condition([(PICTURE, ON_RED)])
    assert task._supports.digest == MODEL.condition([(PICTURE, bands(1, 0, 0, 0))])._supports.digest
    task.add(PICTURE, {2: Prompt(box=(16, 0, 24, 32))}).save(tmp_path)
    labels = MODEL.load_task(tmp_path).predict(QUERY).labels
    np.testing.assert_array_equal(labels, bands(0, 2, 0, 1))
    assert len(wand.encoded) == 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([ON_RED, ON_BLUE], {1: [1, 0, 1, 0]}),
        ({" a ": [ON_RED, ON_BLUE], "b": ON_GREEN}, {"a": [1, 0, 1, 0], "b": [0, 1, 0, 0]}),
        ({1: Prompt([(4, 9), (12, 9)]), 7: ON_GREEN}, {1: [1, 0, 0, 0], 7: [0, 1, 0, 0]}),
    ],
)
def test_several_objects_and_classes_share_a_picture(given, expected):
    assert masks(MODEL.condition([(PICTURE, given)])) == expected


def test_what_a_file_outlines_keeps_its_class_beside_its_points(tmp_path):
    shapes = [
        {"label": "a", "shape_type": "point", "points": [[4, 9]]},
        {"label": "b", "shape_type": "rectangle", "points": [[8, 0], [15, 31]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[16, 0], [23, 31]]},
    ]
    path = labelme(tmp_path / "a.json", shapes=shapes)
    assert masks(MODEL.condition([(bands(RED), path)])) == {"a": [1, 0, 0, 1], "b": [0, 1, 0, 0]}
    with pytest.raises(InputError, match=r"^rectangles is 'boxes'. Choose from filled, prompts"):
        MODEL.condition([(PICTURE, path)], rectangles="boxes")


def test_a_prompt_that_finds_nothing_is_never_a_negative_example(caplog):
    picture = bands(RED, (0, 0, 0), BLUE, GREY)
    assert masks(MODEL.condition([(picture, [ON_RED, ON_GREEN])])) == {1: [1, 0, 0, 0]}
    assert "No object was found at the point 12,9" in caplog.text
    with pytest.raises(InputError, match=r"Support 2: .* has no object where it is marked"):
        MODEL.condition([(PICTURE, ON_RED), (picture, ON_GREEN)])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "may stand a Prompt"),
        ([(4, 9)], "may stand a Prompt"),
        ({0: ON_RED}, "0 is no class"),
        ([ON_RED, Prompt(points=[(4, 32)])], "Support 1: The point 4,32 is outside"),
    ],
)
def test_what_is_no_prompt_for_the_picture_is_refused(wand, given, message):
    with pytest.raises(InputError, match=message):
        MODEL.condition([(PICTURE, given)])
    assert not wand.traced
