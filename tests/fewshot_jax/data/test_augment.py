from collections import Counter, defaultdict
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fewshot_jax.data import augment

RED, GREEN, BLUE = [255, 0, 0], [0, 255, 0], [0, 0, 255]


def grays(levels):
    return np.repeat(np.array(levels, np.uint8)[..., None], 3, axis=-1)


def spy(monkeypatch, *names):
    """Logs the name and keyword arguments of each call to these steps, which then do nothing."""
    calls = []

    def step(name, *arrays, **parameters):
        calls.append((name, parameters))
        return arrays if len(arrays) > 1 and name != "jitter" else arrays[0]

    for name in names:
        monkeypatch.setattr(augment, name, partial(step, name))
    return calls


def trace(calls, run, times):
    """Returns the steps that each run took, and the range that each parameter covered."""
    rng, runs, drawn = np.random.default_rng(0), [], defaultdict(list)
    for _ in range(times):
        calls.clear()
        run(rng)
        runs.append(tuple(name for name, _ in calls))
        for name, parameters in calls:
            for key, value in parameters.items():
                drawn[f"{name}.{key}"].append(value)
    return runs, {key: (min(values), max(values)) for key, values in drawn.items()}


def spanning(low, high):
    return pytest.approx((low, high), abs=0.02 * (high - low))


@pytest.mark.parametrize(
    ("name", "parameters", "before", "after"),
    [
        ("gray", (), [RED, GREEN, BLUE], grays([76, 150, 29])),
        ("posterize", (), [[15, 16, 255]], [[0, 16, 240]]),
        (
            "equalize",
            (),
            [[1, 9, 7], [2, 9, 7], [3, 8, 7], [4, 0, 7]],
            [[0, 255, 7], [85, 255, 7], [170, 85, 7], [255, 0, 7]],
        ),
        ("relight", (1.25, -20), [[10, 103, 250]], [[0, 108, 255]]),  # 108.75 rounds down.
        ("solarize", (), [[126, 128, 255]], [[126, 127, 0]]),
        ("contrast", (0.5,), [RED, [0, 0, 0]], [[146, 19, 19], [19, 19, 19]]),  # Mean luma 38.
        ("saturate", (0.75,), [RED], [[210, 19, 19]]),
        ("shift_hue", (1 / 3,), [RED, BLUE, [9, 9, 9]], [GREEN, RED, [9, 9, 9]]),
        ("shift_hue", (-1 / 6,), [RED], [[255, 0, 255]]),
    ],
)
def test_colours_match_values_worked_out_by_hand(name, parameters, before, after):
    assert_array_equal(getattr(augment, name)(np.array([before], np.uint8), *parameters), [after])


def test_sharpen_darkens_flat_areas_and_rings_a_spot():
    picture = grays([[40] * 4, [40, 40, 40, 80], [40] * 4])
    # Flat: 40 × (0.75 + 0.25 × 0.5) = 35. The spot adds 40 × 2.875, or 40 × −0.25 for
    # each time that it is a neighbour: twice where the border reflects it.
    expected = grays([[35, 35, 15, 15], [35, 35, 25, 150], [35, 35, 15, 15]])
    assert_array_equal(augment.sharpen(picture, amount=0.25, lightness=0.5), expected)


def test_blur_is_binomial():
    line = grays([[0, 0, 0, 160, 0, 0, 0]])
    assert_array_equal(augment.blur(line), grays([[0, 10, 40, 60, 40, 10, 0]]))


def test_rescale_interpolates_the_picture_but_not_the_masks():
    picture, masks = augment.rescale(grays([[0, 100]]), np.array([[[False, True]]]), factor=2.4)
    assert_array_equal(picture, grays([[0, 25, 75, 100]] * 2))
    assert_array_equal(masks, [[[False, False, True, True]] * 2])


def test_rotate_turns_anticlockwise_and_reflects():
    levels = np.arange(16).reshape(4, 4)
    picture, masks = augment.rotate(grays(levels), levels[None] % 3 == 0, degrees=90)
    expected = np.array([[2, 6, 10, 14], [3, 7, 11, 15], [2, 6, 10, 14], [1, 5, 9, 13]])
    assert_array_equal(picture, grays(expected))
    assert_array_equal(masks, expected[None] % 3 == 0)


