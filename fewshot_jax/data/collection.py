"""The pictures of one or several data roots, as one set of records."""

import collections
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.names import spelling, tidy
from fewshot_jax.data.records import Record, Source, encode_as
from fewshot_jax.errors import require
from fewshot_jax.reading import layouts
from fewshot_jax.reading.layouts.items import NO_MASK, NO_PICTURE, Item, Skip, join
from fewshot_jax.reading.layouts.pairing import UNSTATED, Stated, marks
from fewshot_jax.reading.layouts.tree import Tree, as_name, part, stem
from fewshot_jax.reading.masks import Frame
from fewshot_jax.reading.pictures import (
    Bands,
    Undecodable,
    check_bands,
    picture_orientation,
    read_picture,
)
from fewshot_jax.runtime import documents, files
from fewshot_jax.runtime.groups import grouped

_READERS_VERSION = 5  # Raise it when the same files would give other records.
_DESCRIBING = (".txt", ".csv", ".yaml", ".yml")
_UNUSED = "masks that no picture uses"
_STROKES = ("line", "linestrip", "point", "points")  # Version 1 did not draw these labelme shapes.


class Root(NamedTuple):
    tree: Tree
    layout: str
    items: dict[str, Item]  # By the picture's place in the root, without its extension.
    skipped: dict[str, list[str]]  # File names, by reason.
    prefix: str  # Of its ids.
    classes: Sequence[Any]  # As `Found` has them.
    title: str  # Its folder's name, and a number if an earlier root has that name too.

    def label(self, name: object) -> str:
        """Names a file in the summary."""
        return f"{self.title}/{name}" if self.prefix else str(name)


def scan(path: Path, layout: str, mask_kind: str, prefix: str, stated: Stated = UNSTATED) -> Root:
    tree = Tree(path)
    layout = layouts.choose(tree, layout, stated)
    found = layouts.scan(tree, layout, mask_kind, stated)
    stems = collections.Counter(stem(item.picture) for item in found.items)
    items: dict[str, Item] = {}
    for item in found.items:
        id_ = str(item.picture if stems[stem(item.picture)] > 1 else stem(item.picture))
        other = items.setdefault(id_, item)
        require(
            other is item,
            f"{path / item.picture} is annotated twice, in {other.annotation} and in "
            f"{item.annotation}. Remove one.",
        )
    used = {*found.ignored, *(n for item in found.items for n in (item.picture, item.annotation))}
    least = min((len(marks(item.picture)) for item in found.items), default=0)
    left = ((len(marks(name)) > least, str(name)) for name in tree.pictures if name not in used)
    spare = grouped((_UNUSED if marked else NO_MASK, name) for marked, name in left)
    skipped = {NO_MASK: [], **spare, NO_PICTURE: found.orphans}
    return Root(
        tree, layout, dict(sorted(items.items())), skipped, prefix, found.classes, tree.name
    )


def told_apart(roots: Sequence[Root]) -> list[Root]:
    """Numbers the titles that recur, as those of `cats/export` and `dogs/export` do."""
    counts = [sum(r.title == root.title for r in roots[: i + 1]) for i, root in enumerate(roots)]
    return [
        root._replace(title=f"{root.title} ({count})") if count > 1 else root
        for root, count in zip(roots, counts, strict=True)
    ]


def source(
    roots: Sequence[Root], mask_kind: str, drawn_on: str = "auto", bands: Bands = None
) -> Source:
    """Its notes hold the classes' `names` by number, and the files that reading `skipped`.

    They also list, by id, the classes that are `stroked` there and nothing more.
    """
    items = {root.prefix + id_: (root, item) for root in roots for id_, item in root.items.items()}
    numbers: dict[str, int] = {}  # Some layouts list no classes, so these grow as masks are read.
    names: list[str] = []
    skipped: dict[str, list[str]] = {}
    stroked: dict[str, list[str]] = {}

    def number(name: str) -> int:
        if numbers.setdefault(spelling(name), len(names)) == len(names):
            names.append(name)
        return numbers[spelling(name)]

    def read(id_: str) -> Record | None:
        root, item = items[id_]
        reading = item.picture
        try:
            encoded, frame = _picture(root.tree, item, bands)
            reading = item.annotation
            masks, void, *_ = item.draw(frame._replace(drawn_on=drawn_on))
        except Skip as skip:
            reason, name = str(skip), item.picture
        except Undecodable:
            reason, name = "files that do not decode", reading
        else:
            if pairs := [(number(_name(k, root)), m) for k, m in masks.items() if m.any()]:
                if root.layout == "labelme":
                    stroked[id_] = _stroked(root.tree.paths[item.annotation])
                return Record(encoded, join(pairs), void)
            reason, name = "pictures whose masks are empty", item.picture
        skipped.setdefault(reason, []).append(root.label(name))
        return None

    found = [(root.layout, _fingerprint(root)) for root in roots]
    stamp = f"{_READERS_VERSION} {mask_kind} {drawn_on} {check_bands(bands)} {found}"
    notes = {"names": names, "skipped": skipped, "stroked": stroked}
    return Source("custom", list(items), read, stamp, notes=notes, upright=True)


def numbering(root: Root) -> dict[str, int]:
    """Returns the positions in the layout's own list of classes, by their spelling."""
    return {spelling(_name(key, root)): i for i, key in enumerate(root.classes)}


def formerly_divided(root: Root) -> Root:
    """Version 1 read only VOC's split lists, and only their lines that were a picture's stem."""
    lists = [n for n in root.tree.ending(".txt") if n.match("ImageSets/Segmentation/*")]
    known = {
        name.parents[2] / "JPEGImages" / as_name(line)
        for name in lists
        if part(name.stem) and root.layout in ("voc", "cvat")
        for line in files.read_lines(root.tree.paths[name]).values()
    }
    unlisted = {
        id_: item._replace(listed=None)
        for id_, item in root.items.items()
        if stem(item.picture) not in known
    }
    return root._replace(items=root.items | unlisted)


def _stroked(path: Path) -> list[str]:
    shapes = documents.parse_json(path.read_bytes(), path, "")["shapes"]
    kinds = {(spelling(str(s["label"])), s.get("shape_type") in _STROKES) for s in shapes}
    return sorted(name for name, _ in kinds if (name, False) not in kinds)


def _fingerprint(root: Root) -> str:
    own = (name for item in root.items.values() for name in (item.picture, item.annotation))
    names = dict.fromkeys(itertools.chain(own, root.tree.ending(*_DESCRIBING)))
    # Classes may be named after files and folders, the root among them.
    places = [root.title, root.tree.name, *map(str, names)]
    return files.digest([places, fingerprint(root.tree.paths[name] for name in names)])


def _picture(tree: Tree, item: Item, bands: Bands) -> tuple[bytes, Frame]:
    path = tree.paths[item.picture]
    if not path.is_file():
        raise Skip(NO_PICTURE)  # A broken link.
    if not tree.paths[item.annotation].is_file():
        raise Skip(NO_MASK)
    data = item.embedded() if item.embedded else None
    pixels = read_picture(data or path, bands)
    encoded = data or path.read_bytes()
    frame = Frame((pixels.shape[0], pixels.shape[1]), picture_orientation(encoded))
    return encode_as(pixels, encoded, upright=True), frame


def _name(key: Any, root: Root) -> str:
    if isinstance(key, str):
        return tidy(key)
    name = f"#{bytes(key).hex()}" if isinstance(key, tuple) else f"class {key}"
    # One root's class 3 is not another's.
    return f"{root.title} {name}" if root.prefix else name
