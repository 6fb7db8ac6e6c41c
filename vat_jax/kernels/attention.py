"""Swin's block on a few windows at a time, so that its attention weights never all exist."""

import functools
import math

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers import windows
from fewshot_jax.layers.transformer import dense, gelu, norm
from fewshot_jax.layers.windows import Bias, Heads, Regions, Weights, Windows
from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import Chunk, map_chunks


class ChunkedBlock(windows.SwinBlock):
    tokens: int  # About how many of an episode to process at a time.
    averaged: int = 0  # Averages this many of the last axes, and keeps them with a length of 1.

    @nn.nowrap
    def within_windows(self, x: Windows, regions: Regions, bias: Bias) -> Windows:
        feed_forward = functools.partial(_feed_forward, run=self.window**self.averaged)
        layer = windows.WindowLayer(self.heads, feed_forward=feed_forward, name="layer")
        whole = self.is_initializing() or self.is_mutable_collection("attention")
        if whole or math.prod(x.shape[1:3]) <= self.tokens:
            return layer(x, regions, bias)
        unbound = layer.clone(attend=_attend, parent=None)

        def step(shared: tuple[Tree, Array], part: Array, chunk: Chunk) -> Tree:
            own = None if regions is None else chunk.of(regions[None])[0]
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
        # Added one by one, since a CPU would fuse a reduction with a slower erf.
        runs = (einops.rearrange(z, "... (t run) d -> run ... t d", run=run) for z in (x, y))
        x, y = (jnp.asarray(sum(z.astype(jnp.float32)) / run, x.dtype) for z in runs)
    return x + dense(y, x.shape[-1], "fc2")


def _forward(q: Heads, k: Heads, v: Heads, bias: Bias, regions: Regions) -> tuple[Heads, Tree]:
    p = windows.attention_weights(q, k, bias, regions)
    y = p @ v
    return y, (q, k, v, p, y)


def _add_windows(x: Weights) -> Float[Array, "batch heads tokens tokens"]:
    """As a reduction, this sum alone takes a third of a CPU's backward pass."""
    return functools.reduce(jnp.add, jnp.unstack(x, axis=1))


def _backward(kept: Tree, dy: Heads) -> tuple[Heads, Heads, Heads, Bias, None]:
    q, k, v, p, y = kept
    # The softmax's sum of p·dp over tokens is that of y·dy over channels (Dao et al., 2022).
    dlogits = p * (dy @ v.mT - (y * dy).sum(-1, keepdims=True))
    dbias = jax.lax.platform_dependent(
        dlogits.astype(jnp.float32), cpu=_add_windows, default=lambda x: x.sum(1)
    )
    # In this order, only the small operands are transposed.
    dk, dv = (q.mT @ dlogits).mT, (dy.mT @ p).mT
    return dlogits @ k, dk, dv, dbias.sum(0), None


_attend = jax.custom_vjp(windows.attend)  # Its backward pass goes over the weights once.
_attend.defvjp(_forward, _backward)
