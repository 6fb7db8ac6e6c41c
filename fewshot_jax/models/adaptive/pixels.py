"""Evidence that is finer than a patch: a bank of filters, and Gaussian classifiers of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Real

from fewshot_jax.models.adaptive.sides import TINY, pooled

_OPPONENTS = np.array([[1, 1, 1], [4, -4, 0], [2, 2, -4]], np.float32) / 3 / 64
_SHRINKAGE = 0.05
_RIM = 4.0  # In cells: about as far as a patch's outline is off.


class Heads(NamedTuple):
    """Of three sides: the foreground, the background just around it, and all the background."""

    means: Float[Array, "*batch 3 filters"]
    whiteners: Float[Array, "*batch 3 filters filters"]
    discriminants: Float[Array, "*batch 2 filters"]  # The foreground against each of the others.


def blur(x: Float[Array, "*batch h w"], sigma: float) -> Float[Array, "*batch h w"]:
    def gaussian(n: int) -> Float[np.ndarray, "n n"]:
        steps = np.subtract.outer(np.arange(n), np.arange(n)) / sigma
        weights = np.exp(-(steps**2) / 2) * (np.abs(steps) < 4)  # Subnormal numbers are slow.
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    return gaussian(x.shape[-2]) @ x @ gaussian(x.shape[-1]).T


def describe(picture: Real[Array, "H W 3"], grid: int) -> Float[Array, "filters grid grid"]:
    """Returns the colours, then contrasts and edges on the picture's own scale, and texture."""
    small = jax.image.resize(picture.astype(jnp.float32) - 128, (grid, grid, 3), "linear")
    colours = jnp.einsum("cd,hwd->chw", _OPPONENTS, small)
    light, soft = colours[0], blur(colours[0], 1.2)
    detail = light - blur(light, 2)
    dy, dx = jnp.array(jnp.gradient(soft))
    (dyy, dxy), (_, dxx) = (jnp.array(jnp.gradient(d)) for d in (dy, dx))
    contrasts = jnp.stack(
        [
            *(colours - colours.mean((1, 2), keepdims=True)),
            *(colours - blur(colours, 12)),
            detail,
            soft - blur(light, 4),
            4 * jnp.hypot(dy, dx),
            8 * jnp.hypot(dyy - dxx, 2 * dxy),  # High along a line.
        ]
    )
    scale = jnp.sqrt((contrasts**2).mean((1, 2), keepdims=True) + 0.002)
    texture = jnp.log(blur(jnp.abs(detail), 2) + 0.02) + 2.5
    return jnp.concatenate([colours, _soften(contrasts / scale), texture[None]])


def fit(
    filters: Float[Array, "shots filters h w"],
    inside: Float[Array, "shots h w"],
    weights: Float[Array, " shots"],
) -> Heads:
    x = filters.swapaxes(0, 1).reshape(filters.shape[1], -1)
    areas = inside, (1 - inside) * blur(inside, _RIM), 1 - inside
    sides = jnp.stack([pooled(area.reshape(len(area), -1), weights) for area in areas])
    means, eye = sides @ x.T, jnp.eye(len(x))
    moments = jnp.stack([(x * side) @ x.T for side in sides])
    covariances = moments - means[:, None] * means[..., None] + _SHRINKAGE * eye
    whiteners = jax.vmap(lambda c: solve_triangular(jnp.linalg.cholesky(c), eye, lower=True))(
        covariances
    )
    shared = (covariances[0] + covariances[1:]) / 2
    directions = jnp.linalg.solve(shared, (means[0] - means[1:])[..., None])[..., 0]
    return Heads(means, whiteners, directions)


def score(heads: Heads, filters: Float[Array, "filters h w"]) -> Float[Array, "scores h w"]:
    """Returns the foreground's linear and quadratic log odds, and how far off it a cell is."""
    x = filters.reshape(len(filters), -1)
    middles = (heads.means[0] + heads.means[1:]) / 2
    linear = heads.discriminants @ x - (heads.discriminants * middles).sum(-1, keepdims=True)
    whitened = (
        w @ x - w @ mean[:, None] for w, mean in zip(heads.whiteners, heads.means, strict=True)
    )
    distances = jnp.stack([sum(row**2 for row in white) for white in whitened])
    volumes = jnp.log(jnp.diagonal(heads.whiteners, axis1=1, axis2=2) + TINY).sum(-1, keepdims=True)
    likelihoods = volumes - distances / 2
    odds = jnp.concatenate([linear, likelihoods[0] - likelihoods[1:]])
    scores = jnp.concatenate([_soften(odds) / 2, 2.5 - jnp.log(distances[:1] + 1)])
    return scores.reshape(-1, *filters.shape[1:])


def _soften(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The inverse hyperbolic sine, in a form that is much quicker than JAX's own."""
    return jnp.sign(x) * jnp.log(jnp.abs(x) + jnp.sqrt(x**2 + 1))
