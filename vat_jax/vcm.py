"""The Volumetric Convolution Module, which embeds a correlation volume (section 3.4.2)."""

import itertools
import math
from typing import NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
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


def _swap(x: Volume) -> Volume:
    return einops.rearrange(x, "b hq wq hs ws d -> b hs ws hq wq d")


class SeparableConv4d(nn.Module):
    """The released code's: a 3×3 convolution over the query plus one over the support."""

    stage: Stage

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        channels, query_stride, support_stride, _ = self.stage
        query, support = pool_each(x, query_stride, support_stride)
        query = _swap(conv(_swap(query), channels, 3, stride=query_stride, name="query"))
        return query + conv(support, channels, 3, stride=support_stride, name="support")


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


class GroupNorm(nn.Module):
    """Over the whole volume. Flax's sums its millions of terms in one go, and loses two digits."""

    groups: int

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        def group_mean(y: Volume) -> Float[Array, "batch 1 1 1 1 dim"]:
            channels = y.mean((3, 4), keepdims=True).mean((1, 2), keepdims=True)
            groups = einops.reduce(channels, "... (g c) -> ... g", "mean", g=self.groups)
            return jnp.repeat(groups, y.shape[-1] // self.groups, axis=-1)

        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        y = x.astype(jnp.float32)
        y -= group_mean(y)
        return (y * (scale * jax.lax.rsqrt(group_mean(y**2) + EPSILON)) + bias).astype(x.dtype)


class VCM(nn.Module):
    stages: tuple[Stage, ...]
    conv4d: str = "separable"
    tuned: bool = False

    @nn.compact
    def __call__(self, x: Volume | Correlation) -> Volume:
        if self.tuned and self.conv4d == "separable" and not self.is_initializing():
            return tuned_vcm(self.variables["params"], x, self.stages)
        x = formed(x)
        for i, stage in enumerate(self.stages):
            require(
                x.shape[1] % stage.query_stride == x.shape[3] % stage.support_stride == 0
                and stage.channels % stage.groups == 0,
                f"{stage} of {self.name} does not fit its {list(x.shape[1:-1])} grid: strides must "
                "divide the grid, and groups the channels. Change model.grids or model.vcm.",
            )
            x = CONVOLUTIONS[self.conv4d](stage, name=f"conv{i}")(x)
            x = nn.relu(GroupNorm(stage.groups, name=f"norm{i}")(x))
        return x
