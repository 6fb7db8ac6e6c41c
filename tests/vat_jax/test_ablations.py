"""What defines each of the paper's alternatives, and that each one trains."""

import dataclasses
import functools
import itertools
import json

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf, softmax

from fewshot_jax import command
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods
from fewshot_jax.runtime import tensors
from tests import filled, tiny
from vat_jax import ablations, vcm
from vat_jax import method as vat
from vat_jax.ablations.convolutions import VEM
from vat_jax.aggregator import Aggregator
from vat_jax.decoder import DecoderStage
from vat_jax.kernels import KERNELS
from vat_jax.method import DECODERS
from vat_jax.swin import Swin

AGGREGATORS = {"swin": Swin, **ablations.AGGREGATORS}
SWITCHES = [
    "embedding=vem",
    "decoder.kind=convolutional",
    "guidance=false",
    "residual=false",
    "decoder.appearance=0",
]
SMALL = [  # For the demo config: its two levels and one decoder stage, with less in each.
    "--config.image_size=32",
    "--config.model.grids=2,4",
    "--config.model.vcm=(((8, 1, 1, 2),), ((8, 1, 2, 2),))",
    "--config.model.depths=0,1",
    "--config.model.decoder.grids=4",
    "--config.model.decoder.depth=0",
]


def small(*settings):
    return resolve(tiny.config("demo", [*SMALL, *(f"--config.model.{s}" for s in settings)]))


