"""A few numbers that say how a picture looks to a model, whichever model that is."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Real, UInt8

from fewshot_jax.protocols import Tree

_CELLS = 8
_TINY = 1e-6


class Look(NamedTuple):
    mean: Float[np.ndarray, " dim"]  # Of the features, at unit length.
    smoothness: float  # The correlation of neighbouring cells. It falls as more comes into view.

    def likeness(self, other: "Look") -> float:
        return float(self.mean @ other.mean)


def of(features: Tree, picture: UInt8[np.ndarray, "s s 3"]) -> Look:
    """Reads the square maps with channels last among one picture's `features`, stacked or not."""
    maps = [
        each
        for x in jax.tree.leaves(features)
        if x.ndim >= 5 and x.shape[-3] == x.shape[-2] and x.shape[-1] > 4  # Fewer are colours.
        for each in np.asarray(x).reshape(-1, *x.shape[-3:])
    ]
    parts = [_unit(_pool(x)) * x.shape[2] ** 0.5 for x in maps or [picture]]  # Weighted by depth.
    cells = _unit(np.concatenate(parts, -1))
    mean = cells.mean((0, 1))
    x = cells - mean
    neighbours = ((x[1:] * x[:-1]).mean() + (x[:, 1:] * x[:, :-1]).mean()) / 2
    return Look(_unit(mean), float(neighbours / ((x * x).mean() + _TINY**2)))


def _pool(x: np.ndarray) -> Float[np.ndarray, "cells cells dim"]:
    for axis in (0, 1):
        x = np.add.reduceat(x.astype(np.float32), np.arange(_CELLS) * x.shape[axis] // _CELLS, axis)
    return x


def _unit(x: Real[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + _TINY)
