"""Between keypoints and flow.

Flow lies on a square grid over the target, and points to the source, as (x, y) in cells. Points
are in the pixels of the squashed pictures, whose side is `size`.
"""

from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
import optax
import scipy.ndimage
from jaxtyping import Array, Bool, Float

from fewshot_jax.reading.keypoints import Points

Flow: TypeAlias = Float[np.ndarray, "grid grid 2"]

REACH = 17 / 16  # How far a keypoint labels, in cells: 17 pixels at the released size.


def cells(grid: int) -> Flow:
    """Returns each cell's (column, row)."""
    return np.indices((grid, grid), np.float32)[::-1].transpose(1, 2, 0)


def sparse_flow(
    source: Float[Array, "points 2"],
    target: Float[Array, "points 2"],
    valid: Bool[Array, " points"],
    size: int,
    grid: int,
) -> tuple[Float[Array, "grid grid 2"], Bool[Array, "grid grid"]]:
    """Gives each cell the mean flow of the keypoints near it, and says which cells have one."""
    source, target = source * (grid / size), target * (grid / size)
    near = (jnp.abs(cells(grid)[:, :, None] + 0.5 - target) <= REACH).all(-1) & valid
    total = jnp.where(near[..., None], source - target, 0).sum(2)
    return total / jnp.maximum(near.sum(-1, keepdims=True), 1), near.any(-1)


def end_point_error(
    flow: Float[Array, "*cells 2"], truth: Float[Array, "*cells 2"], labelled: Bool[Array, "*cells"]
) -> Float[Array, ""]:
    """Returns the mean distance over all labelled cells, whichever pair they belong to."""
    distances = optax.safe_norm(flow - truth, 0.0, axis=-1)
    return jnp.sum(distances, where=labelled) / jnp.maximum(labelled.sum(), 1)


def flow_at(flow: Flow, points: Points, size: int) -> Points:
    """Interpolates between the cells' centres, and returns pixels."""
    cell = size / len(flow)
    at = points.T[::-1] / cell - 0.5
    parts = (np.float64(flow[..., axis]) for axis in range(2))
    sampled = [scipy.ndimage.map_coordinates(part, at, order=1, mode="nearest") for part in parts]
    return cell * np.stack(sampled, axis=-1)


def transfer(flow: Flow, points: Points, size: int) -> Points:
    """Moves target points to the source as the benchmarks do: from the pixel that each is in."""
    pixels = np.clip(np.trunc(points), 0, size - 1)
    return pixels + flow_at(flow, pixels + 0.5, size)
