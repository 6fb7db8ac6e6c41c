"""Clicks and boxes, which point at an object without outlining it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import fitting

MOST_POINTS = 32  # Of one object. The model has room for these, and is compiled once.


@dataclasses.dataclass(frozen=True)
class Prompt:
    """Points at one object, in pixels from the top left of its picture as viewers show it.

    Attributes:
        points: (x, y) of each click on the object.
        negatives: (x, y) of each click on something that is no part of it.
        box: (x0, y0, x1, y1), the left, top, right and bottom edges of a box around it.
    """

    points: Sequence[Sequence[float]] = ()
    negatives: Sequence[Sequence[float]] = ()
    box: Sequence[float] | None = None

    def __post_init__(self) -> None:
        """Checks the fields, and makes tuples of any lists and arrays."""
        for field in ("points", "negatives"):
            usage = f"A prompt's {field} must be a list of (x, y), such as [(120, 80)]."
            pairs = _numbers(getattr(self, field), usage)
            require(not pairs.size or pairs.shape[1:] == (2,), usage)
            object.__setattr__(self, field, tuple(map(tuple, pairs.reshape(-1, 2).tolist())))
        if self.box is not None:
            usage = "A prompt's box must be four numbers: (x0, y0, x1, y1)."
            box = _numbers(self.box, usage)
            require(box.shape == (4,), usage)
            require(
                (box[:2] < box[2:]).all(),
                f"The box {_text(box)} is empty. Give its left, top, right and bottom edges, in "
                "that order, and not its width and height.",
            )
            object.__setattr__(self, "box", tuple(box.tolist()))
        require(self.points or self.box, "A prompt needs a point on its object, or a box.")
        count = len(self.points) + len(self.negatives)
        require(
            count <= MOST_POINTS,
            f"A prompt has {count} points, past the limit of {MOST_POINTS} for one object.",
        )

    def __str__(self) -> str:
        return f"the box {_text(self.box)}" if self.box else f"the point {_text(self.points[0])}"


Prompts = tuple[tuple[Any, Prompt], ...]  # Each object's, after its class.


def joined(one: Prompt, other: Prompt) -> Prompt:
    """Of two prompts for the same object."""
    corners = np.reshape([*(one.box or ()), *(other.box or ())], (-1, 2))
    box = box_around(corners) if corners.size else None
    return Prompt([*one.points, *other.points], [*one.negatives, *other.negatives], box)


def check_inside(prompt: Prompt, shape: tuple[int, int], name: str) -> None:
    """A box may hang over an edge, as one that is dragged often does."""
    height, width = shape
    outside = (
        f"is outside {name}, which is {width} × {height}. Count pixels from its top left corner, "
        "with x across and y down."
    )
    for x, y in (*prompt.points, *prompt.negatives):
        require(0 <= x < width and 0 <= y < height, f"The point {_text((x, y))} {outside}")
    if prompt.box:
        left, top, right, bottom = prompt.box
        meets = left < width and top < height and right > 0 and bottom > 0
        require(meets, f"The box {_text(prompt.box)} {outside}")
        require(
            max(right, bottom) > 1,
            f"The box {_text(prompt.box)} lies within one pixel. Give it in pixels, and not in "
            "fractions of the picture.",
        )


def fit_prompts(
    found: Prompts,
    size: tuple[int, int],
    shape: tuple[int, int],
    name: str,
    orientation: int,
    drawn_on: str,
) -> Prompts:
    """Moves prompts as `fitting.fit` moves a mask of `size`."""
    if not found or (size, orientation) == (shape, 1):
        return found
    corners = np.zeros(size, np.uint8)
    corners[0, 0], corners[0, -1], corners[-1, 0] = 1, 2, 3
    turned = fitting.turn(corners, shape, name, orientation, drawn_on)
    ends = turned[np.ix_([0, -1], [0, -1])]
    origin, *tips = (np.divmod((ends == i).argmax(), 2)[::-1] for i in (1, 2, 3))

    def moved(places: ArrayLike) -> Float[np.ndarray, "points 2"]:
        shares = np.reshape(places, (-1, 2)) / size[::-1]
        return (origin + shares @ np.subtract(tips, origin)) * shape[::-1]

    def fitted(prompt: Prompt) -> Prompt:
        points = as_pixels(moved(np.add(prompt.points, 0.5)))
        return Prompt(points, box=prompt.box and box_around(moved(prompt.box)))

    return tuple((key, fitted(prompt)) for key, prompt in found)


def as_pixels(places: Float[np.ndarray, "points 2"]) -> list[list[float]]:
    """Tools count from a pixel's corner, and allow a point on the picture's very edge."""
    return np.where(places < 0, places, np.maximum(places - 0.5, 0)).tolist()


def box_around(places: Float[np.ndarray, "points 2"]) -> list[float]:
    return [*places.min(0), *places.max(0)]


def _numbers(value: Any, usage: str) -> Float[np.ndarray, "..."]:
    try:
        numbers = np.array(() if value is None else value, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(usage) from None
    require(np.isfinite(numbers).all(), usage)
    return numbers


def _text(numbers: Any) -> str:
    return ",".join(f"{number:g}" for number in numbers)
