"""Fastformer (Wu et al., 2021): tokens meet only through a global query and a global key."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vat_jax.ablations.block import Block, Heads, Tokens
from vat_jax.aggregator import Aggregator
from vat_jax.layers import check_heads, dense, normal
from vat_jax.positions import Positions
from vat_jax.vcm import Volume


def _pool(x: Heads, name: str) -> Float[Array, "batch 1 heads c"]:
    """Additive attention: averages the tokens, by how well each matches a learned vector."""
    score = nn.Einsum(x.shape[2:], "bthc,hc->bht", use_bias=False, kernel_init=normal, name=name)
    # With the tokens last, and a product for the sum: a CPU is slow to reduce over an inner axis.
    weights = nn.softmax(score(x.astype(jnp.float32)) * x.shape[-1] ** -0.5)
    return jnp.einsum("bht,bthc->bhc", weights, x)[:, None].astype(x.dtype)


def _additive_attention(heads: int, x: Tokens) -> Tokens:
    dim = x.shape[-1]
    q, k = (dense(x, dim, name).reshape(*x.shape[:2], heads, -1) for name in ("query", "key"))
    p = _pool(q, "w_q") * k
    u = _pool(p, "w_k") * q  # The paper's values are its queries.
    return dense(u.reshape(x.shape), dim, "proj") + q.reshape(x.shape)


class Fastformer(Aggregator):
    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        check_heads(self.heads, x.shape[-1], self)
        x = Positions(name="positions")(x)
        shared = Block(functools.partial(_additive_attention, self.heads), name="block")
        for _ in range(self.depth):
            x = shared(x)
        return x
