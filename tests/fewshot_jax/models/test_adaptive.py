"""The classifiers that are fitted to the supports, and the method around them."""

import json

import jax
import numpy as np
import pytest
import scipy.stats

from fewshot_jax.config import resolve
from fewshot_jax.models import methods
from fewshot_jax.models.adaptive import evidence, losses, patches, pixels, veto
from tests import tiny
from tests.fewshot_jax import painter


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_the_patches_classifiers_are_fishers_and_tell_new_patches_apart():
    rng = np.random.RandomState(0)
    inside = rng.rand(2, 200) < 0.2
    x = unit(rng.normal(0, 0.3, (2, 200, 6)) + np.eye(6)[inside.astype(int)]).astype("f4")
    heads = jax.jit(patches.fit)(x[:1], inside[:1].astype("f4"), np.ones(1, "f4"))

    ours, theirs = x[0, inside[0]], x[0, ~inside[0]]
    gap = ours.mean(0) - theirs.mean(0)
    total = (np.cov(ours.T, ddof=0) + np.cov(theirs.T, ddof=0)) / 2 + np.outer(gap, gap) / 4
    fisher = np.linalg.solve(total + 0.003 * np.trace(total) * np.eye(6), gap)
    np.testing.assert_allclose(heads.discriminants[0], 2 * fisher / (fisher @ gap), atol=1e-4)

    for score in np.asarray(jax.jit(patches.score)(heads, x[1])).T:
        wins = scipy.stats.mannwhitneyu(score[inside[1]], score[~inside[1]]).statistic
        assert wins / inside[1].sum() / (~inside[1]).sum() > 0.95


def test_the_pixels_classifiers_find_a_line_far_thinner_than_a_patch():
    lines = np.zeros((2, 56, 56), bool)
    lines[0, 20], lines[1, :, 37] = True, True
    # The query is so much darker that its ground has the colour of the support's line.
    grey = np.array([160, 100])[:, None, None] - 60 * lines
    pictures = grey[..., None] + np.random.RandomState(0).normal(0, 5, (2, 56, 56, 3))

    @jax.jit
    def scores(pictures):
        support, query = (pixels.describe(picture, 56) for picture in pictures)
        heads = pixels.fit(support[None], lines[:1].astype("f4"), np.ones(1, "f4"))
        return pixels.score(heads, query)

    np.testing.assert_array_equal(scores(pictures)[0] > 0, lines[1])


def test_a_look_alike_rules_out_its_own_kind_and_never_the_class():
    rng = np.random.RandomState(0)
    ground, dog, cat = unit(np.array([[1, 0, 0, 0], [0, 1, 0.6, 0], [0, 1, 0, 0.6]]))
    left = np.broadcast_to(np.arange(32) < 16, (32, 32))

    def scene(a, b):
        x = np.where(left[..., None], a, b) + rng.normal(0, 0.05, (32, 32, 4))
        return unit(x).astype("f4")

    @jax.jit
    def ceiling(support, negative, query, inside):
        shots = jax.numpy.stack([support, negative]).reshape(2, -1, 4)
        heads = patches.fit(shots[:1], inside.reshape(1, -1), np.ones(1, "f4"))
        fitted = veto.fit(heads, shots, np.array([False, True]))
        return veto.ceiling(fitted, query, np.ones((32, 32), "f4"))

    support, query, inside = scene(dog, ground), scene(dog, cat), left.astype("f4")
    allowed = np.asarray(ceiling(support, scene(ground, cat), query, inside)) > 0
    assert allowed[:, :16].all()
    assert not allowed[:, 19:].any()
    # A negative that shows the class itself contradicts the support, and the support wins.
    assert (ceiling(support, scene(ground, dog), query, inside)[:, :16] > 0).all()


