"""The Volumetric Convolution Module, which embeds a correlation volume (section 3.4.2).

Each step works with the query's axes as one. A TPU then fills its 128 lanes with that axis, where
it would pad any other to four times its size.
"""

import itertools
import math
from typing import NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fewshot_jax.errors import require
from fewshot_jax.layers import EPSILON, conv, fan_in_uniform
from vat_jax.correlation import Correlation, formed, max_pool, pool_each
from vat_jax.correlation import Volume as Volume
from vat_jax.tuned.vcm import tuned_vcm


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

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        channels, query_stride, support_stride, _ = self.stage
        query, support = pool_each(x, query_stride, support_stride)
        shape = (*support.shape[:3], *query.shape[3:5], channels)
        query = einops.rearrange(query, "b hq wq hs ws d -> (b hs ws) hq wq d")
        query = conv(query, channels, 3, stride=query_stride, name="query")
        query = einops.rearrange(query, "(b s) hq wq d -> (b hq wq) s d", b=len(x))
        support = einops.rearrange(support, "b hq wq hs ws d -> (b hq wq) hs ws d")
        support = conv(support, channels, 3, stride=support_stride, name="support")
        return (query.reshape(support.shape) + support).reshape(shape)


class FullConv4d(nn.Module):
    """The paper's: max-pooling, then a 3×3×3×3 kernel."""

    stage: Stage

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        x = max_pool(x, self.stage.query_stride, self.stage.support_stride)
        _, hq, wq, hs, ws, dim = x.shape
        init = fan_in_uniform(3**4 * dim)
        kernel = self.param("kernel", init, (3, 3, 3, 3, dim, self.stage.channels)).astype(x.dtype)
        y = self.param("bias", init, (self.stage.channels,)).astype(x.dtype)

        # cuDNN stops at three axes, so each query tap is a 2D convolution over the support.
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0), (0, 0)))
        for i, j in itertools.product(range(3), repeat=2):
            tap = padded[:, i : i + hq, j : j + wq].reshape(-1, hs, ws, dim)
            y += jax.lax.conv_general_dilated(
                tap, kernel[i, j], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
        return y.reshape(*x.shape[:-1], -1)


CONVOLUTIONS = {"separable": SeparableConv4d, "full": FullConv4d}


class NormAndRelu(nn.Module):
    """Group norm over the whole volume. Flax's sums millions of terms at once, and loses digits."""

    groups: int

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        def group_mean(y: Float[Array, "planes hs ws dim"]) -> Float[Array, "planes 1 1 dim"]:
            sizes = {"q": len(y) // len(x), "c": y.shape[-1] // self.groups}
            groups = einops.reduce(y.mean((1, 2)), "(b q) (g c) -> b g", "mean", **sizes)
            return einops.repeat(groups, "b g -> (b q) 1 1 (g c)", **sizes)

        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        y = einops.rearrange(x, "b hq wq hs ws d -> (b hq wq) hs ws d").astype(jnp.float32)
        y -= group_mean(y)
        y = y * (scale * jax.lax.rsqrt(group_mean(y**2) + EPSILON)) + bias
        return nn.relu(y).astype(x.dtype).reshape(x.shape)


class VCM(nn.Module):
    stages: tuple[Stage, ...]
    conv4d: str = "separable"
    tuned: bool = False

    @nn.compact
    def __call__(self, x: Volume | Correlation) -> Volume:
        grid = np.array(x.shape[1:-1])
        for stage in self.stages:
            steps = np.repeat([stage.query_stride, stage.support_stride], 2)
            require(
                not (grid % steps).any() and stage.channels % stage.groups == 0,
                f"{stage} of {self.name} does not fit its {grid.tolist()} grid: strides must "
                "divide the grid, and groups the channels. Change model.grids or model.vcm.",
            )
            grid //= steps
        if self.tuned and self.conv4d == "separable" and not self.is_initializing():
            return tuned_vcm(self.variables["params"], x, self.stages)

        x = formed(x)
        for i, stage in enumerate(self.stages):
            x = CONVOLUTIONS[self.conv4d](stage, name=f"conv{i}")(x)
            x = NormAndRelu(stage.groups, name=f"norm{i}")(x)
        return x