def run(module, *inputs):
    """Returns random parameters, in float64, and what the module makes of the inputs with them."""
    params = tiny.random_like(jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"])
    return jax.tree.map(np.float64, params), jax.jit(module.apply)({"params": params}, *inputs)


def volume(*shape):
    return np.random.RandomState(1).normal(size=(2, *shape)).astype("f4")


def linear(p, x):
    return x @ p["kernel"] + p["bias"]


def norm(p, x, axes=-1):
    x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    return x * p["scale"] + p["bias"]


def mlp(p, name, x):
    y = linear(p[f"{name}1"], x)
    return linear(p[f"{name}2"], y * (1 + erf(y / np.sqrt(2))) / 2)


def assert_blocks(name, mix, blocks=("block0", "block1")):
    """Holds an aggregator of two heads to pre-norm blocks that `mix` one episode's tokens."""
    x = volume(2, 3, 2, 2, 8)
    params, ours = run(AGGREGATORS[name](depth=2, heads=2, window=2), x)
    if name != "mixer":
        tables = params.pop("positions")
        halves = np.broadcast_arrays(tables["query"][:, :, None, None], tables["support"])
        x = x + np.concatenate(halves, -1)
    assert {*params} == {*blocks}
    for tokens, result in zip(np.float64(x).reshape(2, -1, 8), ours, strict=True):
        for p in (params[block] for block in blocks):
            tokens = tokens + mix(p, norm(p["norm1"], tokens))
            tokens = tokens + mlp(p, "fc", norm(p["norm2"], tokens))
        np.testing.assert_allclose(result.reshape(-1, 8), tokens, atol=2e-5)


def over_all_pairs(similarity):
    def mix(p, x):
        q, k, v = linear(p["qkv"], x).reshape(len(x), 3, 2, -1).transpose(1, 2, 0, 3)
        weights = np.array([[[similarity(i, j) for j in k[h]] for i in q[h]] for h in range(2)])
        return linear(p["proj"], np.hstack(weights / weights.sum(-1, keepdims=True) @ v))

    return mix


def test_the_transformer_attends_over_the_whole_volume():
    assert_blocks("transformer", over_all_pairs(lambda q, k: np.exp(q @ k / np.sqrt(len(q)))))


def test_linear_attention_equals_its_quadratic_form():
    def phi(x):
        return np.where(x > 0, x + 1, np.exp(x))

    assert_blocks("linear", over_all_pairs(lambda q, k: phi(q) @ phi(k)))


def test_fastformer_mixes_through_a_global_query_and_key_in_one_shared_block():
    def mix(p, x):
        queries, keys = (linear(p[name], x) for name in ("query", "key"))
        heads = []
        for h, (q, k) in enumerate(zip(np.hsplit(queries, 2), np.hsplit(keys, 2), strict=True)):
            products = k * (softmax(q @ p["w_q"]["kernel"][h] / np.sqrt(4)) @ q)
            heads.append(q * (softmax(products @ p["w_k"]["kernel"][h] / np.sqrt(4)) @ products))
        return linear(p["proj"], np.hstack(heads)) + queries

    assert_blocks("fastformer", mix, blocks=("block", "block"))


def test_the_mixer_runs_one_mlp_along_the_tokens_of_each_channel():
    def mix(p, x):
        assert p["tokens1"]["kernel"].shape == (24, 4)
        return np.stack([mlp(p, "tokens", channel) for channel in x.T], axis=1)

    assert_blocks("mixer", mix)


@pytest.mark.parametrize("name", ["transformer", "linear", "fastformer", "mixer"])
def test_only_the_transformers_work_is_quadratic_in_the_tokens(name):
    module = AGGREGATORS[name](1, 1, 2)

    def flops(side):
        x = jax.ShapeDtypeStruct((1, side, 8, 8, 8, 8), "f4")
        variables = jax.eval_shape(module.init, jax.random.key(0), x)
        return jax.jit(module.apply).lower(variables, x).cost_analysis()["flops"]

    assert flops(16) / flops(8) == pytest.approx(4 if name == "transformer" else 2, rel=0.02)


def test_centre_pivot_equals_a_full_kernel_with_the_other_taps_at_zero():
    x = volume(3, 4, 5, 3, 8)
    params, ours = run(AGGREGATORS["centre_pivot"](depth=2, heads=1, window=2), x)
    module = vcm.FullConv4d(vcm.Stage(8, 1, 1, 4))
    full = jax.jit(lambda variables, x: module.apply(variables, lambda *strides: x))
    for i in range(2):
        conv, affine = (params["centre_pivot"][f"{name}{i}"] for name in ("conv", "norm"))
        kernel = np.zeros((3, 3, 3, 3, 8, 8), "f4")
        kernel[:, :, 1, 1] += conv["query"]["kernel"]
        kernel[1, 1] += conv["support"]["kernel"]
        bias = conv["query"]["bias"] + conv["support"]["bias"]
        groups = np.reshape(full({"params": {"kernel": kernel, "bias": bias}}, x), (2, -1, 4, 2))
        affine = jax.tree.map(lambda a: a.reshape(4, 2), affine)
        x = np.maximum(norm(affine, groups, axes=(1, 3)), 0).reshape(x.shape).astype("f4")
    np.testing.assert_allclose(ours, x, atol=2e-5)


def test_a_vem_token_sees_its_own_patch_alone_on_the_vcms_grid():
    stages, x = (vcm.Stage(4, 2, 2, 1), vcm.Stage(6, 1, 2, 1)), volume(4, 6, 8, 4, 3)
    params, ours = run(VEM(stages), x)
    assert ours.shape == run(vcm.VCM(stages), x)[1].shape == (2, 2, 3, 2, 1, 6)
    for i, j, k in itertools.product(range(2), range(3), range(2)):
        patch = x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2, 4 * k : 4 * k + 4].reshape(2, -1)
        expected = norm(params["norm"], linear(params["proj"], patch)[0, 0])
        np.testing.assert_allclose(ours[:, i, j, k, 0], expected, atol=2e-5)


@pytest.mark.parametrize(("kind", "reach"), [("convolutional", 5), ("affinity", 8)])
def test_the_convolutional_decoder_reaches_one_cell_further_with_each_layer(kind, reach):
    decoder = DECODERS[kind]((DecoderStage("", 8, 0, 0),), depth=2, heads=1)
    x = volume(8, 8, 8)
    x[1], x[1, 0, 0] = x[0], -x[0, 0, 0]
    before, after = (run(decoder, one[None], {}, None)[1][0] for one in x)
    changed = np.abs(before - after).max(-1) > 0
    assert (changed[:reach, :reach].all(), changed.sum()) == (True, reach**2)


def test_the_convolutional_decoder_rectifies_each_convolution():
    x, decoder = volume(4, 4, 3), DECODERS["convolutional"]((DecoderStage("", 4, 0, 0),), depth=2)
    params, ours = run(decoder, x, {}, None)

    def convolve(name, x):
        windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        return (
            np.einsum("bhwcij,ijcd->bhwd", windows, params[name]["kernel"]) + params[name]["bias"]
        )

    for name in ("conv0_0", "conv0_1", "head0"):
        x = np.maximum(convolve(name, x), 0)
    np.testing.assert_allclose(ours, convolve("head1", x), atol=2e-5)


