"""The inputs behind SAM's golden outputs."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.reference import recipe

# Each stage's depth, channels, heads and window. The last two windows need padding.
NARROW = {
    "size": 128,
    "stages": ((1, 4, 1, 8), (1, 8, 2, 4), (2, 16, 2, 6), (2, 32, 4, 3)),
    "global_blocks": (3,),
    "dim": 32,
    "heads": 2,
}
# Points, their labels and a box, from 0 to 1 across the picture.
PROMPTS = {
    "click": ([(0.375, 0.625)], [1], None),
    "box": ([], [], (0.0625, 0.03125, 0.71875, 0.96875)),
    "all": ([(0.375, 0.625), (0.875, 0.25), (0.5, 0.25)], [1, 0, 1], (0.0625, 0.125, 0.75, 0.875)),
}


def picture(size):
    """Seeded noise would leave the published model undecided everywhere."""
    with Image.open(Path(__file__).parents[3] / "examples/astronaut.jpg") as image:
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def kept(array):
    return recipe.sample(np.asarray(array))[:256]
