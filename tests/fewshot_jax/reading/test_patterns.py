"""Masks whose values are not classes."""

import matplotlib.image
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.reading.masks import read_mask

SHAPE = (120, 160)
ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(ROWS - 60, COLUMNS - 70)
TRIMAP = np.select([RADIUS < 30, RADIUS < 35], [1, 3], 2).astype(np.uint8)
OBJECTS = {
    "inside": RADIUS < 30,
    "edge": COLUMNS < 40,
    "large": RADIUS < 75,
    "surround": RADIUS > 30,
    "empty": RADIUS < 0,
}


def numbered(count, dtype=np.uint16, side=6):
    cells = ROWS // 8 * 20 + COLUMNS // 8 + 1
    return (cells * (cells <= count) * (side > ROWS % 8) * (side > COLUMNS % 8)).astype(dtype)


def joined(source, kind="auto"):
    """Returns a mask of one class as 0, 1 and 255."""
    labels = read_mask(source, SHAPE, kind)
    assert labels.kind == "binary" or not labels.masks
    return labels.masks.get(1, 0) + 255 * labels.void


@pytest.mark.parametrize("kind", ["auto", "binary"])
@pytest.mark.parametrize(
    "ids",
    [
        numbered(300),
        numbered(12),
        numbered(255, np.uint8),
        numbered(90, side=2),
        numbered(40) * 999,
    ],
)
def test_numbered_objects_are_one_class(caplog, ids, kind):
    assert_array_equal(joined(ids, kind), ids > 0)
    assert ("is read as one class" in caplog.text) == (kind == "auto")


def test_objects_may_each_have_a_colour():
    ids, colours = numbered(60, np.uint8), np.random.default_rng(0).integers(1, 256, (256, 3))
    colours[0] = 0
    indexed = Image.fromarray(ids)
    indexed.putpalette(colours.ravel().tolist())
    for source in (indexed, indexed.convert("RGB")):
        assert_array_equal(joined(source), ids > 0)


def test_void_beside_numbered_objects_stays_void():
    ids = np.where(ROWS > 100, 255, numbered(50, np.uint8))
    assert_array_equal(joined(ids), np.where(ROWS > 100, 255, ids > 0))


def test_a_few_numbers_stay_classes_with_a_warning(caplog):
    assert len(read_mask(numbered(20, np.uint8), SHAPE).masks) == 20
    assert "may number 20 objects, and is read as classes" in caplog.text


def test_classes_that_recur_are_no_objects(caplog):
    ids = numbered(300)
    assert len(read_mask(np.where(ids, ids % 37 + 1, 0), SHAPE).masks) == 37
    assert not caplog.records


@pytest.mark.parametrize("kind", ["auto", "binary"])
@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("shades", ["viridis", "jet", "magma", "Blues", "rainbow", "tab20"])
def test_the_start_of_a_colour_map_is_the_background(tmp_path, shades, name, kind):
    matplotlib.image.imsave(tmp_path / "a.png", OBJECTS[name], cmap=shades)
    assert_array_equal(joined(tmp_path / "a.png", kind), OBJECTS[name])


@pytest.mark.parametrize("name", OBJECTS)
def test_a_colour_map_survives_other_programs(tmp_path, name):
    matplotlib.image.imsave(tmp_path / "a.png", OBJECTS[name])
    image = Image.open(tmp_path / "a.png").convert("RGB")
    assert_array_equal(joined(image.quantize()), OBJECTS[name])
    image.save(tmp_path / "a.jpg", quality=90)
    assert (joined(tmp_path / "a.jpg") != OBJECTS[name]).sum() < 20


def test_a_colour_map_may_hold_several_classes(tmp_path):
    ids = COLUMNS // 60
    matplotlib.image.imsave(tmp_path / "a.png", ids)
    teal, yellow = read_mask(tmp_path / "a.png", SHAPE).masks.values()
    assert_array_equal(teal + 2 * yellow, ids)


@pytest.mark.parametrize("kind", ["auto", "binary", "trimap"])
def test_a_trimap_has_a_void_border(kind):
    assert_array_equal(joined(TRIMAP, kind), np.array([0, 1, 0, 255])[TRIMAP])


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        (TRIMAP, "ids"),
        (np.array([1, 3, 2])[ROWS // 40], "auto"),
        (np.where(ROWS < 3, 3, 1 + (COLUMNS > 80)), "auto"),
    ],
)
def test_three_classes_are_no_trimap(ids, kind):
    assert set(read_mask(ids, SHAPE, kind).masks) == {1, 2, 3}


def test_other_trimaps_are_stated():
    matting = np.array([0, 255, 0, 128], np.uint8)[TRIMAP]
    with pytest.raises(InputError, match="trimap if grey is void"):
        read_mask(matting, SHAPE)
    assert_array_equal(joined(matting, "trimap"), joined(TRIMAP))
    assert_array_equal(joined(matting / 255, "trimap"), joined(TRIMAP))
    assert not joined(np.full(SHAPE, 2), "trimap").any()
    with pytest.raises(InputError, match="is no trimap"):
        read_mask(TRIMAP - 1, SHAPE, "trimap")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("count", [20, 46])
def test_thin_numbered_fibres_are_no_blur(count, dtype):
    lines = ROWS + COLUMNS
    ids = np.where((lines % 6 == 0) & (lines <= 6 * count), lines // 6, 0).astype(dtype)
    assert_array_equal(read_mask(ids, SHAPE, "binary").masks[1], ids > 0)
    assert [*read_mask(ids, SHAPE, "ids").masks] == [*range(1, count + 1)]
    assert_array_equal(np.any([*read_mask(ids, SHAPE).masks.values()], 0), ids > 0)
