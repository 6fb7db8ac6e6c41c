"""A learned embedding of each token's place in the volume."""

import flax.linen as nn
import jax.numpy as jnp

from vat_jax.layers import normal
from vat_jax.vcm import Volume


class Positions(nn.Module):
    """Adds the query position to the first half of the channels, and the support's to the rest."""

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        _, hq, wq, hs, ws, dim = x.shape
        query = self.param("query", normal, (hq, wq, dim // 2))
        support = self.param("support", normal, (hs, ws, dim - dim // 2))
        first, second = jnp.split(x, [dim // 2], axis=-1)
        halves = [first + query[:, :, None, None], second + support]
        return jnp.concatenate(halves, axis=-1).astype(x.dtype)
