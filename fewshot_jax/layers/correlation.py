"""The correlation volume: every query position against every support position."""

from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.layers import EPSILON, resize

Blocks = Sequence[Float[Array, "batch _h _w _dim"]]
Volume = Float[Array, "batch hq wq hs ws dim"]
Pooled = Float[Array, "batch _hq _wq _hs _ws dim"]
Embedded = Float[Array, "batch _hq _wq _hs _ws channels"]


def on_grid(blocks: Blocks, grid: int, centre: bool) -> Blocks:
    """Resizes a level's features. `centre` first takes away each picture's mean feature.

    Some backbones' features share so large a component that, with it, all positions look alike.
    """
    if centre:
        blocks = [f - f.mean((1, 2), keepdims=True) for f in blocks]
    return [resize(f, (grid, grid)) for f in blocks]


def masked(blocks: Blocks, mask: Bool[Array, "batch H W"]) -> Blocks:
    weight = resize(mask[..., None].astype(jnp.float32), blocks[0].shape[1:3])
    return [f * weight.astype(f.dtype) for f in blocks]


def unit(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """Scales vectors to unit length. Masked ones stay zero, with a finite gradient."""
    square = jnp.square(x.astype(jnp.float32)).sum(-1, keepdims=True)
    length = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
    return (x / (length + EPSILON)).astype(x.dtype)


def products(query: Blocks, support: Blocks) -> Volume:
    pairs = zip(query, support, strict=True)
    return jnp.stack([jnp.einsum("bijc,bklc->bijkl", q, s) for q, s in pairs], axis=-1)


def correlate(query: Blocks, support: Blocks) -> Volume:
    """Returns the positive cosine similarities, with a channel for each block of the backbone."""
    return jax.nn.relu(products([*map(unit, query)], [*map(unit, support)]))


class Correlation(NamedTuple):
    """A volume that is not formed yet, as its two factors."""

    query: Blocks
    support: Blocks


def formed(x: Volume | Correlation) -> Volume:
    return correlate(*x) if isinstance(x, Correlation) else x


def keep_formed(kept: tuple[Array, ...], x: Volume | Correlation) -> tuple[Array, ...]:
    """For `sow`, which calls it only if the volume is asked for."""
    return *kept, formed(x)


def max_pool(x: Volume, query: int, support: int) -> Pooled:
    x = einops.reduce(x, "b (hq i) (wq j) ... -> b hq wq ...", "max", i=query, j=query)
    planes = einops.rearrange(x, "b hq wq ... -> (b hq wq) ...")  # Fills a TPU's lanes.
    planes = einops.reduce(planes, "n (hs k) (ws l) d -> n hs ws d", "max", k=support, l=support)
    return planes.reshape(*x.shape[:3], *planes.shape[1:])
