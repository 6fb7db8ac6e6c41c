"""The VCM for a CPU: each distinct plane of a convolution is one matrix product.

Only the convolutions' results are kept. Norm, ReLU and pooling happen as the next one reads them.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from fewshot_jax.layers import EPSILON
from fewshot_jax.layers.correlation import Correlation, Embedded, Volume, formed
from fewshot_jax.protocols import Tree
from vat_jax.kernels import planes
from vat_jax.kernels.chunks import Rows, map_chunks
from vat_jax.kernels.planes import Planes, Values

Channels = Float[Array, "batch dim"]
Moments = Float[Array, "batch positions dim"]
Patches = Float[Array, "batch planes _taps _query"]

_ELEMENTS = 2**20  # Of the patches of one episode's chunk.


class Norm(NamedTuple):
    mean: Channels
    scale: Channels
    bias: Channels

    def activate(self, x: Float[Array, "batch ... dim query"]) -> Float[Array, "batch ... query"]:
        mean, scale, bias = (jnp.expand_dims(c, (*range(1, x.ndim - 2), -1)) for c in self)
        return jax.nn.relu((x - mean) * scale + bias).astype(x.dtype)


def by_planes(params: Tree, x: Volume | Correlation, stages: Sequence[Sequence[int]]) -> Embedded:
    """Equals `VCM` with the separable convolution, on its parameters."""
    _, hq, wq, *_ = jax.eval_shape(formed, x).shape
    strides, norm = [*(stage[1] for stage in stages), 1], None
    if isinstance(x, Correlation):
        volume = planes.of_correlation(x, strides[0])
    else:
        volume = planes.of_volume(x, strides[0])
    for i, (_, query, support, groups) in enumerate(stages):
        hq, wq = hq // query, wq // query
        conv = Conv4d(hq, wq, query, support, strides[i + 1])
        volume, means, variances = conv(params[f"conv{i}"], norm, volume)
        norm = group_norm(params[f"norm{i}"], means, variances, groups)
    values, slots = volume
    y = map_chunks(lambda n, x, _: n.activate(x).mT, 8, norm, values, slots.ravel(), slots.size)
    return einops.rearrange(y, "b (hs ws) (hq wq) d -> b hq wq hs ws d", hq=hq, hs=len(slots))


def group_norm(params: Tree, means: Moments, variances: Moments, groups: int) -> Norm:
    def group_mean(y: Moments) -> Channels:
        means = einops.reduce(y, "b s (g c) -> b g", "mean", g=groups)
        return jnp.repeat(means, y.shape[-1] // groups, axis=-1)

    mean = group_mean(means)
    variance = group_mean(variances + (means - mean[:, None]) ** 2)
    bias = jnp.broadcast_to(params["bias"], mean.shape)
    return Norm(mean, params["scale"] * jax.lax.rsqrt(variance + EPSILON), bias)


class Conv4d(NamedTuple):
    """A 3×3 over the query, pooled over the support, plus one the other way round."""

    height: int  # Of the result's query.
    width: int
    query_stride: int
    support_stride: int
    next_stride: int  # Over the query, of whatever reads the result.

    def __call__(
        self, params: Tree, norm: Norm | None, x: Planes
    ) -> tuple[Planes, Moments, Moments]:
        """Also returns each plane's means and variances, which cost little while it is cached."""
        stride, padding = self.support_stride, x.values.shape[1]
        side = max(3, stride + 1)  # Of what a position's taps and its pooling cover together.
        places = np.pad(np.arange(x.slots.size).reshape(x.slots.shape), 1, constant_values=padding)
        near = np.lib.stride_tricks.sliding_window_view(places, (side, side))[::stride, ::stride]
        keys = jnp.take(x.slots, near.reshape(-1, side**2), fill_value=padding)
        rows, slots, count = planes.distinct(keys)

        def step(shared: Tree, near: Array, rows: Rows) -> tuple[Values, Moments, Moments]:
            kernels, bias, norm = shared
            near = norm.activate(near) if norm else near
            patches = self._patches(jnp.where((rows < padding)[..., None, None], near, 0))
            y = sum(map(_product, kernels, patches), bias[:, None])
            grid = y.astype(near.dtype).reshape(*y.shape[:-1], self.height, self.width)
            return planes.in_phases(grid, self.next_stride), y.mean(-1), y.var(-1)

        both = params["query"], params["support"]
        kernels = [einops.rearrange(c["kernel"], "i j d c -> c (i j d)") for c in both]
        shared = optax.tree.cast(kernels, x.values.dtype), sum(c["bias"] for c in both), norm
        limit = _ELEMENTS // (2 * kernels[0].shape[1] * self.height * self.width)
        rows = rows.reshape(-1, side, side)
        values, means, variances = map_chunks(step, limit, shared, x.values, rows, count)
        return Planes(values, slots.reshape(near.shape[:2])), means[:, slots], variances[:, slots]

    def _patches(self, near: Float[Array, "batch planes side side dim _phases"]) -> list[Patches]:
        stride, size = self.query_stride, self.height * self.width
        phases = jnp.split(near[:, :, :3, :3], stride**2, axis=-1)
        cell = range(1, self.support_stride + 1)
        pooled = _largest([near[:, :, i, j] for i in cell for j in cell])

        # On a flat plane a tap is a run of one phase, less what wrapped round from the next row.
        width, taps = self.width, [divmod(tap, stride) for tap in (-1, 0, 1)]
        pooled = pooled.reshape(*pooled.shape[:-1], stride, stride, size)
        padded = jnp.pad(pooled, [(0, 0)] * 5 + [(width + 1, width + 1)])
        places = np.arange(size + 2 * width)
        columns = [
            padded[..., phase, right + 1 : right + 1 + len(places)]
            * np.isin(places % width + right, range(width)).astype(near.dtype)
            for right, phase in taps
        ]
        across = jnp.stack(columns, axis=2)
        rows = [across[..., phase, (down + 1) * width :][..., :size] for down, phase in taps]
        return [
            x.reshape(*near.shape[:2], -1, size) for x in (jnp.stack(rows, 2), _largest(phases))
        ]


def _product(kernel: Float[Array, "channels _taps"], patches: Patches) -> Values:
    kernel = jnp.broadcast_to(kernel, (*patches.shape[:2], *kernel.shape))  # So none is transposed.
    return jnp.einsum("bnck,bnkq->bncq", kernel, patches, preferred_element_type=jnp.float32)


def _largest(xs: Sequence[Array]) -> Array:
    """`maximum`'s gradient looks for its equal among inputs that XLA may round anew, and misses."""
    return functools.reduce(lambda a, b: jnp.where(b > a, b, a), xs)
