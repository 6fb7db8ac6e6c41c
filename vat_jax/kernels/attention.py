"""Swin's block with less work, and in chunks, so that its attention weights never all exist."""

import functools
import math
from collections.abc import Callable
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fewshot_jax.layers import along, windows
from fewshot_jax.layers.transformer import dense, gelu, norm
from fewshot_jax.layers.windows import Bias, Heads, Regions, Weights, Windows
from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import Rows, map_chunks

Attend = Callable[[Heads, Heads, Heads, Bias, Regions], Heads]
Tokens = Float[Array, "batch tokens dim"]
Order = Int[Array | np.ndarray, " tokens"]


class FastBlock(windows.SwinBlock):
    attend: Attend | None = None
    tokens: int = 0  # About how many of an episode to process, and recompute, at a time. 0 is all.
    averaged: int = 0  # Averages this many of the last axes, and keeps them with a length of 1.

    @nn.nowrap
    def to_windows(self, x: Float[Array, "batch *grid dim"]) -> Windows:
        order = self._order(x.shape[1:-1])
        tokens = _permute(x.reshape(len(x), order.size, -1), order.ravel(), order.argsort(None))
        return tokens.reshape(len(x), *order.shape, -1)

    @nn.nowrap
    def within_windows(self, x: Windows, regions: Regions, bias: Bias) -> Windows:
        run = self.window**self.averaged
        layer = _layer(self.heads, self.attend or windows.attend, run, name="layer")
        whole = self.is_initializing() or self.is_mutable_collection("attention")
        if whole or not 0 < self.tokens < math.prod(x.shape[1:3]):
            return layer(x, regions, bias)

        def step(shared: tuple[Tree, Array], part: Array, rows: Rows) -> Tree:
            own = None if regions is None else jnp.asarray(regions)[rows]
            return _apply(self.heads, self.attend or _attend, run, *shared, part, own)

        return map_chunks(step, self.tokens // x.shape[2], (layer.variables, bias), x)

    @nn.nowrap
    def to_grid(self, x: Windows, shape: tuple[int, ...]) -> Float[Array, "batch *grid dim"]:
        kept = len(shape) - self.averaged
        across = math.prod(side // self.window for side in shape[kept:])
        x = einops.reduce(x, "b (n across) t d -> b (n t) d", "mean", across=across)
        order = self._order(shape[:kept]).ravel()
        x = _permute(x, order.argsort(), order)
        return x.reshape(len(x), *shape[:kept], *[1] * self.averaged, -1)

    @nn.nowrap
    def _order(self, shape: tuple[int, ...]) -> Int[np.ndarray, "windows tokens"]:
        """Returns where the roll and the partition take each token from."""
        places = np.arange(math.prod(shape), dtype=np.int32).reshape(1, *shape, 1)
        rolled = np.roll(places, -self.shift, tuple(range(1, len(shape) + 1)))
        return windows.partition(rolled, self.window)[0, ..., 0]


@jax.custom_vjp
def _permute(x: Tokens, order: Order, inverse: Order) -> Tokens:
    """One pass each way, where a roll takes one for each axis and its gradient two."""
    return jnp.take(x, order, axis=1, mode="clip")


_permute.defvjp(
    lambda x, *both: (_permute(x, *both), both),
    lambda both, dy: (_permute(dy, *both[::-1]), None, None),
)


def _layer(heads: int, attend: Attend, run: int, **place: Any) -> windows.WindowLayer:
    return windows.WindowLayer(heads, attend, functools.partial(_feed_forward, run=run), **place)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(
    heads: int, attend: Attend, run: int, variables: Tree, bias: Bias, x: Windows, regions: Regions
) -> Any:
    """Jitted, so that blocks with equal chunks share their traces, on all levels."""
    return _layer(heads, attend, run, parent=None).apply(variables, x, regions, bias)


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
