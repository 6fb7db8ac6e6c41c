"""Weighs the classifiers' scores into one answer for each patch.

It never sees a feature, only scores and how alike the query's patches are. So it cannot come to
know the classes that it trained on.
"""

import functools
import itertools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers import transformer
from fewshot_jax.layers.transformer import norm

Grid = Float[Array, "h w dim"]
Memberships = Float[Array, "blocks n parts"]

# A transformer's usual weights would start such narrow layers too near zero.
dense = functools.partial(transformer.dense, init=nn.initializers.lecun_normal())


def _peak(x: Float[Array, "n dim"]) -> Float[Array, " dim"]:
    """The gradient of `max` is NaN where XLA computes `x` twice, and rounds it differently."""
    return jnp.take_along_axis(x, x.argmax(0, keepdims=True), axis=0)[0]


class Deliberation(nn.Module):
    """Each patch hears from its neighbours, the patches like it, and the whole picture."""

    @nn.compact
    def __call__(
        self, x: Grid, gather: Memberships, scatter: Memberships, likeness: Memberships
    ) -> Grid:
        h, w, dim = x.shape
        y = norm(x, "norm")
        values = dense(y, 8 * len(gather), "value").reshape(h * w, len(gather), -1)
        parts = jnp.einsum("bnp,nbc->bpc", gather, values)
        alike = jnp.einsum("bnp,bpc->nbc", scatter, parts).reshape(h, w, -1)

        # How like the patches that it now trusts most, for or against, is each of the others?
        trusted = nn.softmax(2 * dense(y, 2, "trust").reshape(h * w, -1), axis=0)
        echoes = jnp.einsum("bnp,bpc->nbc", likeness, jnp.einsum("bnp,nc->bpc", scatter, trusted))
        echoes = 3 * echoes.reshape(h, w, -1)

        padded = jnp.pad(dense(y, 8, "near"), ((1, 1), (1, 1), (0, 0)))
        near = [padded[i : i + h, j : j + w] for i, j in itertools.product(range(3), repeat=2)]
        whole = jnp.concatenate([_peak(y.reshape(h * w, dim)), y.mean((0, 1))])
        heard = dense(jnp.concatenate([y, alike, echoes, *near], axis=-1), 2 * dim, "fc1")
        return x + dense(nn.relu(heard + dense(whole, 2 * dim, "whole")), dim, "fc2") / 2


class Judge(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(
        self,
        scores: Float[Array, "h w scores"],
        facts: Float[Array, " facts"],
        likeness: Memberships,
    ) -> Float[Array, "h w 2"]:
        """Returns the logits of how much of each patch is foreground, and of whether any is."""
        # Some pictures score higher as a whole, so each score is also set against its own peak.
        mean, deviation, peak = scores.mean((0, 1)), scores.std((0, 1)) + 0.02, scores.max((0, 1))
        ranked = jnp.concatenate([scores, 2 * (scores - mean) / (peak - mean + 0.02)], axis=-1)
        context = jnp.concatenate([facts, peak, mean, 2 * deviation])
        context = nn.relu(dense(context, 2 * self.width, "context"))
        x = nn.relu(
            dense(ranked, 2 * self.width, "embed1") + dense(context, 2 * self.width, "shift") / 2
        )
        x = dense(x, self.width, "embed2")

        likeness = likeness.astype(jnp.float32)
        sharp, soft = (nn.softmax(t * likeness) for t in (20, 8))
        gather = sharp / (sharp.sum(1, keepdims=True) + 1e-3)
        for i in range(self.depth):
            x = Deliberation(name=f"round{i}")(x, gather, soft if i % 2 else sharp, likeness)
        return dense(norm(x, "norm"), 2, "head") * 2 - 2
