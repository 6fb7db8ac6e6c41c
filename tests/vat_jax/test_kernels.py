"""Each kernel against its plain form, in values and gradients."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fewshot_jax import experiment
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.layers.correlation import Correlation, formed, max_pool
from fewshot_jax.models import methods
from fewshot_jax.runtime import devices, hosts
from tests import tiny
from vat_jax import memory, swin, vcm
from vat_jax.kernels import KERNELS, PLAIN, Kernels, chunks, planes
from vat_jax.kernels import vcm as by_planes

CPU = KERNELS["cpu"]
UNOPTIMISED = {"xla_backend_optimization_level": 0}


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes small volumes take many chunks."""
    monkeypatch.setattr(by_planes, "_ELEMENTS", 1000)
    monkeypatch.setattr(planes, "_POSITIONS", 8)


def normal(*shapes):
    return tiny.random_like([jax.ShapeDtypeStruct(shape, "f4") for shape in shapes], 1.0)


def weights_for(module, x):
    return tiny.random_like(jax.eval_shape(module.init, jax.random.key(0), x))


def derived(function, *inputs, **options):
    """Returns the result, and each input's gradient under a random cotangent."""

    def both(*inputs):
        y, vjp = jax.vjp(function, *inputs)
        return y, *vjp(tiny.random_like(y, seed=1))

    with jax.default_matmul_precision("highest"):
        return jax.jit(both, compiler_options=options)(*inputs)


def assert_same(ours, expected, tolerance=2e-5):
    for a, b in zip(ours, expected, strict=True):
        assert tiny.distance(a, b) < tolerance


@pytest.fixture(scope="module")
def two_stages():
    """Returns a tuned VCM, its inputs, and what the plain one makes of them."""
    plain, (x,) = (
        vcm.VCM((vcm.Stage(4, 2, 2, 2), vcm.Stage(6, 1, 2, 3))),
        normal((2, 4, 6, 8, 4, 3)),
    )
    inputs = weights_for(plain, x), x
    return plain.clone(kernels=CPU), inputs, derived(plain.apply, *inputs)


def test_the_vcm_on_a_volume_stays_float32_where_float64_is_enabled(small_chunks, two_stages):
    tuned, inputs, expected = two_stages
    with jax.enable_x64():
        ours = derived(tuned.apply, *inputs)
    assert {x.dtype for x in jax.tree.leaves(ours)} == {np.dtype("float32")}
    assert_same(ours, expected)


def test_bfloat16_volumes_give_float32_gradients_near_the_exact_ones(small_chunks, two_stages):
    tuned, (variables, x), expected = two_stages
    ours = derived(lambda v: tuned.apply(v, jnp.bfloat16(x)).astype("f4"), variables)
    assert_same(ours, expected[:2], tolerance=0.1)  # As for the whole model.


def test_the_vcm_with_odd_strides_and_a_late_one_over_the_query(small_chunks):
    plain = vcm.VCM((vcm.Stage(2, 1, 3, 1), vcm.Stage(4, 1, 1, 2), vcm.Stage(2, 2, 1, 2)))
    (x,) = normal((2, 6, 2, 3, 9, 3))
    inputs = weights_for(plain, x), x
    assert_same(derived(plain.clone(kernels=CPU).apply, *inputs), derived(plain.apply, *inputs))


def test_the_vcm_on_masked_features_whose_maxima_tie_and_whose_backbone_trains(small_chunks):
    plain = vcm.VCM((vcm.Stage(4, 2, 2, 2), vcm.Stage(4, 1, 2, 2)))
    q, s = normal((2, 4, 4, 5), (2, 16, 8, 5))
    s[0, 3:], s[1, :, :5], s[1, 6:] = 0, 0, 0
    x = Correlation([q, -q], [s, s])
    tuned, variables = plain.clone(kernels=CPU), weights_for(plain, formed(x))
    (y, dv, dx), expected = derived(tuned.apply, variables, x), derived(plain.apply, variables, x)
    assert_same((y, dv, dx.query, dx.support), (*expected[:2], *expected[2]))


