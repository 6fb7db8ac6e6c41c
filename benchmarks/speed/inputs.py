"""What both sides run on. The authors' Python imports this too, so it needs no JAX."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tests.reference import recipe

if TYPE_CHECKING:
    from jaxtyping import Bool, UInt8

CASE, SIZE, SHOTS = "pascal_resnet50", 473, 5
MASKS = ("recipe", "whole")


def episodes(
    size: int, batch: int = 1, shots: int = 1, mask: str = "recipe"
) -> "tuple[UInt8[np.ndarray, 'batch n h w 3'], Bool[np.ndarray, 'batch n h w']]":
    """Returns episodes, supports first. With one shot, the first is the golden one."""
    seeds = [100 * episode + seed for episode in range(batch) for seed in (*range(2, 2 + shots), 1)]
    parts = map(np.stack, zip(*(recipe.picture(size, seed) for seed in seeds), strict=True))
    pictures, masks = (x.reshape(batch, -1, *x.shape[1:]) for x in parts)
    masks[:, :shots] |= mask == "whole"
    return pictures, masks


def write_folder(folder: Path, queries: int) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns the paths of the supports with their masks, and those of the queries."""
    pairs = [(f"{folder}/{i}.jpg", f"{folder}/{i}.png") for i in range(SHOTS + queries)]
    for seed, paths in enumerate(pairs, 2):
        for array, path in zip(recipe.picture(SIZE, seed), paths, strict=True):
            Image.fromarray(array).save(path)
    return pairs[:SHOTS], [picture for picture, _ in pairs[SHOTS:]]
