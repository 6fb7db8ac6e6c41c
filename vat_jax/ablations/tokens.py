"""Aggregators in Swin's block without its windows, which differ only in how their tokens mix."""

import functools
from collections.abc import Callable

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers.transformer import check_heads, dense, feed_forward, mlp, norm, normal
from vat_jax.aggregator import Aggregator, Positions, Volume

Tokens = Float[Array, "batch tokens dim"]
Heads = Float[Array, "batch tokens heads c"]


@nn.remat  # As Swin's blocks are. It is meant for accelerators: a CPU saves no memory by it.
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


class Transformer(Aggregator):
    """The standard one (Vaswani et al., 2017): every token attends to every other."""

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


class LinearTransformer(Transformer):
    """Katharopoulos et al., 2020: a kernel takes the softmax's place."""

    @staticmethod
    def attend(q: Heads, k: Heads, v: Heads) -> Heads:
        """Weighs by φ(q)·φ(k), with φ = elu + 1. Summing over the keys first forms no pairs."""
        q, k = (nn.elu(x.astype(jnp.float32)) + 1 for x in (q, k))
        summary = jnp.einsum("bthc,bthd->bhcd", k, v)
        total = jnp.einsum("bthc,bhc->bth", q, k.sum(1)) + 1e-6
        return (jnp.einsum("bthc,bhcd->bthd", q, summary) / total[..., None]).astype(v.dtype)

    def quadratic_bytes(self, tokens: int) -> int:
        return 0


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
    """Wu et al., 2021: tokens meet only through a global query and a global key."""

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        check_heads(self.heads, x.shape[-1], self)
        x = Positions(name="positions")(x)
        shared = Block(functools.partial(_additive_attention, self.heads), name="block")
        for _ in range(self.depth):
            x = shared(x)
        return x


def _token_mixing(x: Tokens) -> Tokens:
    width = max(x.shape[-1] // 2, 1)  # Half the channels, as in all of that paper's models.
    return mlp(x.mT, width, "tokens").mT


class Mixer(Aggregator):
    """MLP-Mixer (Tolstikhin et al., 2021): an MLP runs across the tokens of each channel."""

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        for i in range(self.depth):
            x = Block(_token_mixing, name=f"block{i}")(x)
        return x