@pytest.mark.parametrize("conv4d", vcm.CONVOLUTIONS)
def test_the_plain_vcms_gradient_is_that_of_norm_relu_and_then_pooling(conv4d):
    """Unoptimised, XLA rounds two copies of an activation apart, so that the gradient of their
    maximum misses its input. The reference hands the activations from one program to another."""
    stage, (x,) = vcm.Stage(4, 2, 2, 2), normal((2, 4, 2, 4, 4, 4))
    x[0, :, :, 2:] = 1.5  # Maxima that tie.
    module, conv = vcm.NormAndRelu(2), vcm.CONVOLUTIONS[conv4d](stage)
    affine = {"params": {"scale": np.float32([1.3, -0.7, -1.1, 0.9]), "bias": normal((4,))[0]}}
    pool = functools.partial(max_pool, x)
    weights = tiny.random_like(jax.eval_shape(lambda: conv.init(jax.random.key(0), pool)))

    def activate(affine, x):
        y = x.reshape(2, -1, 2, 2)
        y = (y - y.mean((1, 3), keepdims=True)) / jnp.sqrt(y.var((1, 3), keepdims=True) + 1e-5)
        return jax.nn.relu(
            y.reshape(x.shape) * affine["params"]["scale"] + affine["params"]["bias"]
        )

    activations, pull = jax.vjp(jax.jit(activate), affine, x)
    y, dy = derived(lambda a: conv.apply(weights, functools.partial(max_pool, a)), activations)
    ours = derived(
        lambda *inputs: conv.apply(weights, module.apply(*inputs)), affine, x, **UNOPTIMISED
    )
    assert_same(ours, (y, *pull(dy)))


@functools.cache
def both_vcms():
    plain = vcm.VCM((vcm.Stage(2, 2, 1, 1), vcm.Stage(4, 1, 2, 2)))
    variables = weights_for(plain, np.zeros((2, 2, 2, 12, 16, 2), "f4"))
    return [
        jax.jit(functools.partial(m.apply, variables)) for m in (plain.clone(kernels=CPU), plain)
    ]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 11), st.integers(0, 15)), max_size=6))
@example([])
@example([np.s_[:]])
def test_sharing_planes_loses_no_position_of_any_mask(positions):
    q, s = normal((2, 2, 2, 3), (2, 12, 16, 3))
    mask = np.zeros((2, 12, 16, 1), "f4")
    for position in positions:
        mask[position] = 1
    ours, expected = (f(Correlation([q, -q], [s * mask, s * mask])) for f in both_vcms())
    assert tiny.distance(ours, expected) < 2e-5


def test_a_position_that_is_not_finite_is_not_skipped():
    q, s = np.ones((2, 2, 2, 3), "f4"), np.zeros((2, 12, 16, 3), "f4")
    s[0, 9, 9] = np.nan
    y = both_vcms()[0](Correlation([q, q], [s, s]))
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=6, max_size=6))
def test_equal_keys_share_a_place(keys):
    rows, places, count = jax.jit(planes.distinct)(np.int32(keys))
    assert count == len({*keys})
    np.testing.assert_array_equal(np.asarray(rows)[: int(count)][places], keys)


def test_swin_with_the_support_mean_inside_its_last_block(small_chunks):
    plain, (x,) = swin.Swin(2, 2, 2), normal((2, 4, 6, 4, 4, 8))
    inputs = weights_for(plain, x), x
    expected = derived(lambda v, x: (x + plain.apply(v, x)).mean((3, 4), keepdims=True), *inputs)
    for budget in (0, 10**9):
        chunked = plain.clone(kernels=Kernels(budget=budget, chunk_tokens=48))
        both = functools.partial(chunked.apply, method="before_mean")
        assert_same(derived(lambda *inputs, both=both: sum(both(*inputs)), *inputs), expected)


def test_the_norms_variance_survives_a_large_mean():
    x, kernel = normal((1, 4, 4, 4, 4, 1), (3, 3, 1, 2))
    conv = {key: {"kernel": kernel, "bias": np.float32([500, 500])} for key in ("query", "support")}

    @jax.jit
    def convolve(x):
        y, *moments = by_planes.Conv4d(4, 4, 1, 1, 1)(conv, None, planes.of_volume(x, 1))
        return y.values, by_planes.group_norm({"scale": 1, "bias": 0.0}, *moments, 1).scale

    y, scale = convolve(x)
    np.testing.assert_allclose(scale, (np.float64(y).var() + 1e-5) ** -0.5, rtol=1e-4)


