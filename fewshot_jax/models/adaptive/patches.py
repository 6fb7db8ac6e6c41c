"""Classifiers of one block's patches, fitted to the supports in closed form.

None is best on all pictures, so each reports its own score. More shots make none of them larger.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float

from fewshot_jax.layers.correlation import unit
from fewshot_jax.models.adaptive.sides import TINY, pooled, sample

_SHRINKAGES = (0.003, 0.03)  # Beside a covariance whose trace is 1.
_INSIDE, _OUTSIDE, _RIVALS = 96, 128, 96  # Anchors.
_KERNEL, _KERNEL_RIDGE = 2.0, 0.1
_NEAREST = 5  # The power of the kernel in a density, which only the nearest anchors then decide.


class Heads(NamedTuple):
    centre: Float[Array, "*batch dim"]  # Halfway between the two sides.
    spread: Float[Array, "*batch"]  # The mean squared distance between two patches.
    discriminants: Float[Array, "*batch shrinkages dim"]  # The sides' means score 1 and -1.
    prototypes: Float[Array, "*batch 2 dim"]  # The foreground's first.
    anchors: Float[Array, "*batch anchors dim"]  # Patches of the supports, the foreground's first.
    duals: Float[Array, "*batch anchors"]  # Of a kernel regression to the mask's share.
    quality: Float[Array, "*batch figures"]  # How well the sides are told apart.

    @property
    def foreground(self) -> Float[Array, "anchors dim"]:
        return self.anchors[:_INSIDE]


def fit(
    patches: Float[Array, "shots n dim"],
    inside: Float[Array, "shots n"],
    weights: Float[Array, " shots"],
) -> Heads:
    """Takes patches of unit length, and the share of each that the mask covers."""
    x, cover = patches.reshape(-1, patches.shape[-1]), inside.ravel()
    sides = jnp.stack([pooled(inside, weights), pooled(1 - inside, weights)])
    means = sides @ x
    centre, gap = means.mean(0), means[0] - means[1]
    scaled = (x - centre) * jnp.sqrt(sides.mean(0))[:, None]
    covariance = scaled.T @ scaled
    variance = jnp.trace(covariance) + TINY
    directions = jnp.stack([_solve(covariance, s * variance, gap) for s in _SHRINKAGES])
    separations = directions @ gap
    discriminants = 2 * directions / (separations[:, None] + TINY)

    # Rivals are the background that the discriminant most nearly takes for foreground.
    mistaken = jnp.exp(3 * lean(patches, centre, discriminants))
    areas = (
        (inside**2, _INSIDE),
        ((1 - inside) ** 2, _OUTSIDE),
        ((1 - inside) ** 2 * mistaken, _RIVALS),
    )
    chosen = jnp.concatenate([sample(pooled(area, weights), count) for area, count in areas])
    anchors = x[chosen]
    kernel = _kernel(anchors, anchors, 2 * variance)
    duals = _solve(kernel, _KERNEL_RIDGE, cover[chosen])

    quality = jnp.array(
        [*(-jnp.log(jax.nn.relu(1 - separations / 4) + 1e-3)), variance, gap @ gap / variance]
    )
    return Heads(centre, 2 * variance, discriminants, unit(means), anchors, duals, quality / 2)


def lean(
    patches: Float[Array, "shots n dim"],
    centre: Float[Array, " dim"],
    discriminants: Float[Array, "shrinkages dim"],
) -> Float[Array, "shots n"]:
    """How nearly each patch is taken for foreground: up to 1, as the foreground's own mean is."""
    return ((patches - centre) @ discriminants[-1]).clip(-3, 1)


def score(heads: Heads, patches: Float[Array, "n dim"]) -> Float[Array, "n scores"]:
    kernel = _kernel(patches, heads.anchors, heads.spread)
    is_inside = jnp.arange(len(heads.anchors)) < _INSIDE
    sides = jnp.stack([is_inside / is_inside.sum(), ~is_inside / (~is_inside).sum()], axis=-1)
    inside, outside = jnp.log(kernel**_NEAREST @ sides + 1e-12).T / (_KERNEL * _NEAREST)
    directions = [*heads.discriminants, *heads.prototypes, unit(patches.mean(0))]
    *linear, ours, theirs, typical = (patches @ jnp.stack(directions, axis=-1)).T
    scores = [
        *(jnp.stack(linear) - (heads.discriminants @ heads.centre)[:, None]),
        3 * (kernel @ heads.duals),
        *(2 * inside + 2, 3 * (inside - outside)),  # Densities.
        *(3 * ours - 1, 3 * (ours - theirs)),
        3 - 4 * typical,  # How far a patch stands out in its own picture.
    ]
    return jnp.stack(scores, axis=-1)


def _kernel(
    a: Float[Array, "n dim"], b: Float[Array, "m dim"], spread: Float[Array, ""]
) -> Float[Array, "n m"]:
    """Gaussian. The floor under `spread` keeps rounding from mattering in a blank picture."""
    return jnp.exp(-_KERNEL * jax.nn.relu(2 - 2 * a @ b.T) / (spread + 0.01))


def _solve(
    matrix: Float[Array, "n n"], ridge: Float[Array, ""] | float, target: Float[Array, " n"]
) -> Float[Array, " n"]:
    return cho_solve(cho_factor(matrix + ridge * jnp.eye(len(matrix))), target)
