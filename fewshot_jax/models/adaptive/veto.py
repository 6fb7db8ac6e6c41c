"""What negative examples do: they rule out what is clearly more like them than like the class.

In the classifiers, a look-alike would lower every score of the class itself, and the judge would
take that for its absence. So they are kept out of those, unless the masks leave no background.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.models.adaptive.patches import Heads, lean
from fewshot_jax.models.adaptive.pixels import blur
from fewshot_jax.models.adaptive.sides import sample

# These were set on one-shot episodes of four sets, with random and with look-alike negatives.
_MISTAKEN = 5.0  # How strongly the rivals are drawn from what most resembles the class.
_SHARPNESS = 20.0  # Of a soft maximum of cosines. A log ratio of densities is in the same units.
_DOUBT = 2.0  # The log ratio by which the rivals must win.
_OBJECT = 3.0  # In patches: the reach over which neighbours decide together.
_NO_LIMIT = 1e4  # Infinity would not survive a resize.


class Veto(NamedTuple):
    anchors: Float[Array, "*batch 2 anchors dim"]  # The class's patches, and then their rivals.
    stands: Bool[Array, "*batch"]  # Whether there is any negative example.


def fit(
    heads: Heads, patches: Float[Array, "shots n dim"], negative: Bool[Array, " shots"]
) -> Veto:
    """Takes one block's patches, and the classifiers that the positive examples gave."""
    leaning = lean(patches, heads.centre, heads.discriminants)
    mistaken = negative[:, None] * jnp.exp(_MISTAKEN * leaning)
    rivals = jax.lax.collapse(patches, 0, 2)[sample(mistaken.ravel(), len(heads.foreground))]
    return Veto(jnp.stack([heads.foreground, rivals]), negative.any())


def ceiling(
    veto: Veto, patches: Float[Array, "h w dim"], likely: Float[Array, "h w"]
) -> Float[Array, "h w"]:
    """Returns the highest logit that each patch may have.

    Above zero, it still settles which of two classes gets a patch that both are sure of.
    """
    cosines = jnp.einsum("hwd,sad->shwa", patches, veto.anchors)
    ours, theirs = jax.nn.logsumexp(_SHARPNESS * cosines, axis=-1)
    weight = likely + 0.01
    limit = _DOUBT + blur(weight * (ours - theirs), _OBJECT) / blur(weight, _OBJECT)
    return jnp.where(veto.stands, limit, _NO_LIMIT)