@given(st.integers(1, 100), st.integers(0, 120))
@settings(derandomize=True)
def test_chunks_tile_their_axis_and_are_as_large_as_allowed(count, limit):
    size = chunks.chunk_size(count, limit)
    assert count % size == 0
    assert size <= max(limit, 1)
    assert all(count % n for n in range(size + 1, limit + 1))


@pytest.mark.parametrize(
    ("platform", "asked", "expected"),
    [
        ("cpu", "auto", CPU),
        ("gpu", "auto", KERNELS["gpu"]),
        ("tpu", "auto", KERNELS["tpu"]),
        ("METAL", "auto", KERNELS["tpu"]),
        ("cpu", "tpu", KERNELS["tpu"]),
        ("cpu", "plain", PLAIN),
    ],
)
def test_the_config_or_else_the_back_end_picks_the_kernels(monkeypatch, platform, asked, expected):
    monkeypatch.setattr(devices, "platform", lambda: platform)
    config = resolve(tiny.config("demo", tiny.VAT, kernels=asked))
    kernels = methods.build(config).model.kernels
    assert dataclasses.replace(kernels, budget=expected.budget) == expected


@pytest.mark.parametrize(
    ("capacity", "lean", "loops"),
    [(2**30, False, False), (2**30, True, True), (2**10, False, True)],
)
def test_an_accelerator_recomputes_only_if_asked_or_short_of_memory(
    monkeypatch, capacity, lean, loops
):
    monkeypatch.setattr(memory, "capacity", lambda: capacity)
    config = resolve(tiny.config("demo", tiny.VAT, kernels="gpu", lean=lean))
    kernels = dataclasses.replace(methods.build(config).model.kernels, chunk_tokens=16)
    module, (x,) = swin.Swin(1, 2, 2, kernels), normal((1, 8, 8, 4))
    assert ("while" in str(jax.make_jaxpr(module.apply)(weights_for(module, x), x))) == loops


def test_every_host_recomputes_if_one_is_short_of_memory(monkeypatch):
    monkeypatch.setattr(hosts, "gather", lambda own: [own, 1000])
    method = experiment._build(resolve(tiny.config("demo", tiny.VAT, kernels="gpu")))
    assert 0 < method.model.kernels.budget < 1000 * jax.device_count()
    assert not devices.target_bytes.get()


@pytest.mark.parametrize("name", ["conv3", "level0"])
def test_features_are_resized_once_whatever_a_backbone_calls_them(name):
    model = methods.build(resolve(tiny.config("demo", tiny.VAT))).model
    model = model.clone(levels=(model.levels[0]._replace(features=name, grid=2, centre=True),))
    once = model.on_grids({name: (*normal((1, 3, 3, 2)),)})
    ((block,),), ((again,),) = once.values(), model.on_grids(once).values()
    assert block.shape == (1, 2, 2, 2)
    assert again is block


@pytest.mark.parametrize(("name", "flags"), [("demo", tiny.VAT), ("taft_demo", tiny.TAFT)])
def test_unknown_kernels_are_refused(name, flags):
    with pytest.raises(InputError, match=r"kernels is 'fast'\. Choose from auto, plain, cpu"):
        methods.build(resolve(tiny.config(name, flags, kernels="fast")))


def test_the_tuned_vcm_refuses_strides_that_do_not_divide_a_later_grid():
    module = vcm.VCM((vcm.Stage(2, 1, 2, 1),) * 2, kernels=CPU)
    with pytest.raises(InputError, match=r"does not fit its \[2, 2, 2, 3\] grid"):
        module.apply({}, np.zeros((1, 2, 2, 4, 6, 1), "f4"))


def test_the_plain_model_takes_forward_mode_derivatives():
    model = methods.build(resolve(tiny.config("demo", tiny.VAT))).model
    model = model.clone(kernels=Kernels(budget=0, chunk_tokens=4))
    features = {name: (*normal((1, 4, 4, 3)),) for name in ("conv2", "conv3")}
    variables = jax.eval_shape(model.init, jax.random.key(0), features, features)

    def lower(model):  # Tracing alone accepts a hand-written gradient.
        apply = functools.partial(model.apply, query=features, support=features)
        return jax.jit(lambda v: jax.jvp(apply, (v,), (v,))[1]).lower(variables)

    assert lower(model.plain()).out_info.shape == (1, 8, 8, 2)
    with pytest.raises(TypeError, match="custom_vjp"):
        lower(model)
