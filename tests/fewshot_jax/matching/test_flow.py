import jax
import numpy as np
import pytest

from fewshot_jax.matching import drawing
from fewshot_jax.matching.flow import cells, end_point_error, flow_at, sparse_flow, transfer


def label(source, target, valid=None):
    valid = np.ones(len(source), bool) if valid is None else np.array(valid)
    return map(np.asarray, sparse_flow(np.float32(source), np.float32(target), valid, 512, 32))


@pytest.mark.parametrize(("x", "columns"), [(41, [1, 2, 3]), (41.5, [2, 3]), (39, [1, 2, 3])])
def test_a_keypoint_labels_the_cells_within_17_pixels(x, columns):
    # Columns 1 to 3 have their centres at 24, 40 and 56, and rows 5 and 6 at 88 and 104.
    flow, labelled = label([[x + 32, 48]], [[x, 96]])
    assert np.argwhere(labelled).tolist() == [[row, c] for row in (5, 6) for c in columns]
    assert flow[labelled].tolist() == [[2, -3]] * labelled.sum()
    assert not flow[~labelled].any()


def test_flows_are_averaged_a_still_point_counts_and_padding_does_not():
    source, target = [[64, 32], [48, 32], [99, 99]], [[32, 32], [48, 32], [0, 0]]
    flow, labelled = label(source, target, [True, True, False])
    assert flow[1, :5, 0].tolist() == [0, 2, 1, 0, 0]
    assert labelled[1, :5].tolist() == [False, True, True, True, False]
    assert not labelled[0].any()


def test_the_loss_pools_labelled_cells_and_has_a_gradient_at_zero():
    flow = np.float32([[[3, 4], [0, 0]], [[0, 1], [9, 9]]])
    labelled = np.array([[True, True], [True, False]])
    loss, gradient = jax.value_and_grad(end_point_error)(flow, 0 * flow, labelled)
    assert loss == pytest.approx((5 + 0 + 1) / 3)
    np.testing.assert_allclose(3 * gradient, [[[0.6, 0.8], [0, 0]], [[0, 1], [0, 0]]], rtol=1e-6)


def test_transfer_equals_reading_the_resized_flow_at_the_truncated_point():
    flow = np.random.default_rng(0).normal(size=(4, 4, 2)).astype("f4")
    resized = 16 * np.asarray(jax.image.resize(flow, (64, 64, 2), "linear"))
    points = np.array([[10.9, 40.2], [-3, 70], [63.5, 0], [31, 32]])
    pixels = np.array([[10, 40], [0, 63], [63, 0], [31, 32]])
    expected = pixels + resized[pixels[:, 1], pixels[:, 0]]
    np.testing.assert_allclose(transfer(flow, points, 64), expected, atol=1e-4)


def test_a_cells_centre_reads_that_cell():
    assert flow_at(cells(4), np.array([[24.0, 40], [32, 8]]), 64).tolist() == [[16, 32], [24, 0]]


def test_the_warp_brings_a_source_point_to_its_target_point():
    source = np.zeros((40, 80, 3), np.uint8)
    source[8:12, 56:64] = 255  # Centred at (3/4, 1/4) of its sides.
    flow = np.broadcast_to(np.float32([2, -1]), (4, 4, 2))  # From (1/4, 1/2).
    warped = drawing.warp(source, flow, (100, 60, 3))
    assert warped.shape == (100, 60, 3)
    assert (np.argwhere(warped[..., 0] > 127).mean(0) + 0.5).tolist() == [50, 15]
