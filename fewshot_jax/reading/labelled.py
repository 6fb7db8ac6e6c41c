"""Pictures with their labels, from whatever training reads: a whole export, or one tool's file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.errors import require
from fewshot_jax.reading import hints, labelme, layouts, pictures
from fewshot_jax.reading.layouts import yolo
from fewshot_jax.reading.layouts.items import Skip
from fewshot_jax.reading.layouts.sheets import Format, Sheet
from fewshot_jax.reading.layouts.tree import Tree, as_name, by_ending
from fewshot_jax.reading.masks import Frame, Labels

SUFFIXES = (".json", ".xml", ".txt")  # Of the files that `read_labels` takes.

# People save these layouts' files one by one. Other tools also export what nobody has labelled yet.
_DELIBERATE = ("folders", "labelme")
_BLANK = "Skipped the pictures of %s that have no labels (%d), such as %s."
_LOG = logging.getLogger(__name__)


class Labelled(NamedTuple):
    name: str  # The picture's path under the export's folder.
    picture: Path | bytes
    labels: Labels  # By name, or by the id or colour of a class that no file names. Maybe none.


def read_export(
    root: Path,
    layout: str = "auto",
    mask_kind: str = "auto",
    drawn_on: str = "auto",
    stated: layouts.Stated = layouts.UNSTATED,
    rectangles: str = "filled",
) -> Iterator[Labelled]:
    """Yields one picture at a time, and warns of those that it skips."""
    require(root.is_dir(), f"{root} is not a folder. Give the export's folder, unpacked.")
    tree = Tree(root)
    layout = layouts.choose(tree, layout, stated)
    found = layouts.scan(tree, layout, mask_kind, stated)
    require(found.items, f"{root} has no picture with a mask. Export it with its pictures.")
    for orphan in found.orphans:
        _LOG.warning("Skipped %s, whose picture is not in %s.", orphan, root)
    blank = []
    for item in found.items:
        try:
            picture = item.embedded() if item.embedded else tree.paths[item.picture]
            shape = pictures.picture_shape(picture)
            orientation = pictures.picture_orientation(picture)
            drawn = item.draw(Frame(shape, orientation, drawn_on, hints.PROMPTED[rectangles]))
        except Skip as reason:
            _LOG.warning("Skipped %s, among the %s.", item.picture, reason)
        except pictures.Undecodable as error:
            _LOG.warning("Skipped %s: %s", item.picture, error)
        else:
            if (labels := _labels(drawn, layout)).keys or layout in _DELIBERATE:
                yield Labelled(str(item.picture), picture, labels)
            else:
                blank.append(item.picture)
    if blank:
        _LOG.warning(_BLANK, root, len(blank), blank[0])


def read_labels(
    path: Path,
    picture: pictures.Source,
    shape: tuple[int, int],
    orientation: int = 1,
    drawn_on: str = "auto",
    rectangles: str = "filled",
) -> Labels:
    """Returns what a tool's file says of one picture, whose upright `shape` is given."""
    require(path.is_file(), f"{path} is not a file. Check the path.")
    frame = Frame(shape, orientation, drawn_on, hints.PROMPTED[rectangles])
    if path.suffix.lower() == ".txt":
        return _labels(yolo.read(path, frame), "yolo")
    for layout, form in layouts.LAYOUTS.items():
        if isinstance(form, Format) and form.has(path):
            return _labels(_sheet(form.read(path), path, picture).draw(frame), layout)
    require(path.suffix.lower() != ".xml", f"{path} has no shapes of CVAT for images. Check it.")
    return labelme.read(path, picture, frame)


def _labels(drawn: Labels, layout: str) -> Labels:
    """YOLO's ids count from 0, which is the background elsewhere, and so they become names."""
    keys = {k: f"class {k}" if layout == "yolo" and isinstance(k, int) else k for k in drawn.keys}
    masks = {keys[key]: mask for key, mask in drawn.masks.items() if mask.any()}
    prompts = tuple((keys[key], prompt) for key, prompt in drawn.prompts)
    kinds = {int: "ids", tuple: "colours"}
    kind = kinds.get(type(next(iter(masks), None)), "names")
    return Labels(masks, drawn.void, kind, prompts=prompts)


def _sheet(sheets: list[Sheet], path: Path, picture: pictures.Source) -> Sheet:
    """Finds the picture's sheet by its path."""
    name = pictures.describe(picture, "picture")
    if len(sheets) == 1 and name == pictures.describe(b"", "picture"):  # It has no file.
        return sheets[0]
    find = by_ending((as_name(x), i) for i, sheet in enumerate(sheets) for x in sheet.names)
    found = find(str(Path(name).absolute()))
    require(found, f"{path} does not list {name}. Give the picture's own file, under its own name.")
    require(len(found) == 1, f"{path} lists several pictures like {name}. Give its whole export.")
    return sheets[found[0]]