def test_pad_centres_on_the_mean_colour_and_leaves_long_sides_alone():
    picture, masks = augment.pad(grays([[7] * 5]), np.ones((1, 1, 5), bool), size=4)
    mean = [124, 116, 104]
    assert_array_equal(picture, [[mean] * 5, [[7, 7, 7]] * 5, [mean] * 5, [mean] * 5])
    assert_array_equal(masks, [[[False] * 5, [True] * 5, [False] * 5, [False] * 5]])


def test_photometric_takes_each_step_in_order_one_time_in_five(monkeypatch):
    order = ["gray", "posterize", "equalize", "sharpen", "relight", "solarize", "jitter"]
    runs, ranges = trace(spy(monkeypatch, *order), partial(augment.photometric, grays([[0]])), 5000)
    assert all(list(run) == sorted(set(run), key=order.index) for run in runs)
    assert_allclose(np.mean([[name in run for name in order] for run in runs], 0), 0.2, atol=0.02)
    assert runs.count(()) / len(runs) == pytest.approx(0.8**7, abs=0.02)  # They are independent.
    assert ranges == {
        "sharpen.amount": spanning(0.2, 0.5),
        "sharpen.lightness": spanning(0.5, 1),
        "relight.gain": spanning(0.8, 1.2),
        "relight.offset": spanning(-51, 51),
    }


def test_jitter_takes_all_four_steps_in_any_order(monkeypatch):
    names = ["relight", "contrast", "saturate", "shift_hue"]
    runs, ranges = trace(spy(monkeypatch, *names), partial(augment.jitter, grays([[0]])), 500)
    assert set(runs) == set(permutations(names))
    assert ranges == {
        "relight.gain": spanning(0.8, 1.2),
        "contrast.factor": spanning(0.8, 1.2),
        "saturate.factor": spanning(0.8, 1.2),
        "shift_hue.turns": spanning(-0.2, 0.2),
    }


def test_geometric_scales_within_the_range_then_rotates_and_tosses_two_coins(monkeypatch):
    calls = spy(monkeypatch, "rescale", "rotate", "blur", "flip")
    run = partial(augment.geometric, grays([[0]]), np.ones((1, 1, 1), bool), size=1)
    runs, ranges = trace(calls, partial(run, scale=(0.8, 1.25)), 1000)
    tails = [(), ("blur",), ("flip",), ("blur", "flip")]
    expected = {("rescale", "rotate", *tail): 250 for tail in tails}
    assert Counter(runs) == pytest.approx(expected, abs=40)
    assert ranges == {"rescale.factor": spanning(0.8, 1.25), "rotate.degrees": spanning(-10, 10)}


def test_the_crop_reaches_every_position(monkeypatch):
    spy(monkeypatch, "rescale", "rotate", "blur", "flip")
    picture, masks = grays(np.arange(12).reshape(3, 4)), np.ones((1, 3, 4), bool)
    rng = np.random.default_rng(0)
    crops = [augment.geometric(picture, masks, rng, 2, (1, 1))[0] for _ in range(100)]
    assert {crop[0, 0, 0] for crop in crops} == {0, 1, 2, 4, 5, 6}


@pytest.mark.parametrize("size", [64, 160], ids=["cropped", "padded"])
def test_masks_stay_on_what_they_mark(size):
    rng = np.random.default_rng(0)
    masks = (rng.random((3, 5, 7)) < 0.5).repeat(18, axis=1).repeat(18, axis=2)
    picture = np.moveaxis(masks, 0, -1) * np.uint8(255)  # Each channel shows one mask.
    for _ in range(10):
        moved, moved_masks = augment.geometric(picture, masks, rng, size, (0.8, 1.25))
        shown = np.moveaxis(moved, -1, 0) > 127  # The mean colour is darker than this.
        assert (shown & moved_masks).sum() / (shown | moved_masks).sum() > 0.92


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3), (30, 20)])
def test_any_read_only_input_gives_a_result_that_depends_only_on_the_seed(shape, count):
    source = np.random.default_rng(0)
    picture = source.integers(256, size=(*shape, 3), dtype=np.uint8)
    masks = source.random((count, *shape)) < 0.5
    picture.flags.writeable = masks.flags.writeable = False

    def run(seed):
        rng = np.random.default_rng(seed)
        recoloured = augment.photometric(picture, rng)
        return recoloured, *augment.geometric(picture, masks, rng, 8, (0.8, 1.25))

    for seed in range(20):
        first = run(seed)
        assert [x.shape for x in first] == [(*shape, 3), (8, 8, 3), (count, 8, 8)]
        assert [x.dtype for x in first] == [np.uint8, np.uint8, bool]
        assert all(map(np.array_equal, first, run(seed)))
