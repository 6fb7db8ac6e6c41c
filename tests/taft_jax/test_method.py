import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fewshot_jax import command
from fewshot_jax.config import resolve
from fewshot_jax.models import methods
from fewshot_jax.runtime import devices
from fewshot_jax.training.layout import training_layout
from taft_jax.deeplab import Decoder
from taft_jax.transform import TAFT
from tests import filled, tiny

GROUPS = ("encoder", "taft", "decoder")


@pytest.fixture(scope="module")
def built():
    return filled.build(tiny.config("taft_demo", tiny.TAFT))


@pytest.fixture(scope="module")
def gradient(built):
    """Returns the gradient of a weighted sum of (L_R, L_S), with the loss's other outputs."""
    method, variables = built

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def compiled(params, batch, weights, foreground):
        weighted = dataclasses.replace(method, foreground_weight=foreground)
        loss, (state, logs) = weighted.loss(params, variables.state, batch, tiny.keys())
        total = weights[0] * logs["auxiliary_loss"] + weights[1] * logs["segmentation_loss"]
        return total, (state, logs | {"loss": loss})

    def gradient(batch, weights=(1.0, 1.0), foreground=1.0, params=variables.params):
        void = np.zeros_like(batch.masks) if batch.void is None else batch.void  # One program.
        return compiled(params, batch.replace(void=void), weights, foreground)

    return gradient


def batch(**changes):
    return dataclasses.replace(tiny.batch(queries=4, size=64), **changes)


def norm(tree):
    return np.linalg.norm(np.concatenate([np.asarray(x).ravel() for x in jax.tree.leaves(tree)]))


def reached(gradients):
    return {group for group in GROUPS if norm(gradients[group]) > 0}


def test_each_loss_reaches_the_parameters_that_algorithm_1_says(gradient):
    assert reached(gradient(batch(), (1.0, 0.0))[0]) == {"encoder", "taft"}
    assert reached(gradient(batch(), (0.0, 1.0))[0]) == {"encoder", "decoder"}


def test_the_follow_ups_summed_loss_also_reaches_the_references(built):
    _, variables = built
    method = methods.build(resolve(tiny.config("taft_demo", tiny.TAFT, model__updates="summed")))

    def segmentation_loss(references):
        params = variables.params | {"taft": references}
        return method.loss(params, variables.state, batch(), None)[1][1]["segmentation_loss"]

    assert norm(jax.jit(jax.grad(segmentation_loss))(variables.params["taft"])) > 0


def test_the_foreground_weight_weighs_the_labelled_pixels(built, gradient):
    params = jax.tree.map(np.array, built[1].params)
    head = params["decoder"]["head"]
    head["kernel"][:], head["bias"][:] = 0, np.log([0.75, 0.25])
    columns = np.broadcast_to(np.arange(64), (1, 5, 64, 64))
    for labelled, background in [(64, 1), (48, 0.5)]:
        episode = batch(masks=columns < 32, void=columns >= labelled)
        _, (_, logs) = gradient(episode, foreground=4.0, params=params)
        expected = -(4 * np.log(0.25) + background * np.log(0.75)) / (4 + background)
        assert float(logs["segmentation_loss"]) == pytest.approx(expected, rel=1e-5)
        both = expected + float(logs["auxiliary_loss"])
        assert float(logs["loss"]) == pytest.approx(both, rel=1e-5)


def test_what_lies_under_a_querys_void_changes_neither_loss(gradient):
    masks, void = batch().masks, np.zeros((1, 5, 64, 64), bool)
    void[:, 1:, :, :27] = True  # Whole cells of the encoder's grid, and parts of others.
    gradients, (_, logs) = gradient(batch(void=void))
    other, (_, other_logs) = gradient(batch(void=void, masks=masks ^ void))
    assert tiny.distance((other, other_logs), (gradients, logs)) == 0

    gradients, (_, logs) = gradient(batch(void=np.ones_like(void)))
    assert norm((gradients, logs)) == 0


