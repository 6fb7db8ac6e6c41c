"""The interface of whatever aggregates a level's volume: the 4D Swin, or an alternative."""

import flax.linen as nn


class Aggregator(nn.Module):
    """`depth` blocks, called on a volume, that keep its shape. Each uses the fields it needs."""

    depth: int
    heads: int
    window: int
    chunk: int | None = None  # About how many tokens of an episode to process at a time.

    def quadratic_bytes(self, tokens: int) -> int:
        """Returns the size of an episode's array over all pairs of tokens, if a block forms one."""
        return 0
