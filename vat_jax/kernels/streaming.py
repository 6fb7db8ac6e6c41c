"""Pools the correlation a tile of the support at a time, so that its volume never exists.

Masked features are zero, and so is their correlation: tiles outside the mask are skipped.
"""

import functools

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from fewshot_jax.layers.correlation import (
    Correlation,
    Pooled,
    Volume,
    formed,
    max_pool,
    products,
    unit,
)
from fewshot_jax.protocols import Tree
from vat_jax.kernels.chunks import chunk_size

_TILE = (8, 16)  # Smaller ones follow the mask more closely, but make slower products.


def pool_each(x: Volume, query: int, support: int) -> tuple[Pooled, Pooled]:
    """Returns what the query's convolution reads, and what the support's does."""
    return max_pool(x, 1, support), max_pool(x, query, 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def stream(x: Correlation, query: int, support: int) -> tuple[Pooled, Pooled]:
    """Equals `pool_each(formed(x), query, support)`."""
    _, hs, ws, _ = x.support[0].shape
    h, w = (
        support * chunk_size(side // support, limit // support)
        for side, limit in zip((hs, ws), _TILE, strict=True)
    )
    units = [unit(f) for f in x.query]
    tiles = [einops.rearrange(f, "b (i h) (j w) d -> (i j) b h w d", h=h, w=w) for f in x.support]
    shown = jnp.stack([jnp.abs(f).sum((1, 2, 3, 4)) != 0 for f in tiles]).any(0)
    order = jnp.argsort(~shown)

    def add_tile(n: Int[Array, ""], both: tuple[Pooled, Pooled]) -> tuple[Pooled, Pooled]:
        row, column = divmod(order[n], ws // w)

        def write(whole: Volume, part: Pooled) -> Volume:
            corner = (0, 0, 0, row * part.shape[3], column * part.shape[4], 0)
            return jax.lax.dynamic_update_slice(whole, jax.nn.relu(part), corner)

        cosines = products(units, [unit(f[order[n]]) for f in tiles])
        return jax.tree.map(write, both, pool_each(cosines, query, support))

    shapes = jax.eval_shape(lambda: pool_each(formed(x), query, support))
    return jax.lax.fori_loop(0, shown.sum(), add_tile, jax.tree.map(jnp.zeros_like, shapes))


@stream.defjvp
def _jvp(query: int, support: int, primals: Tree, tangents: Tree) -> Tree:
    """Only a backbone that trains comes here, and its gradient needs the volume."""
    return jax.jvp(lambda x: pool_each(formed(x), query, support), primals, tangents)
