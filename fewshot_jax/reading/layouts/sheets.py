"""What the tools that save outlines have in common: a sheet of shapes for each picture."""

import array
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.reading import hints, instances
from fewshot_jax.reading.instances import Hint, Shape, understood
from fewshot_jax.reading.layouts.items import BOXES, Found, Item, Skip
from fewshot_jax.reading.layouts.tree import Name, Tree, part, part_of
from fewshot_jax.reading.masks import Frame, Labels, Mask, check_classes
from fewshot_jax.reading.pictures import check_size
from fewshot_jax.reading.prompts import Prompt
from fewshot_jax.runtime import documents
from fewshot_jax.runtime.groups import grouped

Region = tuple[Any, Shape]  # With its class. A region whose class is empty is void.


class Sheet(NamedTuple):
    names: Sequence[str]  # What its picture's file may be called, the likeliest first.
    draw: Callable[[Frame], Labels]
    subset: str = ""


class Format(NamedTuple):
    """A layout in which one file outlines many pictures."""

    marks: str
    read: Callable[[Path], list[Sheet]]
    suffix: str
    fields: tuple[str, ...]  # What such a file's text holds.
    usual: tuple[str, ...] = ()  # How its name begins, where files with other labels lie beside it.

    def has(self, path: Path) -> bool:
        return path.suffix.lower() == self.suffix and documents.mentions(path, *self.fields)

    def recognises(self, tree: Tree) -> list[Name]:
        names = tree.ending(self.suffix)
        usual = [name for name in names if name.name.startswith(self.usual)]
        return usual or [name for name in names if self.has(tree.paths[name])]

    def scan(self, tree: Tree, kind: str) -> Found:
        """Looks for each picture beside its file, and then beside that file's folder."""
        items, orphans, names = [], [], self.recognises(tree)
        # With one file, a picture's name cannot be that of another part's picture.
        anywhere = grouped((name.name, name) for name in tree.pictures if len(names) == 1)
        for name, sheet in ((n, sheet) for n in names for sheet in self.read(tree.paths[n])):
            subset = sheet.subset or name.stem.removeprefix("instances_")
            own = (subset, f"images/{subset}", f"{subset}/images")
            inner = (*own, "", "images", "data", "JPEGImages")
            folders = [base / step for base in (name.parent, name.parent.parent) for step in inner]
            side = next(filter(None, map(part, subset.split("_"))), part_of(name.parent))
            found = [*filter(None, (tree.locate(written, folders) for written in sheet.names))]
            found += [anywhere[n][0] for n in sheet.names if len(anywhere.get(n, ())) == 1]
            if found:
                items.append(Item(found[0], name, sheet.draw, side))
            else:
                orphans.append(f"{sheet.names[0]} in {name}")
        return Found(items, orphans)


def draw(
    layers: Iterable[Iterable[Region]], size: tuple[int, int], where: str, prompted: tuple[str, ...]
) -> Labels:
    """Classes may overlap within a layer, and cover those of earlier layers."""
    check_size(size, where)
    masks: dict[Any, Mask] = {}
    prompts: list[tuple[Any, Prompt]] = []
    with understood(where):
        for regions in map(list, layers):
            check_classes(len({*masks, *dict(regions)}), size, "it")
            layer, pointed = _divided(regions, prompted)
            prompts += hints.prompts(pointed)
            kinds = {shape.kind for _, shape in layer if isinstance(shape, Hint)}
            if hints.BOX in kinds:  # Its object would be learnt as background.
                raise Skip(BOXES)
            for kind in sorted(kinds):
                logging.getLogger(__name__).warning("%s: %s has no area to draw.", where, kind)
            above = instances.masks(instances.Picture(where, size, layer))
            for area in above.values():
                masks = {key: mask & ~area for key, mask in masks.items()}
            masks |= {key: area | masks.get(key, False) for key, area in above.items()}
    void = masks.pop("", np.zeros(size, bool))
    masks = {key: mask for key, mask in masks.items() if mask.any()}
    return Labels(masks, void, prompts=tuple(prompts))


def _divided(
    regions: list[Region], prompted: tuple[str, ...]
) -> tuple[list[Region], list[tuple[Any, Hint]]]:
    """Returns what to draw, and what to make prompts of."""
    drawn: list[Region] = []
    pointed = []
    for key, shape in regions:
        if isinstance(shape, Hint) and shape.kind in prompted and key != "":
            pointed.append((key, shape))
        elif isinstance(shape, Hint) and shape.kind == hints.RECTANGLE:
            drawn.append((key, polygon(shape.points)))
        else:
            drawn.append((key, shape))
    return drawn, pointed


def polygon(points: ArrayLike, degrees: float = 0, origin: ArrayLike = (0, 0)) -> list[array.array]:
    """The points count from `origin`, and are turned clockwise about it."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turned = np.array(points, float).reshape(-1, 2) @ [[cos, sin], [-sin, cos]]
    return [array.array("d", (turned + np.array(origin, float)).flat)]


def rectangle(corners: ArrayLike, degrees: float = 0, origin: ArrayLike = (0, 0)) -> Hint:
    """Takes two opposite corners, which are placed like a polygon's points."""
    (left, top), (right, bottom) = np.reshape(corners, (2, 2))
    around = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return Hint(hints.RECTANGLE, polygon(around, degrees, origin)[0].tolist())


def ellipse(across: float, down: float) -> ArrayLike:
    angles = np.radians(range(0, 360, 2))
    return np.column_stack([across * np.cos(angles), down * np.sin(angles)])
