import dataclasses
import functools
import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fewshot_jax.config import flags, resolve
from fewshot_jax.layers import correlation, cross_entropy
from fewshot_jax.models import methods
from fewshot_jax.runtime import tensors
from tests import filled, tiny
from vat_jax import decoder, vcm
from vat_jax.matching import MatchingVAT


@pytest.fixture(scope="module")
def built():
    method, variables = filled.build(tiny.config("demo", tiny.VAT))
    return dataclasses.replace(method, model=method.model.plain()), variables


def test_correlation_is_the_positive_cosine():
    query = np.array([[3.0, 4.0], [-1.0, 0.0]], "f4").reshape(1, 1, 2, 2)
    support = np.array([[20.0, 0.0], [0.0, 0.0], [0.0, 0.5]], "f4").reshape(1, 3, 1, 2)
    volume = correlation.correlate([query, -query], [support, support])
    assert volume.shape == (1, 1, 2, 3, 1, 2)
    np.testing.assert_allclose(volume[0, 0, :, :, 0, 0], [[0.6, 0, 0.8], [0, 0, 0]], atol=1e-4)
    np.testing.assert_allclose(volume[0, 0, :, :, 0, 1], [[0, 0, 0], [1, 0, 0]], atol=1e-4)


def test_centring_removes_what_all_positions_share():
    features = np.array([[100.0, 1.0], [100.0, -1.0]], "f4").reshape(1, 2, 1, 2)
    plain, centred = (correlation.on_grid([features], 2, centre) for centre in (False, True))
    assert correlation.correlate(plain, plain).min() > 0.999
    volume = correlation.correlate(centred, centred)
    np.testing.assert_allclose(volume[0, :, 0, :, 0, 0], np.eye(2), atol=1e-4)


def test_the_papers_convolution_pools_and_then_applies_all_81_taps():
    x = np.random.RandomState(0).normal(size=(1, 6, 4, 3, 5, 2)).astype("f4")
    conv = vcm.FullConv4d(vcm.Stage(3, query_stride=2, support_stride=1, groups=1))
    pool = functools.partial(correlation.max_pool, x)
    variables = tiny.random_like(jax.eval_shape(lambda: conv.init(jax.random.key(0), pool)))
    padded = np.pad(x[0].reshape(3, 2, 2, 2, 3, 5, 2).max((1, 3)), [(1, 1)] * 4 + [(0, 0)])
    expected = variables["params"]["bias"] + sum(
        padded[i : i + 3, j : j + 2, k : k + 3, m : m + 5]
        @ variables["params"]["kernel"][i, j, k, m]
        for i, j, k, m in itertools.product(range(3), repeat=4)
    )
    found = jax.jit(lambda variables: conv.apply(variables, pool))(variables)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_no_mask_is_a_full_mask_and_positions_join_before_the_residual(built):
    model = built[0].model
    model = MatchingVAT((model.levels[0]._replace(depth=0),), model.decoder, heads=1)
    block = jax.ShapeDtypeStruct((1, 4, 4, 3), "f4")
    query, support = tiny.random_like([{"conv2": (block,), "conv3": (block,)}] * 2)
    variables = {"params": jax.eval_shape(model.init, jax.random.key(0), query, support)["params"]}
    variables = tiny.random_like(variables)
    apply = jax.jit(lambda mask: model.apply(variables, query, support, mask, mutable=True))
    logits, state = apply(None)
    np.testing.assert_allclose(logits, apply(np.ones((1, 4, 4), bool))[0], atol=1e-6)

    # With no blocks the VTM is the identity, so the residual doubles its input.
    added = state["intermediates"]["aggregated"][0] / 2 - state["intermediates"]["embedded"][0]
    tables = variables["params"]["positions0"]
    halves = np.broadcast_arrays(tables["query"][:, :, None, None], tables["support"])
    np.testing.assert_allclose(added[0], np.concatenate(halves, -1), atol=1e-6)


