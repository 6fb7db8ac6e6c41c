"""Every expected value here is worked out by hand in the comment beside it."""

import numpy as np
import pytest

from fewshot_jax.segmentation import metrics


def mask(*rows):
    return np.array([[c == "#" for c in row] for row in rows])


def row(class_id, tp, fp, fn, tn, band=(10,) * 5, band_correct=(10,) * 5):
    counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
    return {"class": class_id, **counts, "band": band, "band_correct": band_correct}


def test_counts_leave_out_what_is_not_scored():
    truth = mask("###.", "##..")
    prediction = mask(".###", "#..#")
    counts = metrics.count(prediction, truth, scored=mask("###.", "####"))
    assert [counts[name] for name in metrics.COUNTS] == [3, 1, 2, 1]


def test_miou_sums_within_a_class_and_averages_over_classes():
    rows = [row(0, 1, 1, 0, 8), row(0, 8, 0, 0, 2), row(2, 1, 0, 3, 6)]
    summary = metrics.summarise(rows, {0: "cat", 1: "dog", 2: "cow"})
    assert summary["per_class"] == {"cat": 90, "dog": None, "cow": 25}  # 9/10 and 1/4.
    assert summary["miou"] == 57.5
    assert summary["fb_iou"] == pytest.approx(100 * (10 / 14 + 16 / 20) / 2)
    assert summary["baselines"]["all_foreground_miou"] == 42.5  # 9/20 and 4/10.


def test_dice_is_pooled_like_iou_and_also_averaged_over_queries():
    rows = [row(0, 1, 1, 1, 7), row(0, 8, 0, 0, 2), row(2, 1, 0, 3, 6), row(2, 0, 0, 0, 10)]
    summary = metrics.summarise(rows, {0: "cat", 1: "dog", 2: "cow"})
    assert summary["per_class_dice"] == {"cat": 90, "dog": None, "cow": 40}  # 18/20 and 2/5.
    assert summary["dice"] == 65
    assert summary["query_dice"] == 72.5  # 2/4 and 1 for the cat, 2/5 and 1 for the cow.


def test_sums_do_not_overflow_32_bits():
    summary = metrics.summarise([row(0, 2**30, 2**30, 0, 0)] * 8, {0: "cat"})
    assert summary["miou"] == 50


@pytest.mark.parametrize(
    ("side", "radii"),
    [
        (100, [1] * 5),
        (473, [1, 1, 1, 2, 2]),
        (900, [1, 2, 3, 4, 5]),
    ],  # 1 + trunc((side/150 − 1)·i/5)
)
def test_a_straight_edge_has_bands_twice_as_wide_as_their_radii(side, radii):
    truth = np.zeros((side, side), bool)
    truth[:, : side // 2] = True
    assert [band.sum() for band in metrics.boundary_bands(truth)] == [2 * r * side for r in radii]


def test_mba_of_an_edge_that_is_one_pixel_off():
    truth, prediction = (np.tile(np.arange(900) < edge, (900, 1)) for edge in (450, 451))
    counts = metrics.count(prediction, truth, np.ones_like(truth))
    expected = 100 * np.mean([1 / 2, 3 / 4, 5 / 6, 7 / 8, 9 / 10])  # One wrong column in 2r.
    assert metrics.summarise([{"class": 0, **counts}], {0: "cat"})["mba"] == pytest.approx(expected)


def test_mba_averages_over_pictures_and_leaves_out_masks_without_an_outline():
    full = np.ones((8, 8), bool)
    no_band = [{"class": 0, **metrics.count(full, truth, full)} for truth in (full, ~full)]
    rows = [row(0, 1, 0, 0, 0), row(0, 1, 0, 0, 0, (1000,) * 5, (500,) * 5), *no_band]
    assert metrics.summarise(rows, {0: "cat"})["mba"] == 75
    assert metrics.summarise(no_band, {0: "cat"})["mba"] is None