@functools.cache
def compiled(model, mutable):
    return jax.jit(lambda *inputs: model.apply(*inputs, mutable=mutable))


def inside(*settings, change="", mutable="intermediates"):
    """Returns the logits and the named volumes, with other query features in group `change`."""
    block = jax.ShapeDtypeStruct((1, 4, 4, 3), "f4")
    query, support = tiny.random_like([{"conv2": (block,), "conv3": (block,)}] * 2)
    if change:
        query[change] = (-query[change][0],)
    model = methods.build(small(*settings)).model.clone(kernels=KERNELS["gpu"])
    shapes = jax.eval_shape(model.init, jax.random.key(0), query, support)["params"]
    logits, state = compiled(model, mutable)({"params": tiny.random_like(shapes)}, query, support)
    return logits, state.get("intermediates")


@pytest.mark.parametrize("guidance", [True, False])
def test_without_guidance_the_coarse_level_reaches_the_decoder_but_not_the_fine_level(guidance):
    (logits, sown), (other, changed) = (
        inside(f"guidance={guidance}", change=group) for group in ("", "conv3")
    )
    assert np.array_equal(sown["aggregated"][1], changed["aggregated"][1]) != guidance
    assert not np.allclose(logits, other, atol=1e-4)


def test_the_residual_adds_the_aggregators_input_to_its_output():
    (_, on), (_, off) = (inside("depths=1,0", f"residual={value}") for value in (True, False))
    np.testing.assert_allclose(
        on["aggregated"][0], off["aggregated"][0] + off["embedded"][0], atol=1e-6
    )
    assert not np.allclose(off["aggregated"][0], off["embedded"][0], atol=0.01)


@pytest.mark.parametrize("residual", [True, False])
def test_pooling_the_finest_level_early_changes_no_logit(residual):
    watched, unwatched = (
        inside(f"residual={residual}", mutable=m)[0] for m in ("intermediates", ())
    )
    np.testing.assert_allclose(unwatched, watched, atol=2e-5)


@pytest.mark.parametrize("channels", [0, 8])
def test_without_appearance_the_decoder_sees_only_correlations(channels):
    settings = ("decoder.features=('conv2',)", "levels=('conv3', 'conv3')", "depths=0,0")
    before, after = (
        inside(*settings, f"decoder.appearance={channels}", change=group)[0]
        for group in ("", "conv2")
    )
    assert np.array_equal(before, after) == (channels == 0)


@pytest.mark.parametrize(
    ("setting", "tensor", "shape"),
    [
        ("aggregator=transformer", "vtm2/positions/query", (32, 32, 64)),
        ("aggregator=linear", "vtm0/block3/qkv/kernel", (128, 384)),
        ("aggregator=fastformer", "vtm0/block/w_q/kernel", (4, 32)),
        ("aggregator=mixer", "vtm2/block1/tokens1/kernel", (32 * 32 * 8 * 8, 64)),
        ("aggregator=centre_pivot", "vtm0/centre_pivot/conv3/query/kernel", (3, 3, 128, 128)),
        ("embedding=vem", "vcm2/proj/kernel", (1, 1, 2 * 2 * 8 * 8 * 3, 128)),
        ("decoder.kind=convolutional", "decoder/conv2_1/kernel", (3, 3, 64, 64)),
    ],
)
def test_a_variant_has_vats_width_and_depth(setting, tensor, shape):
    model = vat.network(tiny.config("pascal", [f"--config.model.{setting}"]))
    features = {f"conv{i}": (jax.ShapeDtypeStruct((1, 2, 2, 4), "f4"),) * 3 for i in range(2, 6)}
    params = jax.eval_shape(model.init, jax.random.key(0), features, features)["params"]
    assert tensors.flatten(params)[tensor].shape == shape


