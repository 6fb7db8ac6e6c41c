"""The separable 4D convolution as matrix products, in the volume's own layout.

A few query positions at a time gather their 3×3 neighbourhoods. XLA's CPU convolution uses one
core on planes as small as these, and its gradient is slower still.
"""

import math
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from fewshot_jax.protocols import Tree
from vat_jax.correlation import Volume
from vat_jax.tuned.chunks import Chunk, sweep

Flat = Float[Array, "batch query support dim"]
Table = Int[np.ndarray, "positions 9"]  # One past the last position stands for the padding.

_ROWS, _ELEMENTS = 4096, 2**19  # The most that one product's patches may have.


class Weights(NamedTuple):
    query: Float[Array, "9*dim channels"]
    support: Float[Array, "9*dim channels"]
    bias: Float[Array, " channels"]


def _neighbours(shape: tuple[int, ...], output: tuple[int, ...]) -> Table:
    """Returns the position that each output reads through each tap."""
    count, stride = math.prod(shape), shape[0] // output[0]
    padded = np.pad(np.arange(count).reshape(shape), 1, constant_values=count)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    return windows[::stride, ::stride].reshape(-1, 9)


def _readers(table: Table, count: int) -> Table:
    """Inverts `_neighbours`: the output that reads each position through each tap."""
    readers = np.full((count + 1, 9), len(table))
    readers[table, np.arange(9)] = np.arange(len(table))[:, None]
    return readers[:-1]


def _plan(for_query: Volume, for_support: Volume) -> tuple[Table, Table, int]:
    """Returns both tables, and how many query positions to take at a time."""
    query = _neighbours(for_query.shape[1:3], for_support.shape[1:3])
    support = _neighbours(for_support.shape[3:5], for_query.shape[3:5])
    return query, support, min(_ROWS, _ELEMENTS // (9 * for_query.shape[-1])) // len(support)


def _flat(x: Volume) -> Flat:
    return einops.rearrange(x, "b hq wq hs ws d -> b (hq wq) (hs ws) d")


def _query_patches(x: Flat, table: Table, chunk: Chunk) -> Float[Array, "rows 9*dim"]:
    patches = jnp.take(x, chunk.of(table[None])[0], axis=1, fill_value=0)
    return einops.rearrange(patches, "b q tap s d -> (b q s) (tap d)")


def _support_patches(x: Flat, table: Table, chunk: Chunk) -> Float[Array, "rows 9*dim"]:
    patches = jnp.take(chunk.of(x), table, axis=2, fill_value=0)
    return einops.rearrange(patches, "b q s tap d -> (b q s) (tap d)")


@jax.custom_vjp
def conv4d(for_query: Volume, for_support: Volume, weights: Weights) -> Volume:
    """Adds a 3×3 over one volume's query axes to a 3×3 over the other's support axes.

    Each takes the stride that brings its axes to the other volume's size.
    """
    query, support, limit = _plan(for_query, for_support)

    def step(chunk: Chunk) -> tuple[Flat, Tree]:
        y = _query_patches(_flat(for_query), query, chunk) @ weights.query
        y += _support_patches(_flat(for_support), support, chunk) @ weights.support
        return (y + weights.bias).reshape(len(for_query), chunk.size, len(support), -1), ()

    y, _ = sweep(step, len(query), limit, for_query)
    return y.reshape(*for_support.shape[:3], *for_query.shape[3:5], -1)


def _backward(inputs: tuple[Volume, Volume, Weights], dy: Volume) -> tuple[Volume, Volume, Weights]:
    """Gathers throughout, where automatic differentiation would scatter."""
    for_query, for_support, weights = inputs
    query, support, limit = _plan(for_query, for_support)
    batch, hq, wq, _, _, dim = for_query.shape
    channels = len(weights.bias)

    def of_weights(chunk: Chunk) -> tuple[Tree, Weights]:
        d = chunk.of(_flat(dy)).reshape(-1, channels)
        return (), Weights(
            _query_patches(_flat(for_query), query, chunk).T @ d,
            _support_patches(_flat(for_support), support, chunk).T @ d,
            d.sum(0),
        )

    def of_query(chunk: Chunk) -> tuple[Flat, Tree]:
        kernel = einops.rearrange(weights.query, "(tap d) c -> (tap c) d", d=dim)
        dx = _query_patches(_flat(dy), _readers(query, hq * wq), chunk) @ kernel
        return dx.reshape(batch, chunk.size, -1, dim), ()

    # Under a stride most taps miss a position, so each sums only the patches that hold it.
    places = np.sort(9 * _readers(support, math.prod(for_support.shape[3:5])) + np.arange(9)).T
    places = places[(places < support.size).any(1)]

    def of_support(chunk: Chunk) -> tuple[Flat, Tree]:
        patches = chunk.of(_flat(dy)).reshape(-1, channels) @ weights.support.T
        patches = patches.reshape(batch, chunk.size, -1, dim)
        return sum(jnp.take(patches, place, axis=2, fill_value=0) for place in places), ()

    # Three loops, so that XLA can drop the first two where the input needs no gradient.
    return (
        sweep(of_query, hq * wq, limit, dy)[0].reshape(for_query.shape),
        sweep(of_support, len(query), limit, dy)[0].reshape(for_support.shape),
        optax.tree.cast_like(sweep(of_weights, len(query), limit, dy)[1], weights),
    )


conv4d.defvjp(lambda *inputs: (conv4d(*inputs), inputs), _backward)
