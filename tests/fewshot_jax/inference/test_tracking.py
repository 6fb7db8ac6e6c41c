"""Tracking, on a square whose colour fades too far for its first frame alone to find it."""

import functools

import numpy as np
import pytest

from fewshot_jax.errors import InputError
from fewshot_jax.inference import tracking
from fewshot_jax.inference.voting import Found
from tests.fewshot_jax.inference.fakes import BLUE, SIZE, Colours, segmenter


def scene(step, red=None):
    picture, mask = np.full((SIZE, SIZE, 3), BLUE, np.uint8), np.zeros((SIZE, SIZE), np.uint8)
    place = np.s_[8:24, 2 + 2 * step : 18 + 2 * step]
    picture[place], mask[place] = (250 - 40 * step if red is None else red, 200, 20), 1
    return picture, mask


FRAMES, MASKS = map(np.array, zip(*map(scene, range(5)), strict=True))
pooling_method = functools.partial(Colours, takes_negatives=True, pools=True)
pooling = functools.cache(lambda: segmenter(pooling_method()))


def task():
    return pooling().condition([scene(0)])


def test_recent_frames_find_what_the_labelled_one_alone_loses():
    np.testing.assert_array_equal([p.labels for p in task().track(FRAMES)], MASKS)
    assert not task().predict(FRAMES[2]).labels.any()


def test_recent_frames_add_and_remove_whole_parts_but_never_move_an_outline():
    labelled, reminded, expected = np.full((3, 1, 448, 448), -4, np.float32)
    labelled[:, 50:150, 50:150] = reminded[:, 46:154, 54:146] = expected[:, 50:150, 50:150] = 4
    labelled[:, 300:340, 50:90] = reminded[:, 300:340, 300:340] = expected[:, 300:340, 300:340] = 4
    found = tracking.anchored(Found(labelled, 1.0), Found(reminded, 1.0), 0.5)
    np.testing.assert_array_equal(found.margins, expected)


def test_a_doubtful_frame_is_no_example():
    unsure = segmenter(pooling_method(), margin=0.5).condition([scene(0)])
    assert [p.labels.any() for p in unsure.track(FRAMES[:3])] == [True, True, False]


def test_frames_are_taken_one_at_a_time():
    frames = iter(FRAMES)
    next(task().track(frames))
    assert len([*frames]) == 4


@pytest.mark.parametrize("frames", [FRAMES[0], MASKS[0], 3, None])
def test_one_picture_is_no_video(frames):
    with pytest.raises(InputError, match="For one picture"):
        task().track(frames)


def test_a_labelled_frame_overrules_the_frames_before_it():
    corrected = task().add(FRAMES[3], 0 * MASKS[3])
    assert [p.labels.any() for p in corrected.track(FRAMES)] == [True, True, True, False, False]
