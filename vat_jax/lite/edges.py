"""Our addition for a coarse grid: moves a mask's outline onto the picture's edges."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

_REACHES = (1, 2, 4)  # In cells of the fine grid.
_SHARPNESS = 6.0
_OFFSETS = [
    (r * i, r * j) for r in _REACHES for i, j in itertools.product((-1, 0, 1), repeat=2) if i or j
]


def enlarge(x: Real[Array, "batch h w dim"], grid: int) -> Float[Array, "batch grid grid dim"]:
    """Takes cells as areas. Aligned corners would move the outer ones by half a cell."""
    return jax.image.resize(x.astype(jnp.float32), (len(x), grid, grid, x.shape[-1]), "linear")


def refine(
    logits: Float[Array, "batch h w 2"], pictures: Real[Array, "batch H W 3"], steps: int
) -> Float[Array, "batch h w 2"]:
    """Averages each cell with neighbours of its colour, `steps` times. Nothing here is learned."""
    colours = jnp.moveaxis(enlarge(pictures, logits.shape[1]), -1, 0)
    distances = jnp.stack([sum(jnp.abs(other - colours)) / 3 for other in _neighbours(colours)])
    # Against the local contrast, so that faint edges count in a plain area and texture does not.
    weights = jnp.exp(-_SHARPNESS * distances / (sum(distances) / len(distances) + 1))
    total = sum(weights)

    def spread(_: int, x: Float[Array, "batch h w"]) -> Float[Array, "batch h w"]:
        pairs = zip(weights, _neighbours(x), strict=True)
        return jnp.divide(sum(w * other for w, other in pairs), total)

    foreground = jax.nn.sigmoid(logits[..., 1] - logits[..., 0])
    foreground = jax.lax.fori_loop(0, steps, spread, foreground)
    return jnp.log(jnp.stack([1 - foreground, foreground], axis=-1).clip(1e-6))


def _neighbours(x: Float[Array, "*batch h w"]) -> list[Float[Array, "*batch h w"]]:
    (*batch, h, w), r = x.shape, max(_REACHES)
    padded = jnp.pad(x, [(0, 0)] * len(batch) + [(r, r)] * 2, mode="edge")
    return [padded[..., r + i : r + i + h, r + j : r + j + w] for i, j in _OFFSETS]
