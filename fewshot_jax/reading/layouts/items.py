"""What every layout's reader returns."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.errors import require
from fewshot_jax.reading.layouts.tree import Name, Tree, part_of
from fewshot_jax.reading.masks import Frame, Labels, Mask
from fewshot_jax.runtime.groups import grouped

NO_MASK = "pictures without masks"
NO_PICTURE = "annotations whose picture is not in the folder"
BOXES = "pictures with a box in place of an outline"


class Skip(Exception):
    """Leaves a picture out. Its one argument is the heading to list the picture under."""


class Item(NamedTuple):
    picture: Name
    annotation: Name
    draw: Callable[[Frame], Labels]
    part: str | None = None  # `train` or `test`, where the tool divided the pictures.
    embedded: Callable[[], bytes] | None = None  # The picture, if it has no file of its own.
    listed: str | None = None  # Its part by a list such as val.txt, which goes before `part`.


class Found(NamedTuple):
    items: list[Item]
    orphans: list[str]  # Annotations without a picture.
    ignored: Sequence[Name] = ()  # Image files that are neither pictures nor their masks.
    classes: Sequence[Any] = ()  # The masks' keys for the ids from 1 on, in VOC's layout.


Reader = Callable[[Path, Frame], Labels]  # Of an annotation's file.


def paired(tree: Tree, wanted: Iterable[tuple[Name, Name, Reader]]) -> Found:
    """Takes each annotation with its reader, and where its picture would be, without a suffix."""
    items, orphans = [], []
    for name, stem, read in wanted:
        if pictures := tree.pictures_at(stem):
            draw = functools.partial(read, tree.paths[name])
            items.append(Item(pictures[0], name, draw, part_of(name.parent)))
        else:
            orphans.append(str(name))
    return Found(items, orphans)


def join(pairs: Iterable[tuple[Any, Mask]]) -> dict[Any, Mask]:
    """Unites the masks that have one key."""
    return {key: functools.reduce(np.logical_or, masks) for key, masks in grouped(pairs).items()}


def named(labels: Labels, names: Mapping[Any, str | None], path: Path, table: object) -> Labels:
    """Gives each id or colour its name in the table. None stands for the background."""
    unknown = ", ".join(str(key) for key in labels.keys if key not in names)
    require(not unknown, f"{path} holds {unknown}, which {table} does not name. Add it there.")
    pairs = [(names[key], mask) for key, mask in labels.masks.items() if names[key]]
    prompts = tuple((names[key], prompt) for key, prompt in labels.prompts if names[key])
    return Labels(join(pairs), labels.void, prompts=prompts)
