"""The inputs behind `tests/reference/taft_se.npz`. Needs NumPy alone."""

import numpy as np

from tests.reference import recipe

QUERIES = 3
SHOTS = (1, 2)


def episode(shots):
    """Returns an encoder's two features and the masks, whose edges overhang the last cells."""
    rng = np.random.RandomState(shots)
    masks = np.stack([recipe.picture(187, seed)[1] for seed in range(shots + QUERIES)])
    high = rng.normal(size=(2, 2048))[masks[:, 8::16, 8::16].astype(int)]
    # Small, or the auxiliary loss's softmax would saturate and hide its gradient.
    high = 0.05 * np.maximum(0.3 * high + rng.normal(size=high.shape), 0)
    low = np.maximum(rng.normal(size=(len(masks), 24, 24, 256)), 0)
    return np.float32(high), np.float32(low), masks
