"""Swin's shifted-window attention (Liu et al., 2021), on any number of axes."""

from collections.abc import Callable
from typing import TypeVar

import einops
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from fewshot_jax.layers.transformer import dense, feed_forward, norm, normal

AnyArray = TypeVar("AnyArray", Array, np.ndarray)
Windows = Float[Array, "batch windows _tokens dim"]  # A kernel may return fewer tokens.
Heads = Float[Array, "batch windows heads tokens c"]
Queries = Float[Array, "batch windows heads queries c"]  # Pooling leaves fewer than the tokens.
Weights = Float[Array, "batch windows heads queries tokens"]
Bias = Float[Array, "#heads #queries #tokens"]
Regions = Int[Array | np.ndarray, "windows tokens"] | None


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


def attention_logits(q: Queries, k: Heads, bias: Bias, regions: Regions) -> Weights:
    logits = q @ k.mT + bias
    if regions is None:
        return logits
    labels = jnp.asarray(regions, jnp.float32)  # A CPU compares small integers one at a time.
    return logits - 100 * jnp.minimum(abs(labels[:, None, :, None] - labels[:, None, None, :]), 1)


def attention_weights(q: Queries, k: Heads, bias: Bias, regions: Regions) -> Weights:
    return nn.softmax(attention_logits(q, k, bias, regions)).astype(q.dtype)


def attend(q: Queries, k: Heads, v: Heads, bias: Bias, regions: Regions) -> Queries:
    return attention_weights(q, k, bias, regions) @ v


class WindowLayer(nn.Module):
    """A pre-norm transformer layer within each window."""

    heads: int
    attend: Callable[[Heads, Heads, Heads, Bias, Regions], Heads] = attend
    feed_forward: Callable[[Windows], Windows] = feed_forward

    @nn.compact
    def __call__(self, x: Windows, regions: Regions, bias: Bias) -> Windows:
        dim = x.shape[-1]
        qkv = dense(norm(x, "norm1"), 3 * dim, "qkv")
        q, k, v = einops.rearrange(qkv, "b n t (qkv h c) -> qkv b n h t c", qkv=3, h=self.heads)
        q *= q.shape[-1] ** -0.5
        if self.is_mutable_collection("attention") and not self.is_initializing():
            self.sow("attention", "weights", attention_weights(q, k, bias, regions))
        y = self.attend(q, k, v, bias, regions)
        x += dense(einops.rearrange(y, "b n h t c -> b n t (h c)"), dim, "proj")
        return self.feed_forward(x)


class SwinBlock(nn.Module):
    """The window must divide each axis. A faster form overrides the last three methods."""

    heads: int
    window: int
    shift: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch *grid dim"]) -> Float[Array, "batch ... dim"]:
        shape, axes = x.shape[1:-1], x.ndim - 2
        table = self.param("bias_table", normal, ((2 * self.window - 1) ** axes, self.heads))
        bias = table.T[:, relative_positions(self.window, axes)]
        regions = wrapped_regions(shape, self.window, self.shift) if self.shift else None
        return self.to_grid(self.within_windows(self.to_windows(x), regions, bias), shape)

    @nn.nowrap
    def to_windows(self, x: Float[Array, "batch *grid dim"]) -> Windows:
        return partition(jnp.roll(x, -self.shift, range(1, x.ndim - 1)), self.window)

    @nn.nowrap
    def within_windows(self, x: Windows, regions: Regions, bias: Bias) -> Windows:
        return WindowLayer(self.heads, name="layer")(x, regions, bias)

    @nn.nowrap
    def to_grid(self, x: Windows, shape: tuple[int, ...]) -> Float[Array, "batch *grid dim"]:
        return jnp.roll(merge(x, self.window, shape), self.shift, range(1, len(shape) + 1))
