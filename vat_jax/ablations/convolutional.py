"""A decoder with HSNet's 3×3 convolutions where VAT's has attention."""

import flax.linen as nn
from jaxtyping import Array, Float

from fewshot_jax.layers import conv
from vat_jax.decoder import Decoder


class ConvolutionalDecoder(Decoder):
    @nn.nowrap
    def refine(self, x: Float[Array, "batch h w dim"], stage: int) -> Float[Array, "batch h w dim"]:
        for i in range(self.depth):
            x = nn.relu(conv(x, x.shape[-1], 3, name=f"conv{stage}_{i}"))
        return x
