"""Objects: those that touch come apart, and those that are one stay whole."""

import cv2
import numpy as np
import pytest

from benchmarks import objects as benchmark
from fewshot_jax.inference import separating
from tests.fewshot_jax.inference.fakes import GREEN, GREY, RED, SIZE, bands, segmenter


def discs(*circles, shape=(120, 160)):
    mask = np.zeros(shape, np.uint8)
    for x, y, radius in circles:
        cv2.circle(mask, (x, y), radius, 1, -1)
    return mask > 0


def separate(mask, support, probability=0.98):
    example = separating.example([support])
    return separating.separate(mask, np.float32(mask * probability), example)


def figure():
    """A head, a trunk and four limbs."""
    mask = discs((80, 16, 10)).astype(np.uint8)
    cv2.ellipse(mask, (80, 52), (14, 28), 0, 0, 360, 1, -1)
    for start, end in {35: (40, 55), 36: (120, 55), 70: (62, 114), 71: (98, 114)}.items():
        cv2.line(mask, (80, start), end, 1, 7)
    return mask > 0


@pytest.mark.parametrize("kind", ["discs", "small discs", "cells"])
def test_touching_objects_come_apart_even_if_the_supports_touch_too(kind):
    ((support, queries),) = benchmark.generated(kind, [7])
    for _, truth in queries:
        numbers = separate(truth > 0, support.numbers > 0)
        assert benchmark.tally(numbers, truth) == (truth.max(),) * 3


@pytest.mark.parametrize("scale", [1, 3, 12])
def test_overlapping_discs_are_cut_at_their_neck_at_any_size(scale):
    circles = np.array([(50, 60, 20), (82, 60, 20), (140, 20, 9)]) * scale
    mask = discs(*circles.tolist(), shape=(120 * scale, 160 * scale))
    numbers = separate(mask, discs((80, 60, 20)))
    np.testing.assert_array_equal(numbers > 0, mask)
    left, right = numbers[:, : 64 * scale], numbers[40 * scale :, 68 * scale :]
    assert (numbers.max(), len(np.unique(left)), len(np.unique(right))) == (3, 2, 2)


def test_a_figure_with_a_neck_and_limbs_stays_whole_and_a_speck_is_no_object():
    numbers = separate(figure() | discs((10, 10, 1)), figure())
    np.testing.assert_array_equal(numbers, figure())


@pytest.mark.parametrize(
    ("large", "small", "count"), [(0.95, 0.9, 2), (0.95, 0.6, 1), (0.62, 0.6, 2), (0.3, 0.3, 2)]
)
def test_a_part_is_no_object_only_if_it_is_faint_beside_the_largest(large, small, count):
    one, other = discs((40, 60, 20)), discs((120, 60, 10))
    assert separate(one | other, one, large * one + small * other).max() == count


@pytest.mark.parametrize("seed", range(12))
def test_any_mask_gives_objects_inside_it_numbered_without_gaps(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 9, 70], 2)
    mask = cv2.blur(rng.random(shape), (3, 3)) < [0.5, 0.4, 2][seed % 3]
    mask[0, 0] = True
    numbers = separate(mask, [figure(), discs((80, 60, 20))][seed % 2])
    assert not numbers[~mask].any()
    assert np.unique(numbers[numbers > 0]).tolist() == [*range(1, numbers.max() + 1)] != []


def test_a_prediction_gives_each_objects_class_mask_box_area_and_score():
    task = segmenter().condition([(bands(GREY, RED, GREEN, GREY), bands(0, 3, 7, 0))])
    prediction = task.predict(bands(RED, GREY, GREEN, GREY, RED, RED, GREY, GREY))
    found = prediction.instances()
    assert [(each.class_id, each.box, each.area) for each in found] == [
        (3, (16, 0, 24, SIZE), 256),
        (3, (0, 0, 4, SIZE), 128),
        (7, (8, 0, 12, SIZE), 128),
    ]
    np.testing.assert_array_equal(sum(o.class_id * o.mask for o in found), prediction.labels)
    assert found[2].score == pytest.approx(prediction.probabilities[0, 9, 2])
    assert task.predict(bands(GREY)).instances() == []
