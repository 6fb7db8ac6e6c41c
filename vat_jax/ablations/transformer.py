"""The standard transformer (Vaswani et al., 2017): every token attends to every other."""

import functools

import flax.linen as nn
import jax

from vat_jax.ablations.block import Block, Heads, multi_head
from vat_jax.aggregator import Aggregator
from vat_jax.layers import check_heads
from vat_jax.positions import Positions
from vat_jax.vcm import Volume


class Transformer(Aggregator):
    @staticmethod
    def attend(q: Heads, k: Heads, v: Heads) -> Heads:
        return jax.nn.dot_product_attention(q, k, v, implementation="xla")

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        check_heads(self.heads, x.shape[-1], self)
        x = Positions(name="positions")(x)
        for i in range(self.depth):
            x = Block(functools.partial(multi_head, self.attend, self.heads), name=f"block{i}")(x)
        return x

    def quadratic_bytes(self, tokens: int) -> int:
        return 4 * self.heads * tokens**2  # The softmax is float32, whatever the dtype.
