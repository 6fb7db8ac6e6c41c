"""Weights for the two sides of a mask, pooled over the shots."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

TINY = 1e-6
_NEGATIVES = 0.25  # The most that all negative examples weigh, beside the positive ones together.


def shot_weights(
    shown: Bool[Array, " shots"], valid: Bool[Array, " shots"]
) -> Float[Array, " shots"]:
    """However many negative examples there are, they cannot outvote the positive ones."""
    positive, negative = shown & valid, ~shown & valid
    each = jnp.minimum(
        1, _NEGATIVES * jnp.maximum(positive.sum(), 1) / jnp.maximum(negative.sum(), 1)
    )
    return positive + negative * each


def pooled(area: Float[Array, "shots n"], weights: Float[Array, " shots"]) -> Float[Array, " all"]:
    """Returns a distribution over all positions, in which a small object counts as a large one."""
    shares = weights[:, None] * area / (area.sum(1, keepdims=True) + TINY)
    return shares.ravel() / (shares.sum() + TINY)
