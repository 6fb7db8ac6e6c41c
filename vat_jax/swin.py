"""Shifted-window transformer blocks on any number of axes: four in the VTM, two in the decoder."""

import math

import einops
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from fewshot_jax.errors import require
from vat_jax.aggregator import Aggregator
from vat_jax.layers import check_heads, dense, feed_forward, norm, normal


def _patterns(axes: int) -> tuple[str, str]:
    """For two axes: "b (n0 w0) (n1 w1) d" and "b (n0 n1) (w0 w1) d"."""
    grid, windows, tokens = (
        " ".join(form.format(i) for i in range(axes)) for form in ("(n{0} w{0})", "n{0}", "w{0}")
    )
    return f"b {grid} d", f"b ({windows}) ({tokens}) d"


def partition(
    x: Shaped[Array, "batch *grid dim"], window: int
) -> Shaped[Array, "batch windows tokens dim"]:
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
) -> Int[Array, "windows tokens"]:
    """Labels each token by the axes on which the roll carried it round to the far side."""
    wrapped = [index >= side - shift for index, side in zip(np.indices(shape), shape, strict=True)]
    labels = sum(flag << axis for axis, flag in enumerate(wrapped))
    return partition(jnp.asarray(labels, jnp.int8)[None, ..., None], window)[0, ..., 0]


class WindowLayer(nn.Module):
    """A pre-norm transformer layer within each window."""

    heads: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch windows tokens dim"],
        regions: Int[Array, "windows tokens"] | None,
        bias: Float[Array, "heads tokens tokens"],
    ) -> Float[Array, "batch windows tokens dim"]:
        dim = x.shape[-1]
        qkv = dense(norm(x, "norm1"), 3 * dim, "qkv")
        q, k, v = einops.rearrange(qkv, "b n t (qkv h c) -> qkv b n h t c", qkv=3, h=self.heads)
        logits = jnp.einsum("bnhic,bnhjc->bnhij", q * q.shape[-1] ** -0.5, k) + bias
        if regions is not None:
            logits -= 100 * (regions[:, None, :, None] != regions[:, None, None, :])
        attention = nn.softmax(logits).astype(x.dtype)
        if not self.is_initializing():
            self.sow("attention", "weights", attention)
        y = jnp.einsum("bnhij,bnhjc->bnhic", attention, v)
        x += dense(einops.rearrange(y, "b n h t c -> b n t (h c)"), dim, "proj")
        return feed_forward(x)


def _in_chunks(
    layer: WindowLayer,
    x: Float[Array, "batch windows tokens dim"],
    regions: Int[Array, "windows tokens"] | None,
    bias: Float[Array, "heads tokens tokens"],
    size: int,
) -> Float[Array, "batch windows tokens dim"]:
    """Runs `layer` on `size` windows at a time, and recomputes them in the backward pass.

    The attention weights then never exist all at once. The batch axis, which is the sharded one,
    is left whole.
    """

    def step(layer: WindowLayer, _: None, chunk: tuple[Array, Array | None]) -> tuple[None, Array]:
        return None, layer(*chunk, bias)

    scan = nn.scan(
        nn.remat(step, prevent_cse=False),
        variable_broadcast="params",
        split_rngs={"params": False},
        check_constancy_invariants=False,
    )
    x = einops.rearrange(x, "b (chunks n) t d -> chunks b n t d", n=size)
    regions = None if regions is None else regions.reshape(len(x), size, -1)
    _, x = scan(layer, None, (x, regions))
    return einops.rearrange(x, "chunks b n t d -> b (chunks n) t d")


class SwinBlock(nn.Module):
    heads: int
    window: int
    shift: int
    chunk: int | None = None  # About how many tokens of an episode to process at a time.

    @nn.compact
    def __call__(self, x: Float[Array, "batch *grid dim"]) -> Float[Array, "batch *grid dim"]:
        shape, axes = x.shape[1:-1], tuple(range(1, x.ndim - 1))
        table = self.param("bias_table", normal, ((2 * self.window - 1) ** len(axes), self.heads))
        bias = table.T[:, relative_positions(self.window, len(axes))]
        regions = wrapped_regions(shape, self.window, self.shift) if self.shift else None
        layer = WindowLayer(self.heads, name="layer")

        x = partition(jnp.roll(x, -self.shift, axes), self.window)
        _, windows, tokens, _ = x.shape
        size = math.gcd(windows, max(self.chunk // tokens, 1)) if self.chunk else windows
        if size == windows or self.is_initializing() or self.is_mutable_collection("attention"):
            x = layer(x, regions, bias)
        else:
            x = _in_chunks(layer, x, regions, bias, size)
        return jnp.roll(merge(x, self.window, shape), self.shift, axes)


class Swin(Aggregator):
    """Blocks whose windows are shifted in turn. There is no final norm."""

    @nn.compact
    def __call__(self, x: Float[Array, "batch *grid dim"]) -> Float[Array, "batch *grid dim"]:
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
            x = SwinBlock(self.heads, window, shift * (i % 2), self.chunk, name=f"block{i}")(x)
        return x
