"""An aggregator for VAT: attention over the query's positions, then over the support's."""

import einops
import flax.linen as nn

from vat_jax.aggregator import Aggregator, Volume


class Axial(Aggregator):
    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        for _ in range(2 * self.depth):
            tokens = einops.rearrange(x, "b h w i j dim -> b i j (h w) dim")
            tokens = nn.LayerNorm(dtype=x.dtype)(tokens)
            tokens = nn.MultiHeadAttention(self.heads, dtype=x.dtype)(tokens)
            # The two pictures change places, so the next pass attends over the other one.
            x = einops.rearrange(x, "b h w i j dim -> b i j h w dim")
            x += tokens.reshape(x.shape)
        return x