@pytest.mark.parametrize("name", AGGREGATORS)
def test_an_aggregator_keeps_bfloat16(name):
    module, x = AGGREGATORS[name](1, 2, 2), jax.ShapeDtypeStruct((1, 2, 2, 2, 2, 8), "bfloat16")
    y, variables = jax.eval_shape(module.init_with_output, jax.random.key(0), x)
    assert (y.shape, y.dtype) == (x.shape, x.dtype)
    assert {p.dtype for p in jax.tree.leaves(variables)} == {np.dtype("float32")}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["aggregator=performer"], "model.aggregator is 'performer'. Choose from swin, transf"),
        (["embedding=patches"], "Choose from vcm, vem"),
        (["decoder.kind=swin"], "Choose from affinity, convolutional"),
        (["aggregator=linear", "heads=3"], "3 heads do not divide the 8 channels of vtm0"),
        (["aggregator=fastformer", "heads=3"], "3 heads do not divide"),
        (["embedding=vem", "grids=2,5"], "2 in the support do not tile"),
        (["embedding=vem", "vcm=((), ())"], "Each level of model.vcm needs stages"),
    ],
)
def test_bad_values_are_named(settings, message):
    config = small(*settings)
    with pytest.raises(InputError, match=message):
        methods.shapes(methods.build(config), config)


class Doubling(Aggregator):
    def __call__(self, x):
        return 2 * x


def test_a_package_adds_an_aggregator_through_an_entry_point(tmp_path, monkeypatch):
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[fewshot_jax.aggregators]\ndoubling = {__name__}:Doubling\nmixer = {__name__}:Doubling\n"
        "function = math:sqrt\nbroken = no_such_module:Thing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    _, sown = inside("aggregator=doubling")
    np.testing.assert_allclose(sown["aggregated"][0], 3 * sown["embedded"][0], rtol=1e-6)
    assert methods.build(small()).model.aggregator is Swin
    for name, message in [
        ("mixer", "Several packages name an aggregator 'mixer'"),
        ("function", "must subclass vat_jax.aggregator.Aggregator"),
        ("absent", "Choose from swin, .*doubling.* or install the package"),
    ]:
        with pytest.raises(InputError, match=message):
            methods.build(small(f"aggregator={name}"))


def test_a_program_adds_an_aggregator_to_the_alternatives(monkeypatch):
    monkeypatch.setitem(ablations.AGGREGATORS, "doubling", Doubling)
    assert methods.build(small("aggregator=doubling")).model.aggregator is Doubling


def test_a_saved_config_without_these_keys_is_the_papers_model():
    config = small()
    saved = config.to_dict()
    for key in ("aggregator", "embedding", "guidance", "residual"):
        del saved["model"][key]
    del saved["model"]["decoder"]["kind"]
    assert methods.build(methods.saved_config(saved)) == methods.build(config)


# In pairs, which halves what there is to compile.
@pytest.mark.parametrize(
    ("name", "switch"), list(itertools.zip_longest(AGGREGATORS, SWITCHES, fillvalue="heads=2"))
)
def test_a_gradient_reaches_every_kernel_and_leads_downhill(name, switch):
    config = small(f"aggregator={name}", switch, f"decoder.depth={int('kind' in switch)}")
    method, variables = filled.build(config)
    method = dataclasses.replace(method, model=method.model.plain())
    (params, state), batch = variables, filled.with_features(method, variables, tiny.batch())
    gradient = jax.jit(jax.value_and_grad(lambda p, batch: method.loss(p, state, batch, None)[0]))

    loss, gradients = gradient(params, batch)
    moved = jax.tree.map(lambda p, g: p - 1e-4 * np.sign(g), params, gradients)  # As Adam begins.
    assert gradient(moved, batch)[0] < loss
    kernels = {k: np.asarray(g) for k, g in tensors.flatten(gradients).items() if "kernel" in k}
    assert [k for k, g in kernels.items() if not g.any()] == []


@pytest.mark.verify
@pytest.mark.parametrize("variant", [*(f"aggregator={name}" for name in AGGREGATORS), *SWITCHES])
def test_a_variant_learns_the_demo_task(variant, tmp_path):
    steps = 800 if variant == "embedding=vem" else 150  # Patches learn far more slowly.
    short = [f"--config.train.steps={steps}", "--config.train.eval_every=0"]
    flags = ["--config=demo", f"--config.model.{variant}", "--config.eval.episodes=100", *short]
    command.main("vat", [*flags, f"--workdir={tmp_path}"])
    report = json.loads((tmp_path / "report.json").read_text())
    print(f"{variant}: {report['miou']:.1f} mIoU, interval {report['miou_interval']}")
    assert report["protocol"]["seen_classes"] == []
    assert report["miou"] >= 50  # Calling everything foreground scores 14.
