"""What the lite config adds to VAT."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.layers import cross_entropy
from fewshot_jax.models import methods
from tests import filled, tiny
from vat_jax import lite
from vat_jax.lite import edges, priors


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_coverage_is_each_cells_share_of_the_mask():
    mask = np.zeros((6, 3), bool)
    mask[0, 1] = mask[3:, 2] = True  # The middle column lies half in each cell.
    np.testing.assert_allclose(
        priors.coverage(mask, (2, 2)), [[1 / 9, 1 / 9], [0, 2 / 3]], atol=1e-6
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(st.integers(5, 40), st.integers(1, 12), st.integers(0, 2**31 - 1))
def test_coverage_loses_no_pixel(side, grid, seed):
    mask = np.random.RandomState(seed).rand(side, side) < 0.1
    coverage = jax.jit(priors.coverage, static_argnums=1)(mask, (grid, grid))
    assert np.mean(np.asarray(coverage)) == pytest.approx(mask.mean(), abs=1e-6)


def test_foreground_and_background_get_channels_of_their_own():
    mask = np.array([[[True, True, True, False], [True, True, False, False]]])
    sides = lite.by_side(np.full((1, 1, 1, 1, 2, 1), 0.8, "f4"), mask)
    np.testing.assert_allclose(sides[0, 0, 0, 0], [[0.8, 0], [0.2, 0.6]], atol=1e-6)


def test_the_classifiers_are_two_prototypes_and_a_balanced_ridge_regression():
    rng = np.random.RandomState(0)
    features = rng.normal(size=(4, 4, 4, 6)).astype("f4")
    masks = rng.rand(4, 4, 4) < 0.3
    masks[2] = False  # A negative example. The last shot is padding.
    found = jax.jit(priors.fit)(features[None], masks[None], np.array([[1, 1, 1, 0]], bool))[0]

    x, y = unit(np.float64(features[:3])).reshape(3, 16, 6), masks[:3].reshape(3, 16)
    counts = y.sum(1, keepdims=True)
    weights = np.where(y, 1 / counts.clip(1) / 2, 1 / (16 - counts) / 3).ravel()
    x, y, root = x.reshape(48, 6), y.ravel(), np.sqrt(weights / 2)
    ridge = np.linalg.lstsq(
        np.concatenate([root[:, None] * x, 0.1 * np.eye(6)]), np.pad(root * y, (0, 6))
    )[0]
    expected = [unit(weights[y] @ x[y]), unit(weights[~y] @ x[~y]), ridge]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_self_similarity_attends_to_like_positions():
    features = np.array([[3.0, 0.0], [0.0, 2.0], [1.0, 0.0]], "f4").reshape(1, 3, 1, 2)
    (attention,) = priors.self_similarity([features], [np.log(8)])
    np.testing.assert_allclose(attention[0, :2], [np.r_[8, 1, 8] / 17, [0.1, 0.8, 0.1]], atol=1e-4)


def test_refining_moves_a_blurred_outline_onto_the_pictures_edge():
    columns = np.arange(32.0) + np.zeros((1, 32, 1))
    truth = columns >= 14
    picture = np.where(truth[..., None], [200, 40, 40], [30, 90, 200])
    logits = np.stack([0 * columns, (columns - 15.5) / 2], axis=-1)
    assert (edges.refine(logits, picture, 0).argmax(-1) == (columns >= 16)).all()
    assert (edges.refine(logits, picture, 4).argmax(-1) == truth).all()


@pytest.fixture(scope="module")
def built():
    return filled.build(tiny.config("lite", [*tiny.LITE, "--config.model.edges.steps=0"]))


@pytest.fixture(scope="module")
def votes(built):
    """Of three episodes alike but for a second support: a negative one, padding, and a copy."""
    method, variables = built
    batch = jax.tree.map(lambda x: x.repeat(3, 0), tiny.batch(shots=2, size=56))
    batch.masks[0, 1] = batch.valid[1, 1] = False
    batch.pictures[2, 1], batch.masks[2, 1] = batch.pictures[2, 0], batch.masks[2, 0]
    logits = jax.jit(tiny.predict, static_argnums=0)(method, variables, batch)
    assert logits.shape == (3, 1, 2, 14, 14, 2)
    return jax.tree.map(lambda x: x[:1, ::2], batch).replace(shots=1), np.asarray(logits[:, 0])


def test_a_padded_prediction_is_the_training_forward_pass_on_its_one_support(built, votes):
    (method, variables), (pair, (_, padded, _)) = built, votes
    plain = dataclasses.replace(method, foreground_weight=1.0)
    void = np.broadcast_to(np.arange(56) < 20, pair.masks.shape)
    loss, _ = jax.jit(plain.loss)(*variables, pair.replace(void=void), None)
    losses = jax.jit(cross_entropy)(padded[0], pair.masks[0, 1])
    np.testing.assert_allclose(loss, np.where(void[0, 1], 0, losses).mean(), 1e-5)


def test_a_negative_example_changes_the_others_votes_and_padding_does_not(built, votes):
    negative, padded, doubled = votes[1]
    assert built[0].takes_negatives
    assert not negative[1].any()
    assert (
        tiny.distance(padded[0], doubled[0]) < 1e-5 < 1e-4 < tiny.distance(negative[0], padded[0])
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_empty_full_and_one_pixel_supports_give_finite_gradients(built, dtype):
    method = methods.build(resolve(tiny.config("lite", tiny.LITE, dtype=dtype)))
    batch = tiny.batch(episodes=3, size=56)
    batch.masks[:, 0] = np.array([False, True, False])[:, None, None]
    batch.masks[2, 0, 5, 5] = True
    gradients, _ = jax.jit(jax.grad(method.loss, has_aux=True))(*built[1], batch, tiny.keys(3))
    assert 0 < sum(np.abs(g).sum() for g in jax.tree.leaves(gradients)) < np.inf


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("features=conv4", "Choose from early, late, middle, mixed, top"),
        ("features=late", "late has 1 blocks, so model.priors.sharpness needs 1"),
        ("width=6", "must be a multiple of 4"),
    ],
)
def test_priors_that_do_not_fit_the_backbone_are_refused(flag, message):
    config = resolve(tiny.config("lite", [*tiny.LITE, f"--config.model.priors.{flag}"]))
    with pytest.raises(InputError, match=message):
        methods.build(config)
