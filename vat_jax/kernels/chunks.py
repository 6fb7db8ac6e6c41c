"""A loop over pieces of an array that are small enough to stay in the cache.

It cuts along axis 1, and leaves the batch axis, which is the sharded one, whole.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from fewshot_jax.protocols import Tree

Rows = Int[Array, "_rows ..."]  # Places on axis 1, for each row of a result.
Count = Int[Array, ""] | int
Step = Callable[[Tree, Tree, Rows], Tree]


def chunk_size(count: int, limit: int) -> int:
    """Returns the largest divisor of `count` that is within `limit`, or 1."""
    return max(n for n in range(1, max(min(count, limit), 1) + 1) if count % n == 0)


def map_chunks(
    step: Step, limit: int, shared: Tree, x: Tree, rows: Rows | None = None, count: Count = 0
) -> Tree:
    """Joins `step(shared, x[:, some], some)` over the rows, at most `limit` of them at a time.

    The backward pass recomputes each chunk. `rows` are all of `x`, unless they are given. Then
    only the first `count` are needed, and the results of the others may be anything.
    """
    if rows is None:
        count = jax.tree.leaves(x)[0].shape[1]
        rows = jnp.arange(count)
    size = chunk_size(len(rows), limit)
    chunks = rows.reshape(-1, size, *rows.shape[1:])
    return _map(jax.jit(step, inline=True), shared, x, chunks, (count + size - 1) // size)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _map(step: Step, shared: Tree, x: Tree, chunks: Rows, count: Count) -> Tree:
    def part(i: Count) -> Tree:
        return step(shared, _take(x, chunks[i]), chunks[i])

    def advance(i: Count, whole: Tree) -> Tree:
        return jax.tree.map(lambda w, p: _put(w, p, i * p.shape[1]), whole, part(i))

    def empty(y: jax.ShapeDtypeStruct) -> Array:
        return _zeros((y.shape[0], len(chunks) * y.shape[1], *y.shape[2:]), y.dtype, after=x)

    return jax.lax.fori_loop(0, count, advance, jax.tree.map(empty, jax.eval_shape(part, 0)))


def _backward(step: Step, inputs: Tree, dy: Tree) -> tuple[Tree, Tree, None, None]:
    shared, x, chunks, count = inputs

    def advance(i: Count, sums: Tree) -> Tree:
        rows = chunks[i]
        _, pull = jax.vjp(lambda own, part: step(own, part, rows), shared, _take(x, rows))
        dshared, dx = pull(jax.tree.map(lambda d: _slice(d, i * len(rows), len(rows)), dy))
        return optax.tree.add(sums[0], dshared), jax.tree.map(
            lambda whole, part: whole.at[:, rows].add(part, mode="drop"), sums[1], dx
        )

    dshared = optax.tree.zeros_like(shared, jnp.float32)
    dx = jax.tree.map(lambda x: _zeros(x.shape, x.dtype, after=dy), x)
    dshared, dx = jax.lax.fori_loop(0, count, advance, (dshared, dx))
    return optax.tree.cast_like(dshared, shared), dx, None, None


_map.defvjp(lambda step, *inputs: (_map(step, *inputs), inputs), _backward)
_put = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=1, allow_negative_indices=False)
_slice = functools.partial(jax.lax.dynamic_slice_in_dim, axis=1, allow_negative_indices=False)


def _take(x: Tree, rows: Rows) -> Tree:
    return jax.tree.map(lambda x: jnp.take(x, rows, axis=1, mode="clip"), x)


def _zeros(shape: tuple[int, ...], dtype: jnp.dtype, after: Tree) -> Array:
    """Plain zeros would be made as the program starts, so no loop could reuse another's memory."""
    first = jax.tree.leaves(after)[0]
    corner = first.reshape(len(first), -1)[:, 0]
    return jax.lax.broadcast_in_dim((0 * corner).astype(dtype), shape, (0,))
