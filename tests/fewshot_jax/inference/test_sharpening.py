"""The fake model takes one colour for a class, and the fake SAM takes what is like its clicks."""

import numpy as np
import pytest

from fewshot_jax.inference import sharpening
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, Colours, bands, segmenter
from tests.fewshot_jax.sam import fakes

MODEL = segmenter(Colours(pools=True), 2.0)  # SAM's logits are ±4, so it has the last word.
# The model finds what is within 50 of the class's mean colour, and SAM of the clicked one.
PALE, PALER = (220, 60, 20), (220, 100, 20)


@pytest.fixture(autouse=True)
def wand(monkeypatch):
    return fakes.install(monkeypatch)


def test_only_the_class_whose_supports_gain_is_sharpened():
    blues = (20, 60, 220), (20, 100, 220)
    task = MODEL.condition(
        [
            (bands(RED, RED, GREY, GREY), bands(1, 1, 0, 0)),
            (bands(PALE, PALER, GREY, GREY), bands(1, 1, 0, 0)),
            (bands(BLUE, GREEN, GREY, GREY), bands(2, 0, 0, 0)),
            (bands(*blues, GREY, GREY), bands(2, 0, 0, 0)),
        ]
    )
    sharp = task.sharpened()
    assert task.sharpening == {}
    assert sharp.sharpening[1] > 0 > sharp.sharpening[2]
    query = bands((220, 120, 20), (220, 160, 20), *[(20, green, 220) for green in (100, 140)])
    np.testing.assert_array_equal(task.predict(query).labels, bands(1, 0, 2, 0))
    np.testing.assert_array_equal(sharp.predict(query).labels, bands(1, 1, 2, 0))
    wide = np.tile(query, (1, 3, 1))
    np.testing.assert_array_equal(sharp.predict(wide, tiles=3).labels[:, :16], 1)
    *_, last = sharp.track([query] * 2)
    assert (last.labels[:, :16] == 1).all()
    assert sharp.add(bands(GREEN), bands(3)).sharpening.keys() == {1, 2, 3}


def test_a_lone_support_that_is_already_right_leaves_sam_out_of_the_queries(wand):
    task = MODEL.condition([(bands(RED, GREY), bands(1, 0))]).sharpened()
    task.predict(bands(GREY, RED))
    assert (task.sharpening, len(wand.encoded)) == ({1: 0}, 1)


def test_a_part_is_redrawn_no_surer_than_it_was_and_the_rest_stays(wand):
    picture, votes = bands(RED, RED, GREY, BLUE), bands(0.5, -1, -1, -2, dtype="f4")[None]
    votes[0, 0, -1] = 3  # A speck.
    expected = bands(0.5, 0.5, -1, -2, dtype="f4")[None]
    expected[0, :, 16:18], expected[0, 0, -1] = -5, 3
    np.testing.assert_array_equal(sharpening.sharpen(picture, votes), expected)
    votes[0, 9, 3] = expected[0, 9, 3] = 3  # One sure pixel does not make its part sure.
    np.testing.assert_array_equal(sharpening.sharpen(picture, votes), expected)
    sharpening.sharpen(bands(GREEN), -abs(votes))
    assert len(wand.encoded) == 1
