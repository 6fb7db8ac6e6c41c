"""What every layout's reader returns."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.errors import require
from fewshot_jax.reading.fitting import fit
from fewshot_jax.reading.layouts.tree import Name
from fewshot_jax.reading.masks import Labels, Mask, read_mask

NO_MASK = "pictures without masks"
NO_PICTURE = "annotations whose picture is not in the folder"
BOXES = "pictures with a box in place of an outline"


class Skip(Exception):
    """Leaves a picture out. Its one argument is the heading to list the picture under."""


class Drawn(NamedTuple):
    # By name, or by the id or colour of a class that the files do not name.
    masks: Mapping[Any, Mask]
    void: Mask


class Frame(NamedTuple):
    """The picture that masks must fit."""

    shape: tuple[int, int]  # When upright.
    orientation: int
    drawn_on: str = "auto"  # What the user says, for labels whose tool is not known.

    def read(self, path: Path, kind: str, **options: Any) -> Labels:
        return read_mask(
            path, self.shape, kind, orientation=self.orientation, drawn_on=self.drawn_on, **options
        )

    def fit(self, drawn: Drawn, name: str) -> Drawn:
        if (drawn.void.shape, self.orientation) == (self.shape, 1):
            return drawn
        layers = np.dstack([drawn.void, *drawn.masks.values()])
        fitted = fit(layers, self.shape, name, self.orientation, self.drawn_on)
        void, *masks = np.moveaxis(fitted, -1, 0).copy()
        return Drawn(dict(zip(drawn.masks, masks, strict=True)), void)


class Item(NamedTuple):
    picture: Name
    annotation: Name
    draw: Callable[[Frame], Drawn]
    part: str | None = None  # `train` or `test`, where the tool divided the pictures.
    embedded: Callable[[], bytes] | None = None  # The picture, if it has no file of its own.


class Found(NamedTuple):
    items: list[Item]
    orphans: list[str]  # Annotations without a picture.
    ignored: Sequence[Name] = ()  # Image files that are neither pictures nor their masks.
    classes: Sequence[Any] = ()  # The keys that `Drawn` has for the ids from 1 on, in VOC's layout.


def join(pairs: Sequence[tuple[Hashable, Mask]]) -> dict[Any, Mask]:
    """Unites the masks that have one key."""
    keys = dict.fromkeys(key for key, _ in pairs)
    return {k: functools.reduce(operator.or_, (m for key, m in pairs if key == k)) for k in keys}


def named(
    labels: Labels | Drawn, names: Mapping[Any, str | None], path: Path, table: object
) -> Drawn:
    """Gives each id or colour its name in the table. None stands for the background."""
    unknown = ", ".join(str(key) for key in labels.masks if key not in names)
    require(not unknown, f"{path} holds {unknown}, which {table} does not name. Add it there.")
    pairs = [(names[key], mask) for key, mask in labels.masks.items() if names[key]]
    return Drawn(join(pairs), labels.void)
