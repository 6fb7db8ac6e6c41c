"""Loops over pieces of an array that are small enough to stay in the cache.

They cut along axis 1, and leave the batch axis, which is the sharded one, whole.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, Shaped

from fewshot_jax.protocols import Tree

_LONG = 16  # Unrolling a shorter loop would save less than it costs to compile.


class Chunk(NamedTuple):
    start: Int[Array, ""] | int
    size: int

    def of(self, x: Shaped[Any, "batch count ..."]) -> Shaped[Array, "batch size ..."]:
        return jax.lax.dynamic_slice_in_dim(
            x, self.start, self.size, axis=1, allow_negative_indices=False
        )

    def into(self, whole: Array, part: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(
            whole, part, self.start, axis=1, allow_negative_indices=False
        )


def chunk_size(count: int, limit: int) -> int:
    """Returns the largest divisor of `count` that is within `limit`, or 1."""
    return max(n for n in range(1, max(min(count, limit), 1) + 1) if count % n == 0)


def _empty(shape: tuple[int, ...], dtype: jnp.dtype, after: Array) -> Array:
    """Zeros would be made as the program starts, so that no loop could reuse another's memory."""
    corner = after.reshape(len(after), -1)[:, 0].astype(dtype)
    return jax.lax.broadcast_in_dim(corner, shape, (0,))


def sweep(
    step: Callable[[Chunk], tuple[Tree, Tree]],
    count: int,
    limit: int,
    after: Array,
    unroll: int = 2,
) -> tuple[Tree, Tree]:
    """Joins the first of `step`'s results over the chunks, and sums the second in float32.

    `after` is an input of the step: the result takes no memory until that exists.
    A step is a chain of small operations, so it takes two at a time to keep two cores busy.
    """
    size = chunk_size(count, limit)
    traced = jax.jit(lambda start: step(Chunk(start, size)), inline=True)  # Once, for both uses.

    def advance(done: Tree, start: Int[Array, ""]) -> tuple[Tree, None]:
        parts, terms = traced(start)
        whole = jax.tree.map(Chunk(start, size).into, done[0], parts)
        return (whole, optax.tree.add(done[1], terms)), None

    starts = jnp.arange(0, count, size)
    parts, terms = jax.eval_shape(traced, starts[0])
    empty = jax.tree.map(lambda x: _empty((x.shape[0], count, *x.shape[2:]), x.dtype, after), parts)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), terms)
    unroll = unroll if len(starts) >= _LONG else 1
    return jax.lax.scan(advance, (empty, zeros), starts, unroll=unroll)[0]


def joined(step: Callable[[Chunk], Tree], x: Array, limit: int) -> Tree:
    """A `sweep` over the chunks of `x` that sums nothing."""
    return sweep(lambda chunk: (step(chunk), ()), x.shape[1], limit, x)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def map_chunks(step: Callable[..., Tree], limit: int, shared: Tree, x: Array) -> Tree:
    """Joins `step(shared, part of x, chunk)`. The backward pass recomputes one chunk at a time."""
    return joined(lambda chunk: step(shared, chunk.of(x), chunk), x, limit)


def _backward(step: Callable[..., Tree], limit: int, inputs: Tree, dy: Tree) -> tuple[Tree, Array]:
    shared, x = inputs

    def pull(chunk: Chunk) -> tuple[Array, Tree]:
        _, vjp = jax.vjp(lambda *both: step(*both, chunk), shared, chunk.of(x))
        return vjp(jax.tree.map(chunk.of, dy))[::-1]

    # A gradient has branches of its own for the cores to share.
    dx, dshared = sweep(pull, x.shape[1], limit, jax.tree.leaves(dy)[0], unroll=1)
    return optax.tree.cast_like(dshared, shared), dx


map_chunks.defvjp(lambda *arguments: (map_chunks(*arguments), arguments[2:]), _backward)
