"""Stands in for cuDNN on a CPU. As a program, it checks a Swin that is spread over two devices."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as fused
from jax.interpreters import mlir

from fewshot_jax.runtime import devices
from tests import tiny
from vat_jax.kernels import KERNELS
from vat_jax.swin import Swin

_attention = jax.nn.dot_product_attention


def installed():
    """JAX asks for the library's version as it traces. Its other checks stay in force."""
    return mock.patch.object(fused, "check_cudnn_version", return_value=91000)


@contextlib.contextmanager
def as_xla():
    """Gives the same call to XLA's implementation, which takes float32 too."""

    def attention(*inputs, implementation, **options):
        narrow = [jax.ShapeDtypeStruct(x.shape, "bfloat16") for x in inputs]

        def total(*inputs):
            return _attention(*inputs, implementation=implementation, **options).sum()

        jax.eval_shape(jax.grad(total), *narrow)  # cuDNN must accept the shapes, for training.
        return _attention(*inputs, implementation="xla", **options)

    with installed(), mock.patch.object(jax.nn, "dot_product_attention", attention):
        yield


def _exact(inputs, scale):
    return _attention(*(x.astype("f4") for x in inputs[:4]), scale=scale).astype(inputs[0].dtype)


def _forward(*inputs, scale, **_):
    batch, tokens, heads, _ = inputs[0].shape
    return _exact(inputs, scale), jnp.zeros((batch, heads, tokens), "f4")


def _backward(*inputs, scale, **_):
    return jax.vjp(lambda *x: _exact(x, scale), *inputs[:4])[1](inputs[-1])


def main():
    """Replaces only the two calls into the library, so that JAX's own rules divide the work."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    mlir.register_lowering(fused._dot_product_attention_fwd_p, mlir.lower_fun(_forward), "cpu")
    mlir.register_lowering(fused._dot_product_attention_bwd_p, mlir.lower_fun(_backward), "cpu")
    plain, mesh = Swin(2, 2, 2), devices.make_mesh()
    x = tiny.random_like(jax.ShapeDtypeStruct((2, 4, 4, 4, 4, 24), "f4"), 1.0)
    variables = tiny.random_like(jax.eval_shape(plain.init, jax.random.key(0), x))

    def gradient(module, x):
        grad = jax.grad(lambda v, x: jnp.square(module.apply(v, x).astype("f4")).mean())
        shardings = devices.replicated(mesh), devices.by_episode(mesh)
        traced = jax.jit(grad, in_shardings=shardings).trace(variables, x)
        traced.lower(lowering_platforms=("cuda",))
        compiled = traced.lower().compile()
        assert "all-gather" not in compiled.as_text()  # Each device keeps to its own episode.
        return compiled(variables, x)

    with installed():
        ours = gradient(plain.clone(kernels=KERNELS["cudnn"]), x.astype(jnp.bfloat16))
    errors = jax.tree.leaves(jax.tree.map(tiny.distance, ours, gradient(plain, x)))
    print(f"Largest error of a gradient: {max(errors):.1e}")
    assert max(errors) < 0.1  # One device's share of a gradient would be off by a half or more.


if __name__ == "__main__":
    main()
