"""Takes in the labels of `--supports` as confirmed ones."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from fewshot_jax.commands.page import classes, masks
from fewshot_jax.commands.page.labels import Labels
from fewshot_jax.errors import require
from fewshot_jax.reading import labelled
from fewshot_jax.reading.masks import Key
from fewshot_jax.reading.pictures import SUFFIXES
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.text import folded

_LOG = logging.getLogger(__name__)


def take(root: Path, pictures: Mapping[str, Path], labels: Labels) -> None:
    """Knows a picture by its content. One that has been worked on keeps its mask."""
    require(
        not labels.folder.is_relative_to(root.resolve()),
        f"{labels.folder} lies in {root}, so a later run would take it for supports. Give --out a "
        "folder outside it.",
    )
    known = {name: labels.copy_path(name) for name in labels.stems} | dict(pictures)
    sizes = grouped((path.stat().st_size, name) for name, path in known.items() if path.is_file())
    taken = kept = 0
    for one in labelled.read_export(root):
        file = one.picture.read_bytes() if isinstance(one.picture, Path) else one.picture
        same = [name for name in sizes.get(len(file), []) if known[name].read_bytes() == file]
        own = [name for name in same if known[name].resolve() == (root / one.name).resolve()]
        name = next(iter(own or same), None) or _new_name(root, one.name, known)
        if labels.latest(name):
            kept += 1
            continue
        labels.save(name, _ids(one, labels), "", file)
        known.setdefault(name, labels.copy_path(name))
        taken += 1
    _LOG.info("Took %d masks from %s, and left %d that had labels here.", taken, root, kept)


def _new_name(root: Path, name: str, known: Mapping[str, Path]) -> str:
    """A picture inside a tool's file may have no suffix of its own."""
    name += ".png" * (PurePosixPath(name).suffix.lower() not in SUFFIXES)
    marks = itertools.chain([""], (f" ({n})" for n in itertools.count(2)))
    return next(
        new for mark in marks if (new := f"{root.resolve().name}{mark}/{name}") not in known
    )


def _ids(one: labelled.Labelled, labels: Labels) -> masks.Ids:
    """Where classes overlap, the smaller lies on top."""
    ids = np.where(one.labels.void, classes.VOID, 0).astype(np.uint8)
    numbered = [(_class(key, labels), mask) for key, mask in one.labels.masks.items()]
    for id_, mask in sorted(numbered, key=lambda pair: -np.count_nonzero(pair[1])):
        ids[mask] = id_
    return ids


def _class(key: Key, labels: Labels) -> int:
    if isinstance(key, tuple):
        key = f"colour {','.join(map(str, key))}"
    name = classes.allowed(key if isinstance(key, str) else f"class {key}")
    old = labels.classes
    if same := [each.id for each in old if folded(each.name) == folded(name)]:
        return same[0]
    id_ = max(classes.names(old), default=0) + 1
    labels.set_classes(classes.parse([*classes.as_json(old), {"id": id_, "name": name}]), old)
    return id_
