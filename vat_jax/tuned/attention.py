"""Attention within windows, with a backward pass that goes over the weights once."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Heads = Float[Array, "batch windows heads tokens c"]
Weights = Float[Array, "batch windows heads tokens tokens"]
Bias = Float[Array, "heads tokens tokens"]
Regions = Int[Array, "windows tokens"] | None
Kept = tuple[Heads, Heads, Heads, Weights, Heads]


def attention_weights(q: Heads, k: Heads, bias: Bias, regions: Regions) -> Weights:
    logits = q @ k.mT + bias
    if regions is not None:
        logits -= 100 * (regions[:, None, :, None] != regions[:, None, None, :])
    return jax.nn.softmax(logits).astype(q.dtype)


@jax.custom_vjp
def attend(q: Heads, k: Heads, v: Heads, bias: Bias, regions: Regions) -> Heads:
    return attention_weights(q, k, bias, regions) @ v


def _forward(q: Heads, k: Heads, v: Heads, bias: Bias, regions: Regions) -> tuple[Heads, Kept]:
    p = attention_weights(q, k, bias, regions)
    y = p @ v
    return y, (q, k, v, p, y)


def _add_windows(x: Weights) -> Float[Array, "batch heads tokens tokens"]:
    """As a reduction, this sum alone takes a third of a CPU's backward pass."""
    return functools.reduce(jnp.add, jnp.unstack(x, axis=1))


def _backward(kept: Kept, dy: Heads) -> tuple[Heads, Heads, Heads, Bias, None]:
    q, k, v, p, y = kept
    # The softmax's sum of p·dp over tokens is that of y·dy over channels (Dao et al., 2022).
    dlogits = p * (dy @ v.mT - (y * dy).sum(-1, keepdims=True))
    dbias = jax.lax.platform_dependent(
        dlogits.astype(jnp.float32), cpu=_add_windows, default=lambda x: x.sum(1)
    )
    # In this order, only the small operands are transposed.
    dk, dv = (q.mT @ dlogits).mT, (dy.mT @ p).mT
    return dlogits @ k, dk, dv, dbias.sum(0), None


attend.defvjp(_forward, _backward)
