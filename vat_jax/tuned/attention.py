"""Attention within windows, with a backward pass that goes over the weights once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Heads = Float[Array, "batch windows heads tokens c"]
Weights = Float[Array, "batch windows heads tokens tokens"]
Bias = Float[Array, "heads tokens tokens"]
Regions = Int[Array, "windows tokens"] | None


def attention_weights(q: Heads, k: Heads, bias: Bias, regions: Regions) -> Weights:
    logits = q @ k.mT + bias
    if regions is not None:
        logits -= 100 * (regions[:, None, :, None] != regions[:, None, None, :])
    return jax.nn.softmax(logits).astype(q.dtype)


@jax.custom_vjp
def attend(q: Heads, k: Heads, v: Heads, bias: Bias, regions: Regions) -> Heads:
    return attention_weights(q, k, bias, regions) @ v


def _forward(q, k, v, bias, regions):
    p = attention_weights(q, k, bias, regions)
    y = p @ v
    return y, (q, k, v, p, y)


def _backward(kept, dy):
    q, k, v, p, y = kept
    # The softmax's sum of p·dp over the tokens is that of y·dy over the channels (Dao et al., 2022).
    dlogits = p * (dy @ v.mT - (y * dy).sum(-1, keepdims=True))
    # Added one by one: as a reduction, this alone took a third of the backward pass on a CPU.
    dbias = sum(jnp.unstack(dlogits.astype(jnp.float32), axis=1)).sum(0)
    return dlogits @ k, dlogits.mT @ q, p.mT @ dy, dbias, None


attend.defvjp(_forward, _backward)
