"""MLP-Mixer (Tolstikhin et al., 2021): an MLP runs across the tokens, in each channel alike."""

import flax.linen as nn

from vat_jax.ablations.block import Block, Tokens
from vat_jax.aggregator import Aggregator
from vat_jax.layers import mlp
from vat_jax.vcm import Volume


def _token_mixing(x: Tokens) -> Tokens:
    width = max(x.shape[-1] // 2, 1)  # Half the channels, as in all of that paper's models.
    return mlp(x.mT, width, "tokens").mT


class Mixer(Aggregator):
    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        for i in range(self.depth):
            x = Block(_token_mixing, name=f"block{i}")(x)
        return x
