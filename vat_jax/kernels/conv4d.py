"""The separable 4D convolution and its gradients as matrix products, in the volume's own layout.

A few query positions at a time gather their 3×3 neighbourhoods. XLA's CPU convolution uses one
core on planes as small as these, and its gradient is slower still.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import einops
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import Chunk, sweep

Flat = Float[Array, "batch _query _support dim"]  # A volume, with each picture's two axes as one.
Convolved = Float[Array, "batch _query _support channels"]
Patches = Float[Array, "rows _taps"]  # Nine neighbours' channels, side by side.
Table = Int[np.ndarray, "positions 9"]  # One past the last position stands for the padding.
Reader = Callable[[Chunk], Flat]  # Gives some query positions of a volume that need not exist.

_ROWS, _ELEMENTS = 4096, 2**19  # The most that one product's patches may have.


class Weights(NamedTuple):
    query: Float[Array, "taps channels"]
    support: Float[Array, "taps channels"]
    bias: Float[Array, " channels"]


class Plane(NamedTuple):
    """The two axes that a 3×3 kernel moves over."""

    height: int
    width: int
    stride: int

    @property
    def inputs(self) -> int:
        return self.height * self.width

    @property
    def outputs(self) -> int:
        return self.inputs // self.stride**2

    def neighbours(self) -> Table:
        """Returns the input that each output reads through each tap."""
        grid = np.arange(self.inputs).reshape(self.height, self.width)
        padded = np.pad(grid, 1, constant_values=self.inputs)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
        return windows[:: self.stride, :: self.stride].reshape(-1, 9)

    def readers(self) -> Table:
        """Returns the output that reads each input through each tap."""
        readers = np.full((self.inputs + 1, 9), self.outputs)
        readers[self.neighbours(), np.arange(9)] = np.arange(self.outputs)[:, None]
        return readers[:-1]


@dataclasses.dataclass(frozen=True)
class Conv4d:
    """A 3×3 over the query of `for_query`, plus one over the support of `for_support`.

    Each of the two is already pooled on its other axes. The gradients gather, where automatic
    differentiation would scatter.
    """

    query: Plane
    support: Plane
    dim: int

    @property
    def limit(self) -> int:
        """How many query positions to take at a time."""
        return min(_ROWS, _ELEMENTS // (9 * self.dim)) // self.support.outputs

    def __call__(self, for_query: Flat, for_support: Reader, weights: Weights) -> Convolved:
        def step(chunk: Chunk) -> tuple[Flat, Tree]:
            query, support = self._patches(for_query, for_support, chunk)
            y = query @ weights.query + support @ weights.support + weights.bias
            return y.reshape(len(for_query), chunk.size, self.support.outputs, -1), ()

        return sweep(step, self.query.outputs, self.limit, for_query)[0]

    def weights_gradient(self, for_query: Flat, for_support: Reader, dy: Convolved) -> Weights:
        def step(chunk: Chunk) -> tuple[Tree, Weights]:
            query, support = self._patches(for_query, for_support, chunk)
            d = chunk.of(dy).reshape(len(query), -1)
            return (), Weights(query.T @ d, support.T @ d, d.sum(0))

        return optax.tree.cast(sweep(step, self.query.outputs, self.limit, dy)[1], dy.dtype)

    def query_gradient(self, weights: Weights, dy: Convolved) -> Flat:
        kernel = einops.rearrange(weights.query, "(tap d) c -> (tap c) d", tap=9)

        def step(chunk: Chunk) -> tuple[Flat, Tree]:
            dx = _over_query(dy, self.query.readers(), chunk) @ kernel
            return dx.reshape(len(dy), chunk.size, -1, self.dim), ()

        return sweep(step, self.query.inputs, self.limit, dy)[0]

    def support_gradient(self, weights: Weights, dy: Convolved) -> Flat:
        """Takes any part of the query positions."""
        patches = dy.reshape(math.prod(dy.shape[:3]), -1) @ weights.support.T
        patches = patches.reshape(*dy.shape[:2], -1, self.dim)
        # Under a stride most taps miss an input, so each sums only the patches that hold it.
        places = np.sort(9 * self.support.readers() + np.arange(9)).T
        first, *rest = (
            jnp.take(patches, place, axis=2, fill_value=0)
            for place in places
            if place.min() < patches.shape[2]
        )
        return sum(rest, first)

    def _patches(self, for_query: Flat, for_support: Reader, chunk: Chunk) -> tuple[Patches, ...]:
        support = jnp.take(for_support(chunk), self.support.neighbours(), axis=2, fill_value=0)
        return (
            _over_query(for_query, self.query.neighbours(), chunk),
            einops.rearrange(support, "b q s tap d -> (b q s) (tap d)"),
        )


def _over_query(x: Flat, table: Table, chunk: Chunk) -> Patches:
    patches = jnp.take(x, chunk.of(table[None])[0], axis=1, fill_value=0)
    return einops.rearrange(patches, "b q tap s d -> (b q s) (tap d)")
