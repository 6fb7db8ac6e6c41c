"""Swin's block with less work, and in chunks, so that its attention weights never all exist."""

import functools
import math
from collections.abc import Callable

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.layers import along, windows
from fewshot_jax.layers.transformer import dense, gelu, norm
from fewshot_jax.layers.windows import Bias, Heads, Regions, Weights, Windows
from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import Rows, map_chunks

Attend = Callable[[Heads, Heads, Heads, Bias, Regions], Heads]


class FastBlock(windows.SwinBlock):
    attend: Attend | None = None
    tokens: int = 0  # About how many of an episode to process, and recompute, at a time. 0 is all.
    averaged: int = 0  # Averages this many of the last axes, and keeps them with a length of 1.

    @nn.nowrap
    def within_windows(self, x: Windows, regions: Regions, bias: Bias) -> Windows:
        feed_forward = functools.partial(_feed_forward, run=self.window**self.averaged)
        attend = self.attend or windows.attend
        layer = windows.WindowLayer(self.heads, attend, feed_forward, name="layer")
        whole = self.is_initializing() or self.is_mutable_collection("attention")
        if whole or not 0 < self.tokens < math.prod(x.shape[1:3]):
            return layer(x, regions, bias)
        unbound = layer.clone(attend=self.attend or _attend, parent=None)

        def step(shared: tuple[Tree, Array], part: Array, rows: Rows) -> Tree:
            own = None if regions is None else jnp.asarray(regions)[rows]
            return unbound.apply(shared[0], part, own, shared[1])

        return map_chunks(step, self.tokens // x.shape[2], (layer.variables, bias), x)

    @nn.nowrap
    def to_grid(self, x: Windows, shape: tuple[int, ...]) -> Float[Array, "batch *grid dim"]:
        kept = len(shape) - self.averaged
        across = math.prod(side // self.window for side in shape[kept:])
        x = einops.reduce(x, "b (n across) t d -> b n t d", "mean", across=across)
        return jnp.expand_dims(super().to_grid(x, shape[:kept]), range(kept + 1, len(shape) + 1))


def _feed_forward(x: Windows, run: int) -> Windows:
    """Averages each `run` of tokens. The last layer is linear, so it can come after that mean."""
    y = gelu(dense(norm(x, "norm2"), 4 * x.shape[-1], "fc1"))
    if run > 1:
        # As a product, since a CPU would fuse a reduction with a slower erf.
        means = np.eye(x.shape[2] // run).repeat(run, axis=1) / run
        x, y = (along(jnp.asarray(means, x.dtype), z, axis=2) for z in (x, y))
    return x + dense(y, x.shape[-1], "fc2")


def _forward(q: Heads, k: Heads, v: Heads, bias: Bias, regions: Regions) -> tuple[Heads, Tree]:
    """Divides by the softmax's sum last, where there are fewer numbers."""
    logits = windows.attention_logits(q, k, bias, regions)
    e = jnp.exp(logits - logits.max(-1, keepdims=True))
    total, e = e.sum(-1, keepdims=True), e.astype(q.dtype)
    y = (e @ v / total).astype(q.dtype)
    return y, (q, k, v, e, total, y)


def _add_windows(x: Weights) -> Float[Array, "batch heads tokens tokens"]:
    """As a reduction, this sum alone takes a third of a CPU's backward pass."""
    return functools.reduce(jnp.add, jnp.unstack(x, axis=1))


def _backward(kept: Tree, dy: Heads) -> tuple[Heads, Heads, Heads, Bias, None]:
    q, k, v, e, total, y = kept
    dy = (dy / total).astype(dy.dtype)
    # The softmax's sum of p·dp over tokens is that of y·dy over channels (Dao et al., 2022).
    dlogits = e * (dy @ v.mT - (y * dy).sum(-1, keepdims=True))
    dbias = jax.lax.platform_dependent(
        dlogits.astype(jnp.float32), cpu=_add_windows, default=lambda x: x.sum(1)
    )
    # In this order, only the small operands are transposed.
    dk, dv = (q.mT @ dlogits).mT, (dy.mT @ e).mT
    return dlogits @ k, dk, dv, dbias.sum(0), None


_attend = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0])
_attend.defvjp(_forward, _backward)
