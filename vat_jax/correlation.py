"""The correlation volume: every query position against every support position (equation 1)."""

from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from fewshot_jax.layers import EPSILON, resize

Blocks = Sequence[Float[Array, "batch h w dim"]]
Volume = Float[Array, "batch hq wq hs ws dim"]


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


def coverage(masks: Bool[Array, "*batch H W"], grid: Sequence[int]) -> Float[Array, "*batch h w"]:
    """Returns the share of each cell that the mask covers, so that no object is too small."""

    def shares(old: int, new: int) -> Float[np.ndarray, "new old"]:
        borders = np.arange(new + 1)[:, None] * old / new
        return np.diff(np.clip(borders - np.arange(old), 0, 1), axis=0) * new / old

    rows, columns = map(shares, masks.shape[-2:], grid)
    return jnp.einsum("iy,...yx,jx->...ij", rows, masks, columns, precision="highest").clip(0, 1)


def by_side(
    volume: Float[Array, "batch hq wq hs ws blocks"], mask: Bool[Array, "batch H W"]
) -> Float[Array, "batch hq wq hs ws 2*blocks"]:
    """Gives the support's foreground and its background channels of their own."""
    inside = coverage(mask, volume.shape[3:5])[:, None, None, ..., None].astype(volume.dtype)
    return jnp.concatenate([volume * inside, volume * (1 - inside)], axis=-1)


def unit(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """Scales vectors to unit length. Masked ones stay zero, with a finite gradient."""
    length = optax.safe_norm(x.astype(jnp.float32), 0.0, axis=-1, keepdims=True)
    return (x / (length + EPSILON)).astype(x.dtype)


def products(query: Blocks, support: Blocks) -> Float[Array, "batch hq wq hs ws blocks"]:
    pairs = zip(query, support, strict=True)
    return jnp.stack([jnp.einsum("bijc,bklc->bijkl", q, s) for q, s in pairs], axis=-1)


def correlate(query: Blocks, support: Blocks) -> Float[Array, "batch hq wq hs ws blocks"]:
    """Returns the positive cosine similarities, with a channel for each block of the backbone."""
    return jax.nn.relu(products([*map(unit, query)], [*map(unit, support)]))


class Correlation(NamedTuple):
    """A volume that is not formed yet, as its two factors."""

    query: Blocks
    support: Blocks

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.query[0].shape[:3], *self.support[0].shape[1:3], len(self.query)

    @property
    def dtype(self) -> jnp.dtype:
        return self.query[0].dtype


def formed(x: Volume | Correlation) -> Volume:
    return correlate(*x) if isinstance(x, Correlation) else x


def max_pool(x: Volume, query: int = 1, support: int = 1) -> Volume:
    x = einops.reduce(x, "b (hq i) (wq j) ... -> b hq wq ...", "max", i=query, j=query)
    planes = einops.rearrange(x, "b hq wq ... -> (b hq wq) ...")  # For a TPU: see vcm.py.
    planes = einops.reduce(planes, "n (hs k) (ws l) d -> n hs ws d", "max", k=support, l=support)
    return planes.reshape(*x.shape[:3], *planes.shape[1:])


def pool_each(x: Volume, query: int, support: int) -> tuple[Volume, Volume]:
    """Returns what the query's convolution reads, and what the support's does."""
    return max_pool(x, support=support), max_pool(x, query=query)