def test_a_mask_that_fills_its_picture_takes_its_background_from_a_negative():
    rng = np.random.RandomState(0)
    blocks = (rng.normal(0, 0.3, (2, 1, 3, 3, 6)) + np.eye(6)[:2, None, None, None]).astype("f4")
    masks = np.array([True, False])[:, None, None] & np.ones((42, 42), bool)

    @jax.jit
    def sides(blocks):
        features = jax.vmap(evidence.encode)(blocks, np.zeros((2, 42, 42, 3)))
        heads = evidence.fit(features, masks, np.ones(2, bool)).patches
        return (features.patches.astype("f4").mean((1, 2, 3)) - heads.centre) @ heads.discriminants[
            0, 0
        ]

    np.testing.assert_allclose(sides(blocks), [1, -1], atol=1e-2)


@pytest.fixture(scope="module")
def answer():
    """Returns a function from three shots and a query to the margins of a model of noise."""
    config = resolve(tiny.config("adaptive", tiny.ADAPTIVE))
    method = methods.build(config)
    params = tiny.random_like(methods.shapes(method, config).params)

    @jax.jit
    def margins(pictures, masks, valid):
        blocks = jax.image.resize(pictures - 128.0, (4, 3, 3, 3), "linear")[:, None].repeat(5, 1)
        features = jax.vmap(evidence.encode)(blocks, pictures)
        fitted = evidence.fit(jax.tree.map(lambda x: x[:3], features), masks, valid)
        return method.margin(params, fitted, jax.tree.map(lambda x: x[3], features))

    return lambda pictures, masks, valid: np.asarray(margins(pictures, masks, np.array(valid)))


def episode(seed=0):
    batch = tiny.batch(shots=3, size=44, seed=seed)
    return batch.pictures[0, :, :42, :42], batch.masks[0, :3, :42, :42]


def test_padding_changes_nothing_and_a_negative_only_takes_away(answer):
    (pictures, masks), others = episode(), episode(1)
    pictures[3] = 255 - pictures[0][masks[0]][0]  # As unlike the object as can be.
    pictures[1], masks[1] = pictures[3], False
    alone = answer(pictures, masks, [True, False, False])
    taken = alone - answer(pictures, masks, [True, True, False])
    assert taken.min() >= 0
    assert taken.max() > 0.01
    pictures[1:3], masks[1:3] = (x[1:3] for x in others)
    np.testing.assert_array_equal(answer(pictures, masks, [True, False, False]), alone)


@pytest.mark.parametrize("marked", [0, 1, 42])
@pytest.mark.parametrize("blank", [False, True])
def test_any_picture_and_mask_give_a_finite_answer(answer, marked, blank):
    pictures, masks = episode()
    masks[:], masks[:, :marked, :marked] = False, True
    assert np.isfinite(answer(pictures * (not blank), masks, [True] * 3)).all()


@pytest.mark.parametrize(
    ("loss", "axes"), [(losses.of_patches, (4, 4, 2)), (losses.of_cells, (1, 4, 4))]
)
def test_a_loss_pulls_towards_the_truth_and_leaves_void_alone(loss, axes):
    shape = axes[:2] if loss is losses.of_patches else axes
    share, labelled = (np.random.RandomState(0).rand(2, *shape) < 0.5).astype("f4")
    gradient = np.asarray(jax.jit(jax.grad(loss))(np.zeros(axes, "f4"), share, labelled))
    wanted = (1 - 2 * share) * labelled
    assert (np.sign(gradient).reshape(*shape, -1) == wanted[..., None]).all()


@pytest.mark.slow
def test_a_run_learns_the_scenes(tmp_path):
    steps = [f"--config.{key}=120" for key in ("train.steps", "optimizer.decay_steps")]
    flags = "--config=adaptive", *tiny.ADAPTIVE, *steps, "--config.optimizer.learning_rate=0.02"
    report = painter.run(tmp_path, *flags, of="vat")
    logged = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    history = [line["loss"] for line in logged if "loss" in line]
    assert np.mean(history[-20:]) < 0.7 * np.mean(history[:20])
    assert report["miou"] > 2 * report["baselines"]["all_foreground_miou"]
