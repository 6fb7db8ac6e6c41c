"""The interface of whatever aggregates a level's volume: the 4D Swin, or an alternative."""

import flax.linen as nn
import jax.numpy as jnp

from fewshot_jax.layers.correlation import Pooled
from fewshot_jax.layers.correlation import Volume as Volume
from fewshot_jax.layers.transformer import normal
from vat_jax.kernels import PLAIN, Kernels


class Aggregator(nn.Module):
    """`depth` blocks, called on a volume, that keep its shape. Each uses the fields it needs."""

    depth: int
    heads: int
    window: int
    kernels: Kernels = PLAIN

    def before_mean(self, x: Volume) -> tuple[Pooled, Pooled]:
        """Returns `x` and its result. Either may be given as its mean over the support."""
        return x, self(x)

    def quadratic_bytes(self, tokens: int) -> int:
        """Returns the size of an episode's array over all pairs of tokens, if a block forms one."""
        return 0


class Positions(nn.Module):
    """Adds a learned embedding of the query position to half the channels, and of the support's."""

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        _, hq, wq, hs, ws, dim = x.shape
        query = self.param("query", normal, (hq, wq, dim // 2))
        support = self.param("support", normal, (hs, ws, dim - dim // 2))
        first, second = jnp.split(x, [dim // 2], axis=-1)
        halves = [first + query[:, :, None, None], second + support]
        return jnp.concatenate(halves, axis=-1).astype(x.dtype)
