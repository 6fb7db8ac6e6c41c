import collections

import numpy as np
import pytest

from fewshot_jax.data.zoom import zoom

PICTURE = np.moveaxis(np.indices((10, 20, 1), np.uint8)[..., 0], 0, -1)  # Holds its coordinates.


def views(mask, below):
    """Counts the views by their first pixel and their shape."""
    counts, masks = collections.Counter(), np.stack([mask, ~mask])
    for seed in range(500):
        picture, parts = zoom(PICTURE, masks, np.random.default_rng(seed), below)
        np.testing.assert_array_equal(parts, masks[:, picture[..., 0], picture[..., 1]])
        counts[*picture[0, 0, :2], *parts.shape[1:]] += 1 / 500
    return counts


def test_a_small_object_is_shown_whole_or_in_the_tile_that_holds_it():
    mask = np.zeros((10, 20), bool)
    mask[8:, :3] = True
    expected = {(0, 0, 10, 20): 0.36 / 1.36, (4, 0, 6, 12): 1 / 1.36}
    assert views(mask, 0.1) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("rows", [0, 1])
def test_an_absent_or_large_object_keeps_its_picture(rows):
    mask = np.zeros((10, 20), bool)
    mask[:rows] = True
    assert list(views(mask, 0.1)) == [(0, 0, 10, 20)]
