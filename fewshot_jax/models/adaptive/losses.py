"""What the judge and the outliner are trained on, for one query."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key
from optax import sigmoid_binary_cross_entropy as cross_entropy

from fewshot_jax.models.adaptive.sides import TINY

_CROP, _CROPS = 48, 2


def of_patches(
    logits: Float[Array, "h w 2"], share: Float[Array, "h w"], labelled: Float[Array, "h w"]
) -> Float[Array, ""]:
    """A small object weighs more than its area, and a miss more than a false alarm, as in IoU."""
    area = (share * labelled).mean()
    entropy = (1 + 0.6 * share) * cross_entropy(logits[..., 0], share)
    entropy += 0.3 * cross_entropy(logits[..., 1], (share > 0.02).astype(share.dtype))
    weight = jnp.where(area > 0, 1.4 * (area + 0.004) ** -0.4, 3)
    guess = jax.nn.sigmoid(logits[..., 0])
    both, either = ((labelled * f(guess, share)).sum() + 0.1 for f in (jnp.minimum, jnp.maximum))
    # Where the class is absent there is no IoU, and even a small false find must cost something.
    overlap = jnp.where(
        area > 0, 3 * (1 - both / either), jnp.log1p(100 * (labelled * guess).mean())
    )
    return weight * (labelled * entropy).mean() + overlap


def of_cells(
    logits: Float[Array, "crops h w"],
    share: Float[Array, "crops h w"],
    labelled: Float[Array, "crops h w"],
) -> Float[Array, ""]:
    guess = jax.nn.sigmoid(logits)
    overlaps = guess * share, guess + share - guess * share
    both, either = ((labelled * x).sum((1, 2)) + 5 for x in overlaps)
    return 2 * (labelled * cross_entropy(logits, share)).mean() + (1 - both / either).mean()


def doubtful_crops(
    x: Float[Array, "H W dim"], guess: Float[Array, "H W"], key: Key[Array, ""]
) -> Float[Array, "crops h w dim"]:
    """Cuts where the judge is unsure. Cutting where it is wrong would bias the outliner."""
    side = min(_CROP, len(x))
    cells = jax.random.categorical(
        key, jnp.log(guess * (1 - guess) + TINY).ravel(), shape=(_CROPS,)
    )
    corners = (jnp.stack(jnp.divmod(cells, x.shape[1]), axis=-1) - side // 2).clip(0)
    return jax.vmap(lambda at: jax.lax.dynamic_slice(x, (*at, 0), (side, side, x.shape[-1])))(
        corners
    )
