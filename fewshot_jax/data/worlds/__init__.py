"""Generated worlds of textures, stains, cells and cracks, which everyday photos lack.

A world has a few classes, and each of its pictures shows them anew. They teach the bundled model
how far to trust its evidence on pictures that are not of objects.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from fewshot_jax.data.worlds import shapes, surfaces
from fewshot_jax.data.worlds.shapes import SIZE, log_uniform

Scene = tuple[UInt8[np.ndarray, "size size 3"], UInt8[np.ndarray, "size size"]]  # Picture, labels.

_KINDS = (shapes.regions, shapes.blobs, shapes.lines)  # From the bottom up.


def scenes(seed: int, photos: Sequence[Path]) -> Iterator[Scene]:
    """Yields one world's pictures without end. Its ground is class 1. The photos lend textures."""
    rng = np.random.default_rng(seed)
    tone = rng.uniform(70, 180) + rng.normal(0, 20, 3)
    variety, blur, grey = rng.uniform(0.3, 1.6), log_uniform(rng, 0.4, 1.8), rng.random() < 0.25
    ground, layers = surfaces.surface(rng, photos, tone, variety), []
    for kind in np.sort(rng.choice(len(_KINDS), rng.integers(2, 6), p=[0.3, 0.48, 0.22])):
        nested = _KINDS[kind] is shapes.blobs and rng.random() < 0.3
        paints = [surfaces.surface(rng, photos, tone, variety) for _ in range(1 + nested)]
        if rng.random() < (0.6 if _KINDS[kind] is shapes.lines else 0.25):
            paints = [surfaces.stain(rng, paint) for paint in paints]
        layers.append((_KINDS[kind](rng), paints, log_uniform(rng, 0.4, 1 if kind == 2 else 3)))
    while True:
        scene = ground(rng, np.zeros((SIZE, SIZE, 3), np.float32))
        labels, class_id = np.ones((SIZE, SIZE), np.uint8), 1
        for shape, paints, softness in layers:
            mask = shape(rng) & (rng.random() < 0.9)
            for paint in paints:
                class_id += 1
                alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), softness)[..., None]
                scene += alpha * (paint(rng, scene) - scene)
                labels[mask], mask = class_id, shapes.core(mask, rng)
        yield surfaces.photograph(scene, rng, variety, blur, grey), labels