def test_padding_changes_no_loss_statistic_or_gradient(gradient):
    noise = tiny.batch(queries=2, size=64, seed=9)
    noise = dataclasses.replace(noise, valid=~noise.valid)
    errors = []
    for seed in range(5):
        plain = tiny.batch(queries=4, size=64, seed=seed)
        padded = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), plain, noise)
        (expected, (state, logs)), (ours, (our_state, our_logs)) = gradient(plain), gradient(padded)
        assert tiny.distance(our_logs, logs) < 1e-5
        assert tiny.distance(our_state, state) < 1e-5
        errors.append(tiny.distance(ours, expected))
    # Now and then rounding carries a ReLU's input across zero, where the gradient jumps.
    assert np.median(errors) < 1e-3


def test_inference_one_picture_at_a_time_equals_all_at_once(built):
    method, variables = built

    def logits(one_at_a_time):
        chosen = dataclasses.replace(method, one_at_a_time=one_at_a_time)
        episodes = tiny.batch(episodes=2, shots=2, queries=3, size=64)
        return jax.jit(functools.partial(tiny.predict, chosen))(variables, episodes)

    assert tiny.distance(logits(True), logits(False)) < 1e-4


def test_a_frozen_encoder_stays_as_it_is_and_its_features_may_be_cached():
    config = tiny.config("taft_pascal_small", tiny.TAFT, train__batch_size=4)
    method, variables = filled.build(config)
    training_layout(method, config.train, devices.make_mesh())
    assert {*variables.params} == {"taft", "decoder"}

    @jax.jit
    def both(variables, episode):
        features = method.encode(variables, episode.pictures)
        cached = episode.replace(features=features, pictures=0 * episode.pictures)
        return [method.loss(*variables, each, None) for each in (episode, cached)]

    (loss, (state, _)), (cached, _) = both(variables, batch())
    assert float(cached) == pytest.approx(float(loss), rel=1e-6)
    assert tiny.distance(state["backbone"], variables.state["backbone"]) == 0
    assert tiny.distance(state["decoder"], variables.state["decoder"]) > 0


@pytest.mark.parametrize("transform", [True, False])
def test_the_supports_reach_the_decoder_only_through_the_transform(built, transform):
    method = methods.build(resolve(tiny.config("taft_demo", tiny.TAFT, model__transform=transform)))
    features = filled.with_features(method, built[1], batch()).features
    predict = jax.jit(functools.partial(method.predict, built[1]))
    one, other = (predict(x, features) for x in tiny.random_like([np.ones((1, 2, 512))] * 2))
    assert np.array_equal(one, other) != transform


def awkward_support(name):
    episode = batch()
    pictures, masks = episode.pictures.copy(), episode.masks.copy()
    masks[0, 0] = name == "full"
    if name == "ten pixels":
        masks[0, 0, 20:22, 20:25] = True
    elif name == "nearly equal":  # Every cell is half foreground, but for one pixel.
        masks[0, 0, ::2] = True
        masks[0, 0, 1, 1] = True
    return batch(pictures=pictures, masks=masks)


@pytest.mark.parametrize("support", ["empty", "full", "ten pixels", "nearly equal"])
def test_awkward_supports_give_gradients_of_the_ordinary_size(gradient, support):
    gradients, (state, logs) = gradient(awkward_support(support))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((state, logs)))
    assert norm(gradients) < 10 * norm(gradient(batch())[0])


def test_the_low_rank_path_equals_the_explicit_one_at_2048_channels():
    taft, decoder = (
        TAFT(2048, stride=2, shield_references=False),
        Decoder(width=8, low_level_width=4),
    )
    rng = np.random.RandomState(0)
    labels = np.sort(rng.randint(0, 2, (1, 1, 24, 24)), axis=-1)
    high = np.float32(rng.normal(size=(1, 4, 12, 12, 2048)) + rng.normal(size=(1, 4, 1, 1, 2048)))
    low, valid = np.float32(rng.normal(size=(3, 24, 24, 4))), np.ones(3, bool)
    shapes = jax.eval_shape(decoder.init, jax.random.key(0), high[0, 1:], low)
    variables = tiny.random_like(shapes)
    references = np.float32(rng.normal(size=(2, 2048)))

    def logits(params, references, high, explicit):
        module = taft.bind({"params": {"references": references}})
        inverse = module.condition(high[:, :1], labels)
        z, basis = module(inverse, high[:, 1:])
        if explicit:
            p = basis @ inverse[0]
            assert p.shape == (2048, 2048)
            z, basis = high[:, 1:] @ p.T, None
        out, _ = decoder.apply(
            variables | {"params": params}, z[0], low, valid, basis, mutable=True
        )
        return jnp.sin(out).mean(), out

    both = jax.jit(jax.grad(logits, (0, 1, 2), has_aux=True), static_argnums=3)
    with jax.default_matmul_precision("highest"):
        (ours, our_logits), (full, full_logits) = (
            both(variables["params"], references, high, explicit) for explicit in (False, True)
        )
    assert tiny.distance(our_logits, full_logits) < 1e-5
    assert max(map(tiny.distance, ours, full)) < 1e-4