@pytest.mark.parametrize(("relu_first", "expected"), [(False, [0, 1, 3]), (True, [0, 1.5, 3])])
def test_the_appearance_is_rectified_before_or_after_it_is_resized(relu_first, expected):
    module = decoder.Decoder((decoder.DecoderStage("f", 3, 1, 0),), 0, 1, relu_first=relu_first)
    inputs = np.zeros((1, 3, 3, 1), "f4"), {"f": (np.float32([-1, 3]).reshape(1, 1, 2, 1),)}, None
    params = tiny.random_like(jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"], 0)
    params["appearance0"]["kernel"] += 1
    _, state = jax.jit(lambda p: module.apply({"params": p}, *inputs, mutable=True))(params)
    np.testing.assert_allclose(state["intermediates"]["stages"][0][0, 0, :, 1], expected)


def test_dropout_takes_whole_channels_by_each_episodes_own_key():
    keys = tiny.keys(3)
    dropped = np.asarray(decoder.drop_channels(np.ones((3, 2, 2, 400)), 0.25, keys, 0))
    assert (dropped == dropped[:, :1, :1]).all()
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert (dropped[0] != dropped[1]).any()
    alone = decoder.drop_channels(np.ones((1, 2, 2, 400)), 0.25, keys[2:], 0)
    np.testing.assert_array_equal(alone[0], dropped[2])


def test_each_vote_is_the_training_forward_pass_without_dropout(built):
    method, variables = built
    batch = tiny.batch(episodes=2, shots=3, queries=2)
    logits = jax.jit(tiny.predict, static_argnums=0)(method, variables, batch)
    assert logits.shape == (2, 2, 3, 8, 8, 2)

    loss = jax.jit(method.loss)
    for query, shot in [(0, 2), (1, 0)]:
        pair = jax.tree.map(lambda x, chosen=(shot, 3 + query): x[:, chosen], batch)
        pair = dataclasses.replace(pair, shots=1)
        expected = float(cross_entropy(logits[:, query, shot], pair.masks[:, 1]).mean())
        assert float(loss(*variables, pair, None)[0]) == pytest.approx(expected, rel=1e-6)
        assert float(loss(*variables, pair, tiny.keys(2))[0]) != pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("switch", "tensor", "shape"),
    [
        ("--config.model.conv4d=full", "vcm0/conv0/kernel", (3, 3, 3, 3, 3, 64)),
        ("--config.model.decoder.appearance=(64,32,16)", "decoder/reduce0/kernel", (1, 1, 192, 96)),
        ("--config.model.decoder.appearance=(0,0,16)", "decoder/reduce1/kernel", (1, 1, 96, 48)),
    ],
)
def test_switches_reach_the_full_size_model(switch, tensor, shape):
    config = resolve(tiny.config("pascal", [switch, "--config.backbone.name=resnet50"]))
    assert (
        tensors.flatten(methods.shapes(methods.build(config), config).params)[tensor].shape == shape
    )


def test_the_pascal_config_has_the_released_settings():
    config = resolve(flags.load_config("pascal"))
    assert (config.backbone.name, config.image_size) == ("resnet101", 473)
    assert (config.train.batch_size, config.train.epochs, config.train.sampler) == (
        16,
        300,
        "lines",
    )
    expected = {"learning_rate": 5e-4, "weight_decay": 0, "decay_steps": 0}
    assert config.to_dict()["optimizer"] == expected
    assert (config.data.photometric, config.data.geometric) == (True, False)


def test_the_loss_weighs_the_foreground_and_leaves_void_out(built):
    method, variables = built
    batch = filled.with_features(method, variables, tiny.batch())

    @jax.jit
    def compiled(truth, void, weight):
        masks, void = (jnp.asarray(batch.masks).at[:, 1].set(x) for x in (truth, void))
        weighted = dataclasses.replace(method, foreground_weight=weight)
        return weighted.loss(*variables, batch.replace(masks=masks, void=void), None)[0]

    def loss(*inputs):
        return float(compiled(*inputs))

    everything, nothing, left = np.ones(32, bool), np.zeros(32, bool), np.arange(32) < 12
    for truth, ratio in [(everything, 4), (nothing, 1)]:
        assert loss(truth, nothing, 4) == pytest.approx(ratio * loss(truth, nothing, 1), rel=1e-5)
    assert loss(left, left, 1) == loss(nothing, left, 1) > loss(nothing, everything, 1) == 0
    both = loss(nothing, left, 1) + loss(nothing, ~left, 1)
    assert both == pytest.approx(loss(nothing, nothing, 1), rel=1e-5)


def test_bfloat16_keeps_float32_parameters_and_nearly_the_same_gradients(built):
    method, variables = built
    half = methods.build(resolve(tiny.config("demo", tiny.VAT, dtype="bfloat16")))
    inputs = (*variables, tiny.batch(4), tiny.keys(4))
    full, rounded = (jax.jit(jax.grad(m.loss, has_aux=True))(*inputs)[0] for m in (method, half))
    assert {g.dtype for g in jax.tree.leaves(rounded)} == {np.dtype("float32")}
    assert 1e-4 < tiny.distance(rounded, full) < 0.1


@pytest.mark.slow
def test_models_import_without_the_data_stack():
    code = (
        "import sys, vat_jax.method, taft_jax.method, fewshot_jax.models.model_folder;"
        "print(*{'grain', 'tensorflow_datasets', 'cv2'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
