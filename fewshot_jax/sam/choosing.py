"""Chooses among SAM's readings of a prompt, such as a button, its shirt and their wearer."""

import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.sam.decoder import Candidates
from fewshot_jax.sam.model import Kind


def best(
    found: Candidates, points: Float[np.ndarray, "slots 2"], kinds: Int[np.ndarray, " slots"]
) -> int:
    """Of the candidates that obey the most clicks, returns a large one with a crisp edge.

    The model's own score favours parts, where users mean whole objects. A candidate that spills
    over into other things gives itself away by a wide band of doubtful pixels.
    """
    logits, clicks = np.asarray(found.logits), kinds <= Kind.POSITIVE
    x, y = (points[clicks] * logits.shape[:0:-1]).astype(int).clip(0, logits.shape[1] - 1).T
    obeyed = ((logits[:, y, x] > 0) == (kinds[clicks] == Kind.POSITIVE)).sum(1)
    sure, area, possible = ((logits > level).sum((1, 2)) for level in (1, 0, -1))
    worth = area * (sure / np.maximum(possible, 1)) ** 2 * np.sqrt(found.scores)
    return int(np.lexsort((worth, obeyed))[-1])
