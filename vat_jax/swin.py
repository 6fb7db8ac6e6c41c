"""Shifted-window transformer blocks on any number of axes: four in the VTM, two in the decoder."""

import math
from typing import TypeVar

import einops
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from fewshot_jax.errors import require
from fewshot_jax.protocols import Tree
from vat_jax.aggregator import Aggregator
from vat_jax.correlation import Volume
from vat_jax.layers import check_heads, dense, feed_forward, norm, normal
from vat_jax.tuned.attention import attend, attention_weights
from vat_jax.tuned.chunks import Chunk, map_chunks

AnyArray = TypeVar("AnyArray", Array, np.ndarray)


def _patterns(axes: int) -> tuple[str, str]:
    """For two axes: "b (n0 w0) (n1 w1) d" and "b (n0 n1) (w0 w1) d"."""
    grid, windows, tokens = (
        " ".join(form.format(i) for i in range(axes)) for form in ("(n{0} w{0})", "n{0}", "w{0}")
    )
    return f"b {grid} d", f"b ({windows}) ({tokens}) d"


def partition(
    x: Shaped[AnyArray, "batch *grid dim"], window: int
) -> Shaped[AnyArray, "batch windows tokens dim"]:
    grid, windows = _patterns(x.ndim - 2)
    return einops.rearrange(
        x, f"{grid} -> {windows}", **{f"w{i}": window for i in range(x.ndim - 2)}
    )


def merge(
    x: Shaped[Array, "batch windows tokens dim"], window: int, shape: tuple[int, ...]
) -> Shaped[Array, "batch *grid dim"]:
    grid, windows = _patterns(len(shape))
    sizes = {f"w{i}": window for i in range(len(shape))}
    counts = {f"n{i}": side // window for i, side in enumerate(shape)}
    return einops.rearrange(x, f"{windows} -> {grid}", **sizes, **counts)


def relative_positions(window: int, axes: int) -> Int[np.ndarray, "tokens tokens"]:
    """Returns the row of the bias table for each (attending, attended) pair in a window."""
    coordinates = np.indices((window,) * axes).reshape(axes, -1)
    offsets = coordinates[:, :, None] - coordinates[:, None, :] + window - 1
    return np.asarray(np.ravel_multi_index(tuple(offsets), (2 * window - 1,) * axes))


def wrapped_regions(
    shape: tuple[int, ...], window: int, shift: int
) -> Int[np.ndarray, "windows tokens"]:
    """Labels each token by the axes on which the roll carried it round to the far side."""
    indices = np.indices(shape, sparse=True)
    wrapped = [index >= side - shift for index, side in zip(indices, shape, strict=True)]
    labels = sum(flag.astype(np.int8) << axis for axis, flag in enumerate(wrapped))
    return partition(np.asarray(labels, np.int8)[None, ..., None], window)[0, ..., 0]


class WindowLayer(nn.Module):
    """A pre-norm transformer layer within each window."""

    heads: int
    pool: int = 1  # Averages each run of this many tokens.
    tuned: bool = False

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch windows tokens dim"],
        regions: Int[Array, "windows tokens"] | None,
        bias: Float[Array, "heads tokens tokens"],
    ) -> Float[Array, "batch windows tokens/pool dim"]:
        dim = x.shape[-1]
        qkv = dense(norm(x, "norm1"), 3 * dim, "qkv")
        q, k, v = einops.rearrange(qkv, "b n t (qkv h c) -> qkv b n h t c", qkv=3, h=self.heads)
        q *= q.shape[-1] ** -0.5
        if self.tuned:
            y = attend(q, k, v, bias, regions)
        else:
            attention = attention_weights(q, k, bias, regions)
            if not self.is_initializing():
                self.sow("attention", "weights", attention)
            y = attention @ v
        x += dense(einops.rearrange(y, "b n h t c -> b n t (h c)"), dim, "proj")
        return feed_forward(x, self.pool)


def _in_chunks(
    layer: WindowLayer,
    x: Float[Array, "batch windows tokens dim"],
    regions: Int[np.ndarray, "windows tokens"] | None,
    bias: Float[Array, "heads tokens tokens"],
    limit: int,
) -> Float[Array, "batch windows tokens/pool dim"]:
    """Runs `layer` on `limit` windows at a time, so the attention weights never all exist."""
    unbound, variables = layer.clone(tuned=True, parent=None), layer.variables

    def step(shared: tuple[Tree, Array], windows: Array, chunk: Chunk) -> Tree:
        own = None if regions is None else chunk.of(regions[None])[0]
        return unbound.apply(shared[0], windows, own, shared[1])

    return map_chunks(step, limit, (variables, bias), x)


class SwinBlock(nn.Module):
    heads: int
    window: int
    shift: int
    chunk: int | None = None  # About how many tokens of an episode to process at a time.
    pool: int = 0  # Averages this many of the last axes, and keeps them with a length of 1.

    @nn.compact
    def __call__(self, x: Float[Array, "batch *grid dim"]) -> Float[Array, "batch *kept dim"]:
        shape, axes = x.shape[1:-1], tuple(range(1, x.ndim - 1))
        table = self.param("bias_table", normal, ((2 * self.window - 1) ** len(axes), self.heads))
        bias = table.T[:, relative_positions(self.window, len(axes))]
        regions = wrapped_regions(shape, self.window, self.shift) if self.shift else None
        layer = WindowLayer(self.heads, self.window**self.pool, name="layer")

        x = partition(jnp.roll(x, -self.shift, axes), self.window)
        _, windows, tokens, _ = x.shape
        whole = self.is_initializing() or self.is_mutable_collection("attention")
        if whole or not self.chunk or windows * tokens <= self.chunk:
            x = layer(x, None if regions is None else jnp.asarray(regions), bias)
        else:
            x = _in_chunks(layer, x, regions, bias, self.chunk // tokens)

        kept = len(axes) - self.pool
        across = math.prod(side // self.window for side in shape[kept:])
        x = einops.reduce(x, "b (n across) t d -> b n t d", "mean", across=across)
        x = jnp.roll(merge(x, self.window, shape[:kept]), self.shift, axes[:kept])
        return jnp.expand_dims(x, axes[kept:])


class Swin(Aggregator):
    """Blocks whose windows are shifted in turn. There is no final norm."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *grid dim"], pool: int = 0
    ) -> Float[Array, "batch *kept dim"]:
        _, *shape, dim = x.shape
        window = min(self.window, *shape)
        shift = window // 2 if min(shape) > window else 0
        where = "/".join(self.path)
        require(
            all(side % window == 0 for side in shape),
            f"Windows of {window} do not tile the {shape} grid of {where}. "
            "Change the model's grids or its window.",
        )
        check_heads(self.heads, dim, self)
        for i in range(self.depth):
            sizes = (self.heads, window, shift * (i % 2), self.chunk, pool * (i == self.depth - 1))
            x = SwinBlock(*sizes, name=f"block{i}")(x)
        return x

    def pooled(self, x: Volume) -> Float[Array, "batch hq wq 1 1 dim"]:
        return self(x, pool=2) if self.depth and self.chunk else super().pooled(x)
