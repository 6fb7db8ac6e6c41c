"""Swin's block without its windows, so that the alternatives differ only in how tokens mix."""

from collections.abc import Callable

import einops
import flax.linen as nn
from jaxtyping import Array, Float

from vat_jax.layers import dense, feed_forward, norm
from vat_jax.vcm import Volume

Tokens = Float[Array, "batch tokens dim"]
Heads = Float[Array, "batch tokens heads c"]


@nn.remat  # As Swin's blocks are, so that training holds the insides of one block at a time.
class Block(nn.Module):
    mix: Callable[[Tokens], Tokens]  # It may add layers to this module.

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        tokens = x.reshape(len(x), -1, x.shape[-1])
        tokens += self.mix(norm(tokens, "norm1"))
        return feed_forward(tokens).reshape(x.shape)


def multi_head(attend: Callable[[Heads, Heads, Heads], Heads], heads: int, x: Tokens) -> Tokens:
    qkv = dense(x, 3 * x.shape[-1], "qkv")
    q, k, v = einops.rearrange(qkv, "b t (qkv h c) -> qkv b t h c", qkv=3, h=heads)
    return dense(attend(q, k, v).reshape(x.shape), x.shape[-1], "proj")
