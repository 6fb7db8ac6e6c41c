"""Tells apart the objects in a class's mask."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from fewshot_jax.inference import separating
from fewshot_jax.inference.supports import Supports


@dataclasses.dataclass(frozen=True, eq=False)
class Instance:
    """One object.

    Attributes:
        class_id: Its class.
        box: Its left, top, right and bottom edges, so that `picture[top:bottom, left:right]` is it.
        area: How many pixels it has.
        score: Its class's mean probability over them.
        mask: True at its pixels, at the picture's size.
    """

    class_id: int
    box: tuple[int, int, int, int]
    area: int
    score: float
    _inside: Bool[np.ndarray, "height width"] = dataclasses.field(repr=False)
    _shape: tuple[int, int] = dataclasses.field(repr=False)

    @property
    def mask(self) -> Bool[np.ndarray, "h w"]:
        """Made on each use, since a thousand cells' masks would fill the memory."""
        left, top, right, bottom = self.box
        whole = np.zeros(self._shape, bool)
        whole[top:bottom, left:right] = self._inside
        return whole


class Examples:
    """What a task's supports show of each class's objects, worked out once and only if asked."""

    def __init__(self, supports: Supports) -> None:
        self.supports, self._known = supports, dict[int, separating.Example]()

    def of(self, class_id: int) -> separating.Example:
        if class_id not in self._known:
            self._known[class_id] = separating.example(self.supports.masks(class_id))
        return self._known[class_id]


def of(
    class_id: int,
    mask: Bool[np.ndarray, "h w"],
    probability: Float[np.ndarray, "h w"],
    example: separating.Example,
) -> list[Instance]:
    """Returns them from the largest down."""
    from scipy import ndimage  # It is slow to import.

    numbers = separating.separate(mask, probability, example)
    found = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        inside = numbers[rows, columns] == number
        box, score = (
            (columns.start, rows.start, columns.stop, rows.stop),
            probability[rows, columns],
        )
        found.append(
            Instance(
                class_id, box, int(inside.sum()), float(score[inside].mean()), inside, mask.shape
            )
        )
    return sorted(found, key=lambda each: -each.area)
