"""Our addition for little training data: closed-form guesses, spread over the query's own parts.

None of it learns what things look like, so it cannot come to know the training classes.
"""

from collections.abc import Sequence

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from fewshot_jax.backbones import Features
from fewshot_jax.layers import EPSILON, coverage, resize
from fewshot_jax.layers.correlation import Blocks, unit
from fewshot_jax.protocols import Valid

# For each block: the foreground's prototype, the background's, and a ridge regression.
Classifiers = Sequence[Float[Array, "batch 3 dim"]]
Tokens = Float[Array, "batch positions dim"]
Maps = Sequence[Float[Array, "batch positions positions"]]

_RIDGE = 0.01  # Beside a covariance whose trace is 1.
_GAIN = 4.0  # Cosines seldom pass 0.5.


def fit(
    features: Float[Array, "batch shots h w dim"],
    masks: Bool[Array, "batch shots H W"],
    valid: Valid,
) -> Float[Array, "batch 3 dim"]:
    """Pools all shots, each with the same weight. An empty mask adds to the background alone."""
    x = einops.rearrange(unit(features.astype(jnp.float32)), "b k h w d -> b (k h w) d")
    inside = coverage(masks, features.shape[2:4])
    sides = jnp.stack([inside, 1 - inside], axis=1) * valid[:, None, :, None, None]
    sides /= sides.sum((3, 4), keepdims=True) + EPSILON
    sides = einops.rearrange(sides, "b side k h w -> b side (k h w)")
    sides /= sides.sum(-1, keepdims=True) + EPSILON

    with jax.default_matmul_precision("highest"):
        means = sides @ x
        covariance = jnp.einsum("bnd,bne->bde", x * sides.mean(1)[..., None], x)
        regularised = covariance + _RIDGE * jnp.eye(x.shape[-1])
        ridge = jax.vmap(lambda a, b: cho_solve(cho_factor(a), b))(regularised, means[:, 0] / 2)
    return jnp.concatenate([unit(means), ridge[:, None]], axis=1)


def self_similarity(blocks: Blocks, sharpness: Sequence[float]) -> Maps:
    """Returns an attention map for each block: how alike it finds the query's positions."""
    flat = (einops.rearrange(unit(f), "b h w d -> b (h w) d") for f in blocks)
    return [nn.softmax(t * (f @ f.mT)) for f, t in zip(flat, sharpness, strict=True)]


class Propagation(nn.Module):
    """A transformer layer whose heads attend by given maps, and which sees the picture's peak."""

    @nn.compact
    def __call__(self, x: Tokens, maps: Maps) -> Tokens:
        dim = x.shape[-1]
        y = nn.LayerNorm(EPSILON, dtype=x.dtype, name="norm")(x)
        values = jnp.split(nn.Dense(dim, dtype=x.dtype, name="value")(y), len(maps), axis=-1)
        spread = jnp.concatenate([a @ v for a, v in zip(maps, values, strict=True)], axis=-1)
        peak = jnp.broadcast_to(spread.max(1, keepdims=True), x.shape)
        y = nn.Dense(2 * dim, dtype=x.dtype, name="fc1")(jnp.concatenate([y, spread, peak], -1))
        return x + nn.Dense(dim, dtype=x.dtype, name="fc2")(nn.gelu(y))


class Priors(nn.Module):
    features: str  # The backbone's group.
    width: int
    depth: int
    sharpness: tuple[float, ...]  # Of each block's self-similarity.

    @nn.compact
    def __call__(
        self, cost: Float[Array, "batch hq wq channels"], query: Features, classifiers: Classifiers
    ) -> Float[Array, "batch h w width"]:
        """Joins the aggregated cost to the classifiers' guesses, on the query's own grid."""
        blocks = query[self.features]
        batch, h, w, _ = blocks[0].shape
        pairs = zip(blocks, classifiers, strict=True)
        scores = [jnp.einsum("bhwd,bcd->bhwc", unit(f), c.astype(f.dtype)) for f, c in pairs]
        guesses = _GAIN * jnp.concatenate(scores, axis=-1)
        below_peak = guesses - guesses.max((1, 2), keepdims=True)
        x = jnp.concatenate([resize(cost, (h, w)), guesses, below_peak], axis=-1)
        x = nn.Dense(self.width, dtype=x.dtype, name="embed")(x).reshape(batch, h * w, -1)

        maps = self_similarity(blocks, self.sharpness)
        for i in range(self.depth):
            x = Propagation(name=f"propagation{i}")(x, maps)
        return x.reshape(batch, h, w, -1)
