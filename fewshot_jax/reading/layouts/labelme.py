"""labelme's JSON file for each picture."""

import functools
from pathlib import Path

from fewshot_jax.reading import labelme
from fewshot_jax.reading.layouts.items import NO_PICTURE, Found, Item, Skip
from fewshot_jax.reading.layouts.tree import Name, Tree, as_name, part_of, stem
from fewshot_jax.reading.masks import Frame, Labels
from fewshot_jax.runtime import documents


def recognises(tree: Tree) -> bool:
    return any(documents.mentions(tree.paths[name], '"shapes"') for name in tree.ending(".json"))


def scan(tree: Tree, kind: str) -> Found:
    items = []
    for name in tree.ending(".json"):
        path, beside = tree.paths[name], tree.pictures_at(stem(name))
        if beside or documents.mentions(path, '"shapes"'):
            # People rename a picture and its JSON together, which leaves imagePath behind.
            picture = None if len(beside) == 1 else _picture(tree, name)
            if beside and picture not in beside:
                picture = beside[0]
            draw = functools.partial(_draw, path, tree.paths[picture] if picture else None)
            embedded = None if picture else functools.partial(_embedded, path)
            items.append(Item(picture or name, name, draw, part_of(name.parent), embedded))
    return Found(items, [])


def _picture(tree: Tree, name: Name) -> Name | None:
    try:
        document = documents.parse_json(tree.paths[name].read_bytes(), name, "")
        written = as_name(document["imagePath"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None  # Reading the annotation will name the fault.
    found = tree.find(name.parent / written) or tree.find(name.parent / written.name)
    return found if found and found in tree.pictures_at(stem(found)) else None


def _embedded(path: Path) -> bytes:
    if data := labelme.picture_inside(path):
        return data
    raise Skip(NO_PICTURE)


def _draw(path: Path, picture: Path | None, frame: Frame) -> Labels:
    return labelme.read(path, picture or _embedded(path), frame)
