"""Turns the answer for each patch into one for each cell of the fine grid."""

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.models.adaptive import pixels
from fewshot_jax.models.adaptive.judge import dense

_COLOURS = 3  # The first filters.
_CONTRASTS = slice(6, None)
_LOGITS = 3  # Their usual size.


def cues(
    coarse: Float[Array, "h w 2"],
    taught: Float[Array, "scores H W"],
    filters: Float[Array, "filters H W"],
    facts: Float[Array, " facts"],
) -> Float[Array, "H W cues"]:
    """Gathers what bears on a cell. The patches' answer comes first."""
    grid = filters.shape[1:]
    logits = jax.image.resize(jnp.moveaxis(coarse, -1, 0), (2, *grid), "cubic")
    likely = jax.nn.sigmoid(logits[0])
    # The query's own likeliest parts show its colours better than any support does.
    own = pixels.fit(filters[None], likely[None] ** 2 / (likely.max() + 1e-6), jnp.ones(1))
    guided = [_guided(likely, filters[:_COLOURS], sigma) for sigma in (2.5, 7)]
    planes = [
        logits / _LOGITS,
        2 * likely[None] - 1,
        4 * (jnp.stack(guided) - likely),
        taught,
        pixels.score(own, filters),
        filters[_CONTRASTS] / 2,
        jnp.broadcast_to(facts[:4, None, None], (4, *grid)),
    ]
    return jnp.moveaxis(jnp.concatenate(planes), 0, -1)


def guess(cues: Float[Array, "H W cues"]) -> Float[Array, "H W"]:
    """Returns the judge's probability for each cell."""
    return jax.nn.sigmoid(_LOGITS * cues[..., 0])


def _guided(
    x: Float[Array, "H W"], colours: Float[Array, "3 H W"], sigma: float
) -> Float[Array, "H W"]:
    """The guided filter (He et al.), a colour at a time: `x` as a local function of the picture."""
    fitted = pixels.blur(x, sigma)
    for colour in colours:
        rest = x - fitted
        mean, square, level, product = pixels.blur(
            jnp.stack([colour, colour**2, rest, colour * rest]), sigma
        )
        slope = (product - mean * level) / (square - mean**2 + 0.01)
        slope, offset = pixels.blur(jnp.stack([slope, -slope * mean]), sigma)
        fitted += slope * colour + offset
    return fitted


def _conv(x: Float[Array, "batch h w dim"], name: str) -> Float[Array, "batch h w dim"]:
    """Residual. As a matrix product, whose gradient a CPU computes much faster."""
    _, h, w, dim = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    near = [padded[:, i : i + h, j : j + w] for i in range(3) for j in range(3)]
    return x + nn.relu(dense(jnp.concatenate(near, axis=-1), dim, name))


class Outliner(nn.Module):
    """A small U-Net, which corrects the patches' answer."""

    width: int

    @nn.compact
    def __call__(self, cues: Float[Array, "batch H W cues"]) -> Float[Array, "batch H W"]:
        _, h, w, _ = cues.shape
        padded = jnp.pad(cues, ((0, 0), (0, -h % 4), (0, -w % 4), (0, 0)))
        levels = [nn.relu(dense(padded, self.width, "embed"))]
        for i in (1, 2):
            x = einops.rearrange(levels[-1], "b (h i) (w j) c -> b h w (i j c)", i=2, j=2)
            levels.append(
                _conv(nn.relu(dense(x, self.width * (2 + i) // 2, f"down{i}")), f"conv{i}")
            )
        x = _conv(levels.pop(), "bottom")
        for i in (2, 1):
            skip = levels.pop()
            x = dense(x, 4 * skip.shape[-1], f"up{i}")
            x = nn.relu(skip + einops.rearrange(x, "b h w (i j c) -> b (h i) (w j) c", i=2, j=2))
            x = _conv(x, "middle") if levels else nn.relu(dense(x, self.width, "mix"))
        correction = nn.Dense(1, kernel_init=nn.initializers.zeros, name="head")(x)
        return _LOGITS * cues[..., 0] + correction[:, :h, :w, 0]
