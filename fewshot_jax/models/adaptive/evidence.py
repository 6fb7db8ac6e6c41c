"""What is fitted to a task's supports, and what it says of a query. Nothing here is trained."""

from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Real

from fewshot_jax.layers import coverage
from fewshot_jax.layers.correlation import unit
from fewshot_jax.models.adaptive import patches, pixels, veto
from fewshot_jax.models.adaptive.sides import TINY, pooled

CELLS = 7  # Of the fine grid, along a patch.
_ENOUGH = 0.1  # Of a picture, as background.


class Encoding(NamedTuple):
    """Of one picture, whatever is asked of it. In float16, since a task keeps every support's."""

    patches: Float[Array, "*batch blocks h w dim"]
    likeness: Float[Array, "*batch blocks n parts"]  # Of each patch to each part of the picture.
    filters: Float[Array, "*batch filters H W"]


class Fitted(NamedTuple):
    patches: patches.Heads  # With a leading axis of blocks.
    pixels: pixels.Heads
    veto: veto.Veto
    facts: Float[Array, "*batch facts"]  # The object's size and thinness, and how often it shows.


def encode(blocks: Float[Array, "blocks h w dim"], picture: Real[Array, "H W 3"]) -> Encoding:
    x = unit(blocks.astype(jnp.float32))
    encoding = Encoding(x, jax.vmap(_parts)(x), pixels.describe(picture, CELLS * x.shape[1]))
    return jax.tree.map(lambda part: part.astype(jnp.float16), encoding)


def _parts(x: Float[Array, "h w dim"]) -> Float[Array, "n parts"]:
    """Clusters a picture's patches, from seeds on a grid. Attention then needs no n² map."""
    x = unit(x - x.mean((0, 1)) / 2)
    flat, centres = (y.reshape(-1, x.shape[-1]) for y in (x, x[::3, ::3]))
    for _ in range(2):
        centres = unit(jax.nn.softmax(30 * flat @ centres.T).T @ flat)
    return flat @ centres.T


def fit(
    supports: Encoding, masks: Bool[Array, "shots H W"], valid: Bool[Array, " shots"]
) -> Fitted:
    shown = valid & masks.any((1, 2))
    fine = coverage(masks, supports.filters.shape[-2:])
    inside = _by_patch(fine).reshape(len(fine), -1)
    inside = jnp.where(inside > 1 - 1e-5, 1, inside)  # Or rounding would pass for background.
    # A mask that fills its picture, as a sample of a texture does, needs the negatives' background.
    lacking = jax.nn.relu(1 - jnp.max(1 - inside.mean(1), where=shown, initial=0) / _ENOUGH)
    weights = jnp.where(shown, 1, valid * lacking)
    x = einops.rearrange(supports.patches, "k blocks h w d -> blocks k (h w) d")
    heads = jax.lax.map(lambda block: patches.fit(block.astype(jnp.float32), inside, weights), x)
    last = jax.tree.map(lambda part: part[-1], heads)  # It knows best what a thing is.

    counted = shown / jnp.maximum(shown.sum(), 1)
    sizes = jnp.log(inside.mean(1) + 1e-4)
    size = counted @ sizes
    facts = [
        (size + 3) / 2,
        jnp.sqrt(counted @ (sizes - size) ** 2 + TINY),
        3 * (pooled(inside, weights) @ inside.ravel()) - 2,
        1 - 2 * counted.max(),
        *heads.quality.ravel(),
    ]
    return Fitted(
        heads,
        pixels.fit(supports.filters.astype(jnp.float32), fine, weights),
        veto.fit(last, x[-1].astype(jnp.float32), valid & ~shown),
        jnp.array(facts),
    )


def score(
    fitted: Fitted, query: Encoding
) -> tuple[Float[Array, "h w scores"], Float[Array, "fine H W"]]:
    """Returns every classifier's score of each patch, and the fine ones' of each cell."""
    blocks, h, w, dim = query.patches.shape
    pairs = fitted.patches, query.patches.reshape(blocks, -1, dim).astype(jnp.float32)
    coarse = jax.lax.map(lambda pair: patches.score(*pair), pairs)
    fine = pixels.score(fitted.pixels, query.filters.astype(jnp.float32))
    summed = jnp.moveaxis(_by_patch(fine), 0, -1)
    return jnp.concatenate([coarse.swapaxes(0, 1).reshape(h, w, -1), summed], axis=-1), fine


def _by_patch(x: Float[Array, "n H W"]) -> Float[Array, "n h w"]:
    means = jnp.eye(x.shape[-1] // CELLS).repeat(CELLS, 0) / CELLS
    return means.T @ (x @ means)
