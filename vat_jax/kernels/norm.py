"""Group norm as three numbers for each channel, which the next reader of the volume applies."""

import math
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers import EPSILON
from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import Chunk, sweep
from vat_jax.kernels.conv4d import Flat

Channels = Float[Array, "batch 1 1 dim"]
Moments = tuple[Channels, Channels]

_ELEMENTS = 2**18  # In a chunk of an episode's volume.


class Norm(NamedTuple):
    mean: Channels
    scale: Channels
    bias: Float[Array, " dim"]

    def activate(self, x: Flat) -> Flat:
        return jax.nn.relu((x - self.mean) * self.scale + self.bias).astype(x.dtype)


def group_norm(params: Tree, x: Flat, groups: int) -> Norm:
    def group_mean(y: Channels) -> Channels:
        means = einops.reduce(y, "... (g c) -> ... g", "mean", g=groups)
        return jnp.repeat(means, y.shape[-1] // groups, axis=-1)

    means, variances = _moments(x)
    mean = group_mean(means)
    variance = group_mean(variances + (means - mean) ** 2)
    return Norm(mean, params["scale"] * jax.lax.rsqrt(variance + EPSILON), params["bias"])


@jax.custom_vjp
def _moments(x: Flat) -> Moments:
    """Returns each channel's mean and variance. One pass finds them for each query position."""

    def step(chunk: Chunk) -> tuple[Tree, Tree]:
        y = chunk.of(x).astype(jnp.float32)
        return (y.mean(2, keepdims=True), y.var(2, keepdims=True)), ()

    (means, variances), _ = sweep(step, x.shape[1], _ELEMENTS // math.prod(x.shape[2:]), x)
    between = means.var(1, keepdims=True)
    return means.mean(1, keepdims=True), variances.mean(1, keepdims=True) + between


def _forward(x: Flat) -> tuple[Moments, tuple[Flat, Channels]]:
    mean, variance = _moments(x)
    return (mean, variance), (x, mean)


def _backward(kept: tuple[Flat, Channels], cotangents: Moments) -> tuple[Flat]:
    x, mean = kept
    dmean, dvariance = (d / math.prod(x.shape[1:3]) for d in cotangents)
    return ((dmean + 2 * dvariance * (x - mean)).astype(x.dtype),)


_moments.defvjp(_forward, _backward)
