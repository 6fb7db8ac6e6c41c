"""The sets for GPUs and TPUs, as far as a CPU can check them."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh

from fewshot_jax import layers
from fewshot_jax.commands.fit import program
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.layers import windows
from fewshot_jax.models import methods
from fewshot_jax.runtime import devices
from tests import tiny
from tests.vat_jax import cudnn_stand_in
from vat_jax import vcm
from vat_jax.kernels import KERNELS, cudnn

SHIFTED = [  # Both Swins shift, with heads of 12 and 16 channels.
    *tiny.VAT,
    "--config.model.vcm=(((12, 1, 1, 2),),)",
    "--config.model.depths=(2,)",
    "--config.model.window=2",
    "--config.model.decoder.features=('conv2',)",
    "--config.model.decoder.grids=(8,)",
    "--config.model.decoder.appearance=(4,)",
    "--config.model.decoder.channels=(0,)",
    "--config.model.decoder.depth=2",
    "--config.model.decoder.heads=1",
    "--config.model.decoder.window=4",
]


def derived(function, *inputs):
    """Returns the result, and each input's gradient under a random cotangent."""

    def both(*inputs):
        y, vjp = jax.vjp(function, *inputs)
        return y, *vjp(tiny.random_like(y, seed=1).astype(y.dtype))

    with jax.default_matmul_precision("highest"):
        return jax.tree.leaves(jax.jit(both)(*inputs))


def errors(ours, expected):
    return [tiny.distance(a, b) for a, b in zip(ours, expected, strict=True)]


def attention_inputs(shape, window, shift, channels):
    regions = windows.wrapped_regions(shape, window, shift)
    count, tokens = regions.shape
    shapes = [(2, count, 2, tokens, channels)] * 3 + [(2, tokens, tokens)]
    inputs = tiny.random_like([jax.ShapeDtypeStruct(s, "f4") for s in shapes], 0.7)
    return inputs, regions if shift else None


@pytest.mark.parametrize(
    ("shape", "window", "shift", "channels"),
    [((4, 4, 4, 4), 2, 1, 8), ((6, 9), 3, 1, 12), ((4, 4), 2, 0, 5)],
    ids=["sixteen regions", "odd tokens", "no mask"],
)
def test_what_cudnn_is_asked_for_is_the_plain_attention(shape, window, shift, channels):
    inputs, regions = attention_inputs(shape, window, shift, channels)
    with cudnn_stand_in.as_xla():
        ours = derived(lambda *x: cudnn.attend(*x, regions), *inputs)
    assert max(errors(ours, derived(lambda *x: windows.attend(*x, regions), *inputs))) < 2e-5


@pytest.mark.parametrize(
    ("installed", "dtype", "channels", "cause"),
    [
        (False, "bfloat16", 8, "not detected"),
        (True, "float32", 8, "bf16"),
        (True, "bfloat16", 264, "head dim"),
    ],
)
def test_what_cudnn_cannot_do_gets_a_plain_error(installed, dtype, channels, cause):
    if not installed and jax.default_backend() == "gpu":
        pytest.skip("this machine has cuDNN")
    q, bias = jnp.zeros((1, 1, 1, 8, channels), dtype), jnp.zeros((1, 8, 8))
    context = cudnn_stand_in.installed() if installed else contextlib.nullcontext()
    with context, pytest.raises(InputError, match=f"kernels=cudnn cannot .*{cause}"):
        jax.eval_shape(lambda: cudnn.attend(q, q, q, bias, None))


@pytest.mark.parametrize(("platform", "dtype"), [("gpu", "float32"), ("cpu", "bfloat16")])
def test_cudnn_is_refused_before_a_run_starts(monkeypatch, platform, dtype):
    monkeypatch.setattr(devices, "platform", lambda: platform)
    with pytest.raises(InputError, match=f"needs an NVIDIA GPU .* {dtype} on a {platform}"):
        methods.build(resolve(tiny.config("demo", tiny.VAT, kernels="cudnn", dtype=dtype)))


def test_native_convolutions_equal_the_plain_ones_without_their_transposes():
    plain = vcm.VCM((vcm.Stage(4, 2, 3, 2),))
    x = tiny.random_like(jax.ShapeDtypeStruct((2, 4, 6, 9, 3, 3), "f4"), 1.0)
    inputs = tiny.random_like(jax.eval_shape(plain.init, jax.random.key(0), x)), x
    native = plain.clone(kernels=KERNELS["gpu"])
    assert max(errors(derived(native.apply, *inputs), derived(plain.apply, *inputs))) < 2e-5
    texts = [jax.jit(module.apply).lower(*inputs).as_text() for module in (plain, native)]
    before, after = (text.count("stablehlo.transpose") for text in texts)  # Pooling has some too.
    assert after == before - 2


def test_a_bfloat16_convolution_adds_up_its_bias_gradient_in_float32():
    class Conv(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers.conv(x, 2, 3, name="conv")

    x = jnp.zeros((2, 64, 64, 1), "bfloat16")
    variables = tiny.random_like(jax.eval_shape(Conv().init, jax.random.key(0), x))
    assert jax.eval_shape(Conv().apply, variables, x).dtype == x.dtype
    gradient = jax.jit(lambda dy: jax.vjp(lambda v: Conv().apply(v, x), variables)[1](dy)[0])
    found = gradient(jnp.ones((2, 64, 64, 2), "bfloat16"))["params"]["conv"]["bias"]
    np.testing.assert_array_equal(found, 2 * 64 * 64)


@pytest.mark.slow
def test_auto_lowers_a_run_on_four_gpus_to_xlas_own_operations():
    """tests/fewshot_jax/commands/fit lowers the same steps for TPUs."""

    def stage(step):
        return lambda *x: step.trace(*x).lower(lowering_platforms=("cuda",)).as_text()

    settings = resolve(tiny.config("demo", tiny.VAT))
    for step in program.steps(settings, AbstractMesh((4,), ("data",)), "gpu", stage).values():
        text = "".join(text for text, _ in step.programs)
        assert "[b, 0, 1, 2, f]" in text  # A 3D convolution.
        assert "cudnn" not in text


@pytest.mark.slow
def test_a_model_lowers_for_cuda_with_one_fused_call_a_block_each_way():
    settings = resolve(tiny.config("demo", SHIFTED, kernels="cudnn", dtype="bfloat16"))
    with pytest.MonkeyPatch.context() as patch, cudnn_stand_in.installed():
        patch.setattr(devices, "platform", lambda: "gpu")
        method = methods.build(settings)
        inputs = *methods.shapes(method, settings), tiny.batch(2), tiny.keys(2)
        traced = jax.jit(jax.grad(method.loss, has_aux=True)).trace(*inputs)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    calls = re.findall(r"custom_call @\"?__cudnn\$(\w+).*-> \((.*)\)", text)
    backward = [results for name, results in calls if name == "fmhaScaleBiasSoftmaxBackward"]
    assert (len(calls), len(backward)) == (8, 4)
    assert all("tensor<1x1x16x16xbf16>" in results for results in backward)  # One bias's gradient.


@pytest.mark.slow
def test_jax_divides_cudnns_calls_among_devices_and_adds_up_the_bias_gradient():
    command = [sys.executable, "-m", cudnn_stand_in.__name__]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
