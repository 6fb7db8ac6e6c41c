"""The VCM for a CPU, where writing out a volume costs about as much as convolving it.

Only the convolutions' results are kept. Norm, ReLU and pooling happen as the next one reads them.
"""

import functools
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fewshot_jax.protocols import Tree
from vat_jax.correlation import Correlation, Volume, formed, max_pool
from vat_jax.kernels.chunks import Chunk, sweep
from vat_jax.kernels.conv4d import Conv4d, Flat, Plane, Weights
from vat_jax.kernels.norm import Norm, group_norm
from vat_jax.kernels.streaming import pool_each, stream


def by_patches(params: Tree, x: Volume | Correlation, stages: Sequence[Sequence[int]]) -> Volume:
    """Equals `VCM` with the separable convolution, on its parameters."""
    _, hq, wq, hs, ws, dim = x.shape
    norm = None
    for i, (channels, query, support, groups) in enumerate(stages):
        conv = Conv4d(Plane(hq, wq, query), Plane(hs, ws, support), dim)
        weights = _weights(params[f"conv{i}"], x.dtype)
        if norm is None:
            steps = query, support
            both = stream(x, *steps) if isinstance(x, Correlation) else pool_each(x, *steps)
            y = _convolve(conv, *map(_flat, both), weights)
        elif query > 1:
            for_query, for_support = (
                _pool_and_activate(norm, y, (hq, wq, hs, ws), *strides)
                for strides in ((1, support), (query, 1))
            )
            y = _convolve(conv, for_query, for_support, weights)
        else:
            y = _activate_and_convolve(conv, norm, y, weights)
        norm = group_norm(params[f"norm{i}"], y, groups)
        hq, wq, hs, ws, dim = hq // query, wq // query, hs // support, ws // support, channels
    return formed(x) if norm is None else norm.activate(y).reshape(-1, hq, wq, hs, ws, dim)


def _pool_and_activate(norm: Norm, x: Flat, grid: Sequence[int], query: int, support: int) -> Flat:
    """Pools first, as the plain `NormAndRelu` does, and for its reason."""
    sign = jnp.where(norm.scale < 0, -1, 1).astype(x.dtype)
    volume = (sign * x).reshape(len(x), *grid, -1)
    return norm.activate(sign * _flat(max_pool(volume, query, support)))


def _flat(x: Volume) -> Flat:
    return einops.rearrange(x, "b hq wq hs ws d -> b (hq wq) (hs ws) d")


def _weights(conv: Tree, dtype: DTypeLike) -> Weights:
    query, support = conv["query"], conv["support"]
    kernels = (einops.rearrange(c["kernel"], "i j d c -> (i j d) c") for c in (query, support))
    return Weights(*(w.astype(dtype) for w in (*kernels, query["bias"] + support["bias"])))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(conv: Conv4d, for_query: Flat, for_support: Flat, weights: Weights) -> Flat:
    return conv(for_query, lambda chunk: chunk.of(for_support), weights)


def _convolve_backward(conv: Conv4d, inputs: Tree, dy: Flat) -> tuple[Flat, Flat, Weights]:
    """XLA drops the first two loops where the input is a frozen backbone's correlation."""
    for_query, for_support, weights = inputs

    def step(chunk: Chunk) -> tuple[Flat, Tree]:
        return conv.support_gradient(weights, chunk.of(dy)), ()

    return (
        conv.query_gradient(weights, dy),
        sweep(step, dy.shape[1], conv.limit, dy)[0],
        conv.weights_gradient(for_query, lambda chunk: chunk.of(for_support), dy),
    )


_convolve.defvjp(lambda conv, *inputs: (_convolve(conv, *inputs), inputs), _convolve_backward)


def _read(plane: Plane, norm: Norm, x: Flat) -> tuple[Flat, Flat]:
    """`pool_each` of the activations, for a query stride of 1."""
    grid = (1, x.shape[1], plane.height, plane.width)
    return _pool_and_activate(norm, x, grid, 1, plane.stride), norm.activate(x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _activate_and_convolve(conv: Conv4d, norm: Norm, x: Flat, weights: Weights) -> Flat:
    return _forward(conv, norm, x, weights)[0]


def _forward(conv: Conv4d, norm: Norm, x: Flat, weights: Weights) -> tuple[Flat, Tree]:
    def step(chunk: Chunk) -> tuple[Flat, Tree]:
        return _read(conv.support, norm, chunk.of(x))[0], ()

    for_query, _ = sweep(step, x.shape[1], conv.limit, x)
    y = conv(for_query, lambda chunk: norm.activate(chunk.of(x)), weights)
    return y, (norm, x, weights, for_query)


def _backward(conv: Conv4d, kept: Tree, dy: Flat) -> tuple[Norm, Flat, Weights]:
    norm, x, weights, for_query = kept
    of_query = conv.query_gradient(weights, dy)

    def step(chunk: Chunk) -> tuple[Flat, Norm]:
        _, vjp = jax.vjp(functools.partial(_read, conv.support), norm, chunk.of(x))
        return vjp((chunk.of(of_query), conv.support_gradient(weights, chunk.of(dy))))[::-1]

    dx, dnorm = sweep(step, x.shape[1], conv.limit, of_query)
    return dnorm, dx, conv.weights_gradient(for_query, lambda c: norm.activate(c.of(x)), dy)


_activate_and_convolve.defvjp(_forward, _backward)
