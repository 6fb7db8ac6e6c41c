"""The VCM for a CPU, where writing out a volume costs about as much as convolving it.

Only the convolutions' results are kept. Norm, ReLU and pooling happen as the next one reads them.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from fewshot_jax.layers import EPSILON
from fewshot_jax.layers.correlation import Correlation, Embedded, Volume, formed, max_pool
from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import Chunk, joined, sweep
from vat_jax.kernels.conv4d import Conv4d, Convolved, Flat, Plane, Weights
from vat_jax.kernels.streaming import pool_each, stream

Channels = Float[Array, "batch 1 1 dim"]
Moments = tuple[Channels, Channels]

_ELEMENTS = 2**18  # In a chunk of an episode's volume.


class Norm(NamedTuple):
    mean: Channels
    scale: Channels
    bias: Float[Array, " dim"]

    def activate(self, x: Flat) -> Flat:
        return jax.nn.relu((x - self.mean) * self.scale + self.bias).astype(x.dtype)

    def pool(self, x: Flat, grid: Sequence[int], query: int, support: int) -> Flat:
        """Pools before it activates, as the plain `NormAndRelu` does, and for its reason."""
        sign = jnp.where(self.scale < 0, -1, 1).astype(x.dtype)
        volume = (sign * x).reshape(len(x), *grid, -1)
        return self.activate(sign * _flat(max_pool(volume, query, support)))


def by_patches(params: Tree, x: Volume | Correlation, stages: Sequence[Sequence[int]]) -> Embedded:
    """Equals `VCM` with the separable convolution, on its parameters."""
    volume, norm = jax.eval_shape(formed, x), None
    _, hq, wq, hs, ws, dim = volume.shape
    for i, (channels, query, support, groups) in enumerate(stages):
        conv = Conv4d(Plane(hq, wq, query), Plane(hs, ws, support), dim)
        weights = _weights(params[f"conv{i}"], volume.dtype)
        if norm is None:
            steps = query, support
            both = stream(x, *steps) if isinstance(x, Correlation) else pool_each(x, *steps)
            y = _convolve(conv, *map(_flat, both), weights)
        elif query > 1:
            pool = functools.partial(norm.pool, y, (hq, wq, hs, ws))
            y = _convolve(conv, pool(1, support), pool(query, 1), weights)
        else:
            y = _activate_and_convolve(conv, norm, y, weights)
        norm = group_norm(params[f"norm{i}"], y, groups)
        hq, wq, hs, ws, dim = hq // query, wq // query, hs // support, ws // support, channels
    return formed(x) if norm is None else norm.activate(y).reshape(-1, hq, wq, hs, ws, dim)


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

    def step(chunk: Chunk) -> Tree:
        y = chunk.of(x).astype(jnp.float32)
        return y.mean(2, keepdims=True), y.var(2, keepdims=True)

    means, variances = joined(step, x, _ELEMENTS // math.prod(x.shape[2:]))
    between = means.var(1, keepdims=True)
    return means.mean(1, keepdims=True), variances.mean(1, keepdims=True) + between


def _moments_forward(x: Flat) -> tuple[Moments, tuple[Flat, Channels]]:
    mean, variance = _moments(x)
    return (mean, variance), (x, mean)


def _moments_backward(kept: tuple[Flat, Channels], cotangents: Moments) -> tuple[Flat]:
    x, mean = kept
    dmean, dvariance = (d / math.prod(x.shape[1:3]) for d in cotangents)
    return ((dmean + 2 * dvariance * (x - mean)).astype(x.dtype),)


_moments.defvjp(_moments_forward, _moments_backward)


def _flat(x: Volume) -> Flat:
    return einops.rearrange(x, "b hq wq hs ws d -> b (hq wq) (hs ws) d")


def _weights(conv: Tree, dtype: DTypeLike) -> Weights:
    query, support = conv["query"], conv["support"]
    kernels = (einops.rearrange(c["kernel"], "i j d c -> (i j d) c") for c in (query, support))
    return Weights(*(w.astype(dtype) for w in (*kernels, query["bias"] + support["bias"])))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(conv: Conv4d, for_query: Flat, for_support: Flat, weights: Weights) -> Convolved:
    return conv(for_query, lambda chunk: chunk.of(for_support), weights)


def _convolve_backward(conv: Conv4d, inputs: Tree, dy: Convolved) -> tuple[Flat, Flat, Weights]:
    """XLA drops the first two loops where the input is a frozen backbone's correlation."""
    for_query, for_support, weights = inputs
    return (
        conv.query_gradient(weights, dy),
        joined(lambda chunk: conv.support_gradient(weights, chunk.of(dy)), dy, conv.limit),
        conv.weights_gradient(for_query, lambda chunk: chunk.of(for_support), dy),
    )


_convolve.defvjp(lambda conv, *inputs: (_convolve(conv, *inputs), inputs), _convolve_backward)


def _read(plane: Plane, norm: Norm, x: Flat) -> tuple[Flat, Flat]:
    """`pool_each` of the activations, for a query stride of 1."""
    grid = (1, x.shape[1], plane.height, plane.width)
    return norm.pool(x, grid, 1, plane.stride), norm.activate(x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _activate_and_convolve(conv: Conv4d, norm: Norm, x: Flat, weights: Weights) -> Convolved:
    return _forward(conv, norm, x, weights)[0]


def _forward(conv: Conv4d, norm: Norm, x: Flat, weights: Weights) -> tuple[Convolved, Tree]:
    for_query = joined(lambda chunk: _read(conv.support, norm, chunk.of(x))[0], x, conv.limit)
    y = conv(for_query, lambda chunk: norm.activate(chunk.of(x)), weights)
    return y, (norm, x, weights, for_query)


def _backward(conv: Conv4d, kept: Tree, dy: Convolved) -> tuple[Norm, Flat, Weights]:
    norm, x, weights, for_query = kept
    of_query = conv.query_gradient(weights, dy)

    def step(chunk: Chunk) -> tuple[Flat, Norm]:
        _, vjp = jax.vjp(functools.partial(_read, conv.support), norm, chunk.of(x))
        return vjp((chunk.of(of_query), conv.support_gradient(weights, chunk.of(dy))))[::-1]

    dx, dnorm = sweep(step, x.shape[1], conv.limit, of_query)
    return dnorm, dx, conv.weights_gradient(for_query, lambda c: norm.activate(c.of(x)), dy)


_activate_and_convolve.defvjp(_forward, _backward)
