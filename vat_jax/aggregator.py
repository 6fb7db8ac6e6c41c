"""The interface of whatever aggregates a level's volume: the 4D Swin, or an alternative."""

import flax.linen as nn
from jaxtyping import Array, Float

from vat_jax.correlation import Volume


def support_mean(x: Volume) -> Float[Array, "batch hq wq 1 1 dim"]:
    return x.mean((3, 4), keepdims=True)


class Aggregator(nn.Module):
    """`depth` blocks, called on a volume, that keep its shape. Each uses the fields it needs."""

    depth: int
    heads: int
    window: int
    chunk: int | None = None  # About how many tokens of an episode to process at a time.

    def pooled(self, x: Volume) -> Float[Array, "batch hq wq 1 1 dim"]:
        """Returns the result's mean over the support. A subclass may know a shorter way."""
        return support_mean(self(x))

    def quadratic_bytes(self, tokens: int) -> int:
        """Returns the size of an episode's array over all pairs of tokens, if a block forms one."""
        return 0
