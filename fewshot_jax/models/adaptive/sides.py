"""Weights for the two sides of a mask, pooled over the shots."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

TINY = 1e-6


def pooled(area: Float[Array, "shots n"], weights: Float[Array, " shots"]) -> Float[Array, " all"]:
    """Returns a distribution over all positions, in which a small object counts as a large one."""
    shares = weights[:, None] * area / (area.sum(1, keepdims=True) + TINY)
    return shares.ravel() / (shares.sum() + TINY)


def sample(shares: Float[Array, " n"], count: int) -> Int[Array, " count"]:
    """At even steps through the distribution, so that the same supports give the same anchors."""
    steps = (jnp.arange(count) + 0.5) / count * shares.sum()
    return (shares.cumsum() < steps[:, None]).sum(-1).clip(max=len(shares) - 1)
