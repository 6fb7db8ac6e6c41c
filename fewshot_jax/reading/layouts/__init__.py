"""A reader for each way that labelling tools lay out a data set.

Each module has `recognises(tree)` and `scan(tree, mask_kind)`. Both leave the decoding for later.
"""

from fewshot_jax.errors import listing, require
from fewshot_jax.reading.layouts import coco, cvat, folders, labelme, roboflow, voc, yolo
from fewshot_jax.reading.layouts.items import Found
from fewshot_jax.reading.layouts.tree import Tree

LAYOUTS = {
    "folders": folders,
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
    "roboflow": roboflow,
}
# The layout whose marks a more particular one also has.
_REFINES = {"cvat": "voc"}


def scan(tree: Tree, layout: str, mask_kind: str) -> Found:
    """Finds each labelled picture once, however many linked folders lead to it."""
    found = LAYOUTS[layout].scan(tree, mask_kind)
    items = tree.distinct(found.items, lambda item: (item.picture, item.annotation))
    used = [name for item in items for name in (item.picture, item.annotation)]
    return found._replace(items=items, ignored=[*found.ignored, *tree.aliases(used)])


def choose(tree: Tree, layout: str) -> str:
    if layout != "auto":
        require(
            LAYOUTS[layout].recognises(tree),
            f"{tree.root} is not in the {layout} layout, which has {LAYOUTS[layout].MARKS}. "
            "Check data.root and data.layout.",
        )
        return layout
    # Any layout may have a picture with a PNG beside it, so `folders` comes last.
    found = [name for name in LAYOUTS if name != "folders" and LAYOUTS[name].recognises(tree)]
    found = [name for name in found if name not in map(_REFINES.get, found)]
    require(
        len(found) < 2,
        f"{tree.root} holds several layouts: {', '.join(found)}. Choose one with data.layout, or "
        "give each data set's own folder in data.root, with commas between them.",
    )
    require(
        found or folders.recognises(tree),
        f"{tree.root} is in no known layout. Set data.root to a folder with one of these:"
        + listing([f"{name}: {reader.MARKS}" for name, reader in LAYOUTS.items()]),
    )
    return found[0] if found else "folders"
