"""Every figure here is worked out in its comment."""

import types

import numpy as np
import pytest

from fewshot_jax.config import resolve
from fewshot_jax.matching import examples, pck
from fewshot_jax.matching.pairs import Pair
from fewshot_jax.matching.task import Matching
from fewshot_jax.matching.views import View
from tests import tiny

# A source of 200 × 50 is squashed to 100², so x halves and y doubles: its points go to (50, 50),
# (70, 50), (50, 60) and (60, 90), and its box to 50 × 70.
SOURCE = np.array([[100.0, 25], [140, 25], [100, 30], [120, 45]])
BOX = np.array([[60.0, 12], [160, 47]])
# The flow is 25 pixels to the right. It leaves these off by (0, 0), (3, 4), (0, 7) and (10, 0).
TARGET = np.array([[25.0, 50], [48, 54], [25, 67], [45, 90]])
FLOW = np.broadcast_to(np.float32([1, 0]), (4, 4, 2))


def row(length, size="input", alphas=(0.1,)):
    pair = Pair("1", "cat", "a", "b", None, ())
    both = [
        View(np.zeros((50, 200, 3), np.uint8), SOURCE, BOX),
        View(np.zeros((100, 100, 3), np.uint8), TARGET, np.array([[0.0, 0], [100, 100]])),
    ]
    pairs = [pair, pair._replace(class_name="bus")]
    records = types.SimpleNamespace(pairs=pairs, read=lambda _: both)
    records.content = records.picture_digests = lambda pair: [pair.source, pair.target]
    example = examples.PairExamples(records, int, 1, 100)[0]
    assert example.keypoints.valid.sum(1).tolist() == [4, 4]
    assert example.keypoints.valid.shape[1] > 4  # Its padding must not be scored.
    scoring = {"eval__alphas": alphas, "eval__length": length, "eval__size": size}
    task = Matching(resolve(tiny.config("spair", [], **scoring)), records)
    return task.rows([FLOW[None, None]], example)[0]


@pytest.mark.parametrize(
    ("length", "size", "correct"),
    [
        ("image", "input", 4),  # Within 10, and 10 itself counts.
        ("box", "input", 3),  # Within 7.
        ("keypoints", "input", 1),  # They span 20 × 40: within 4.
        ("padded_keypoints", "input", 3),  # From (−1, −1) they span 71 × 91: within 9.1.
        # In the source's own pixels the errors are 0, 6.3, 3.5 and 20.
        ("box", "original", 3),  # 100 × 35: within 10.
        ("keypoints", "original", 2),  # 40 × 20: within 4.
        ("image", "original", 4),  # Within 20.
    ],
)
def test_each_length(length, size, correct):
    scored = row(length, size)
    assert (scored["class"], scored["points"], scored["correct"]) == (1, 4, [correct])


def test_several_alphas_and_the_identity():
    scored = row("image", alphas=(0.05, 0.01, 0.25))
    assert scored["correct"] == [2, 1, 4]
    assert scored["identity"] == [0, 0, 3]  # Unmoved, they are 25, 22.4, 26.0 and 15 away.


def test_per_pair_per_point_and_per_class():
    rows = [
        {"class": 0, "points": 2, "correct": [2, 1], "identity": [1, 0]},
        {"class": 0, "points": 8, "correct": [2, 0], "identity": [0, 0]},
        {"class": 1, "points": 10, "correct": [1, 1], "identity": [1, 0]},
    ]
    summary = pck.summarise(rows, {0: "cat", 1: "dog", 2: "cow"}, (0.1, 0.05))
    assert next(iter(summary)) == "pck"  # It ranks checkpoints.
    assert summary["pck"] == pytest.approx((100 + 25 + 10) / 3)
    assert summary["pck_per_point"] == pytest.approx(100 * 5 / 20)
    assert summary["per_class"] == {"cat": 62.5, "dog": 10, "cow": None}
    assert summary["baselines"]["identity_pck"] == pytest.approx((50 + 0 + 10) / 3)
    assert summary["by_alpha"]["0.05"]["pck"] == pytest.approx((50 + 0 + 10) / 3)
    assert summary["by_alpha"]["0.05"]["pck_per_point"] == pytest.approx(100 * 2 / 20)


def test_the_interval_is_that_of_a_mean_over_pictures():
    # Half of 400 pairs score 100 and half 0: 50 ± 1.96 × 50 / 20, however often they recur.
    rows = [
        {"class": 0, "source": f"s{i}", "target": f"t{i}", "points": 1, "correct": [i % 2]}
        for i in range(400)
    ]
    assert pck.interval(rows * 3) == pytest.approx((45.1, 54.9), abs=0.05)
    assert pck.interval(rows[:9] * 100) is None
