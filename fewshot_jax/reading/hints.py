"""Makes prompts of the points and boxes in labelling tools' files."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fewshot_jax.reading.instances import Hint
from fewshot_jax.reading.prompts import Prompt, as_pixels, box_around

BOX, POINT, RECTANGLE = "box", "a point", "a rectangle"
# The kinds of hint that are prompts in a support, by what the user wants of rectangles.
PROMPTED = {"filled": (BOX, POINT), "prompts": (BOX, POINT, RECTANGLE)}


def prompts(hints: Iterable[tuple[Any, Hint]]) -> Iterator[tuple[Any, Prompt]]:
    """Each box and each point is an object. A turned box counts as the upright one around it."""
    for key, (kind, points) in hints:
        places = np.reshape(np.array(points, float), (-1, 2))
        if kind == POINT:
            yield from ((key, Prompt(points=[point])) for point in as_pixels(places))
        else:
            yield key, Prompt(box=box_around(places))