def test_the_papers_model_has_40_million_parameters_and_never_forms_p():
    config = resolve(tiny.config("taft_pascal", []))
    method = methods.build(config)
    variables = methods.shapes(method, config)
    assert sum(x.size for x in jax.tree.leaves(variables.params)) == pytest.approx(40.35e6, abs=1e4)
    program = str(jax.make_jaxpr(method.loss)(*variables, tiny.batch(queries=2, size=512), None))
    assert "f32[3,32,32,2048]" in program  # Output stride 16.
    assert "f32[3,3,2,256]" in program
    assert "2048,2048]" not in program


@pytest.mark.parametrize(("shots", "queries"), [(1, 12), (5, 10)])
def test_the_papers_episodes(shots, queries):
    config = resolve(tiny.config("taft_pascal", [f"--config.shots={shots}"]))
    assert (config.train.shots, config.train.queries, config.train.steps) == (
        shots,
        queries,
        30_000,
    )
    assert (config.eval.shots, config.eval.queries, config.eval.scales) == (shots, 5, (0.7, 1, 1.3))


def test_rates_decay_after_20000_steps_and_the_encoders_is_a_tenth():
    optimizer = methods.build(resolve(tiny.config("taft_pascal", []))).optimizer(30_000)
    zeros, ones = ({group: jnp.full((), x) for group in GROUPS} for x in (0.0, 1.0))

    def step(state, _):
        updates, state = optimizer.update(ones, state, zeros)
        return state, -jnp.array([updates[group] for group in GROUPS])

    _, rates = jax.lax.scan(step, optimizer.init(zeros), length=20_001)
    np.testing.assert_allclose(rates[-2:], [[1e-5, 1e-4, 1e-4], [1e-6, 1e-5, 1e-5]], rtol=1e-3)


def test_each_group_is_clipped_alone():
    config = tiny.config(
        "taft_pascal", ["--config.optimizer.name=sgd"], optimizer__learning_rate=1.0
    )
    optimizer = methods.build(resolve(config)).optimizer(1)
    zeros = dict.fromkeys(GROUPS, jnp.zeros(()))
    gradients = {"encoder": jnp.float32(1e6), "taft": jnp.float32(2), "decoder": jnp.float32(3)}
    updates, _ = optimizer.update(gradients, optimizer.init(zeros), zeros)
    clipped = 0.1 * config.optimizer.clip_norm
    np.testing.assert_allclose([updates[group] for group in GROUPS], [-clipped, -2, -3], rtol=1e-6)


@pytest.mark.slow
def test_taft_in_bfloat16_resumes_exactly_and_is_scored_under_vats_protocol(tmp_path):
    def run(name, *flags):
        protocol = ["--config.eval.protocol=vat", "--config.dtype=bfloat16", "--config.shots=2"]
        workdir = f"--workdir={tmp_path / name}"
        command.main("taft", ["--config=taft_demo", *tiny.TAFT, *protocol, workdir, *flags])
        return (tmp_path / name / "model/weights.safetensors").read_bytes()

    assert run("resumed", "--config.train.steps=2") != run("resumed") == run("whole")
    protocol = json.loads((tmp_path / "whole/report.json").read_text())["protocol"]
    assert (protocol["episode_source"], protocol["queries"], protocol["ignore_void"]) == (
        "released",
        1,
        True,
    )
