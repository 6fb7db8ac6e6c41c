"""The Volumetric Convolution Module, which embeds a correlation volume (section 3.4.2).

Each step works with the query's axes as one. A TPU then fills its 128 lanes with that axis, where
it would pad any other to four times its size.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.errors import require
from fewshot_jax.layers import EPSILON, conv, fan_in_uniform
from fewshot_jax.layers.correlation import Correlation, Embedded, Pooled, Volume, formed, max_pool
from vat_jax.kernels import PLAIN, Kernels, native
from vat_jax.kernels.vcm import by_planes

Planes = Float[Array, "_planes _hs _ws dim"]
Pool = Callable[[int, int], Volume]  # Gives a volume, max-pooled by a query and a support stride.


class Stage(NamedTuple):
    channels: int
    query_stride: int
    support_stride: int
    groups: int


def strides(stages: tuple[Stage, ...]) -> tuple[int, int]:
    """Returns how much the stages together shrink the query's axes, and the support's."""
    return math.prod(s.query_stride for s in stages), math.prod(s.support_stride for s in stages)


class SeparableConv4d(nn.Module):
    """The released code's: a 3×3 convolution over the query plus one over the support."""

    stage: Stage
    kernels: Kernels = PLAIN

    @nn.compact
    def __call__(self, pool: Pool) -> Volume:
        channels, query_stride, support_stride, _ = self.stage
        if self.kernels.conv4d == "native" and not self.is_initializing():
            return native.convolve(self.variables["params"], pool, query_stride, support_stride)
        query, support = pool(1, support_stride), pool(query_stride, 1)
        shape = (*support.shape[:3], *query.shape[3:5], channels)
        query = einops.rearrange(query, "b hq wq hs ws d -> (b hs ws) hq wq d")
        query = conv(query, channels, 3, stride=query_stride, name="query")
        query = einops.rearrange(query, "(b s) hq wq d -> (b hq wq) s d", b=shape[0])
        support = einops.rearrange(support, "b hq wq hs ws d -> (b hq wq) hs ws d")
        support = conv(support, channels, 3, stride=support_stride, name="support")
        return (query.reshape(support.shape) + support).reshape(shape)


class FullConv4d(nn.Module):
    """The paper's: max-pooling, then a 3×3×3×3 kernel."""

    stage: Stage
    kernels: Kernels = PLAIN  # It has one form.

    @nn.compact
    def __call__(self, pool: Pool) -> Volume:
        x = pool(self.stage.query_stride, self.stage.support_stride)
        _, hq, wq, hs, ws, dim = x.shape
        init = functools.partial(fan_in_uniform(3**4 * dim), dtype=jnp.float32)
        kernel = self.param("kernel", init, (3, 3, 3, 3, dim, self.stage.channels)).astype(x.dtype)
        y = self.param("bias", init, (self.stage.channels,))  # As in `conv`, it stays float32.

        # cuDNN stops at three axes, so each query tap is a 2D convolution over the support.
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0), (0, 0)))
        for i, j in itertools.product(range(3), repeat=2):
            tap = padded[:, i : i + hq, j : j + wq].reshape(-1, hs, ws, dim)
            y += jax.lax.conv_general_dilated(
                tap, kernel[i, j], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
        return y.astype(x.dtype).reshape(*x.shape[:-1], -1)


CONVOLUTIONS = {"separable": SeparableConv4d, "full": FullConv4d}


class NormAndRelu(nn.Module):
    """Group norm over the whole volume. Flax's sums millions of terms at once, and loses digits.

    Returns `max_pool` of the activations, as a function of the strides. It pools before it
    activates: a maximum's gradient looks for its equal among the inputs, and XLA would compute the
    activations again for that, and may round them otherwise. A change of sign is exact.
    """

    groups: int

    @nn.compact
    def __call__(self, x: Volume) -> Pool:
        def group_mean(y: Planes) -> Float[Array, "batch dim"]:
            means = y.mean((1, 2)).reshape(len(x), -1, self.groups, y.shape[-1] // self.groups)
            return means.mean((1, 3)).repeat(means.shape[-1], axis=1)

        def spread(values: Float[Array, "batch dim"], y: Planes) -> Float[Array, "_planes 1 1 dim"]:
            return einops.repeat(values, "b d -> (b q) 1 1 d", q=len(y) // len(x))

        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        planes = x.reshape(-1, *x.shape[3:])
        mean = group_mean(planes.astype(jnp.float32))
        gain = scale * jax.lax.rsqrt(group_mean((planes - spread(mean, planes)) ** 2) + EPSILON)
        sign = jnp.where(scale < 0, -1, 1).astype(x.dtype)  # Where negative, the least input wins.

        # Or a fused kernel may hold bfloat16 sums more precisely than their stored maximum.
        bits = jnp.finfo(x.dtype)
        signed = jax.lax.reduce_precision(sign * planes, bits.nexp, bits.nmant)

        def pool(query: int, support: int) -> Pooled:
            pooled = max_pool(signed.reshape(x.shape), query, support)
            y = sign * pooled.reshape(-1, *pooled.shape[3:])
            y = (y - spread(mean, y)) * spread(gain, y) + bias
            return nn.relu(y).astype(x.dtype).reshape(pooled.shape)

        return pool


class VCM(nn.Module):
    stages: tuple[Stage, ...]
    conv4d: str = "separable"
    kernels: Kernels = PLAIN

    @nn.compact
    def __call__(self, x: Volume | Correlation) -> Embedded:
        grid = np.array(jax.eval_shape(formed, x).shape[1:-1])
        for stage in self.stages:
            steps = np.repeat([stage.query_stride, stage.support_stride], 2)
            require(
                not (grid % steps).any() and stage.channels % stage.groups == 0,
                f"{stage} of {self.name} does not fit its {grid.tolist()} grid: strides must "
                "divide the grid, and groups the channels. Change model.grids or model.vcm.",
            )
            grid //= steps
        by_hand = self.kernels.conv4d == "planes" and self.conv4d == "separable"
        if by_hand and not self.is_initializing():
            return by_planes(self.variables["params"], x, self.stages)

        pool: Pool = functools.partial(max_pool, formed(x))
        for i, stage in enumerate(self.stages):
            y = CONVOLUTIONS[self.conv4d](stage, self.kernels, name=f"conv{i}")(pool)
            pool = NormAndRelu(stage.groups, name=f"norm{i}")(y)
        return pool(1, 1)
