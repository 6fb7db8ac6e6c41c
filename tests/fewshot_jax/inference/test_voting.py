import numpy as np
import pytest
from scipy.special import expit

from fewshot_jax.inference import voting
from fewshot_jax.layers import interpolation_matrix


def whole(margins, height, width):
    return np.concatenate([*voting.strips([np.float32(m) for m in margins], height, width)])


@pytest.mark.parametrize("seed", range(25))
def test_classes_compete_by_the_odds_of_their_mean_probabilities(seed, monkeypatch):
    monkeypatch.setattr(voting, "_STRIP", 500)
    rng = np.random.default_rng(seed)
    rows, columns, height, width = rng.choice([1, 2, 7, 16, 45], 4)
    margins = [rng.normal(0, 3, (rng.integers(1, 4), rows, columns)) for _ in range(1 + seed % 3)]
    down, across = interpolation_matrix(rows, height), interpolation_matrix(columns, width)
    own = np.stack([expit(down @ votes @ across.T).mean(0) for votes in margins], -1)
    odds = np.dstack([np.ones((height, width)), own / (1 - own)])

    found = whole(margins, height, width)
    np.testing.assert_allclose(found, odds / odds.sum(-1, keepdims=True), atol=5e-5)
    if len(margins) == 1:
        np.testing.assert_allclose(found, np.dstack([1 - own, own]), atol=5e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ([[30, 30], [40, 40]], [0, 0, 1]),  # Both round to a probability of 1.
        ([[1e4], [-1e4]], [0, 1, 0]),
        ([[1e4, -1e4]], [0.5, 0.5]),
        ([[-1e4, -1e4]], [1, 0]),
    ],
)
def test_sure_votes_neither_overflow_nor_tie(votes, expected):
    found = whole([np.reshape(v, (-1, 1, 1)) for v in votes], 1, 1)
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-4)


def test_presence_is_the_mean_of_the_highest_hundredth():
    values = np.random.default_rng(0).permutation(np.arange(400) / 400).reshape(20, 20)
    assert voting.presence(values) == pytest.approx(397.5 / 400)
    assert voting.presence(values, share=0.25) == pytest.approx(399 / 400)
    assert voting.presence(np.array([[0.1, 0.7]])) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([[0.9, 0.9, 0.1]], 0),
        ([[0.9, 0.6, 0.4, 0.3, 0.2]], 0.75),
        ([[0.9, 0.5], [0.0, 0.0, 0.1]], 0.5),  # A class that is absent is no cause for doubt.
        ([[0.1, 0.0]], 1),
        ([[0.01, 0.0], [0.005]], 0.2),  # Plainly empty.
    ],
)
def test_uncertainty_is_the_doubtful_share_of_what_may_be_an_object(classes, expected):
    assert voting.uncertainty(np.array([row]) for row in classes) == pytest.approx(expected)
