"""The Linear Transformer (Katharopoulos et al., 2020): a kernel takes the softmax's place."""

import flax.linen as nn
import jax.numpy as jnp

from vat_jax.ablations.block import Heads
from vat_jax.ablations.transformer import Transformer


class LinearTransformer(Transformer):
    @staticmethod
    def attend(q: Heads, k: Heads, v: Heads) -> Heads:
        """Weighs by φ(q)·φ(k), with φ = elu + 1. Summing over the keys first forms no pairs."""
        q, k = (nn.elu(x.astype(jnp.float32)) + 1 for x in (q, k))
        summary = jnp.einsum("bthc,bthd->bhcd", k, v)
        total = jnp.einsum("bthc,bhc->bth", q, k.sum(1)) + 1e-6
        return (jnp.einsum("bthc,bhcd->bthd", q, summary) / total[..., None]).astype(v.dtype)

    def quadratic_bytes(self, tokens: int) -> int:
        return 0
