"""A reader for each way that labelling tools lay out a data set. They leave drawing for later."""

from collections.abc import Callable
from typing import NamedTuple

from fewshot_jax.errors import listing, require
from fewshot_jax.reading.layouts import coco, cvat, folders, label_studio, labelme, via, voc, yolo
from fewshot_jax.reading.layouts.items import Found, Item
from fewshot_jax.reading.layouts.pairing import STATE, UNSTATED, Stated, candidates
from fewshot_jax.reading.layouts.sheets import Format
from fewshot_jax.reading.layouts.tree import Tree, part


class Layout(NamedTuple):
    marks: str  # What a folder in this layout has.
    recognises: Callable[[Tree], object]
    scan: Callable[[Tree, str], Found]  # It is also given the mask kind.


LAYOUTS: dict[str, Layout | Format] = {
    "folders": Layout(
        "NAME.jpg beside NAME.png or NAME_mask.png, or sibling folders such as images and masks",
        candidates,
        folders.scan,
    ),
    "voc": Layout("JPEGImages beside SegmentationClass", voc.mask_folders, voc.scan),
    "cvat": Layout(
        "labelmap.txt beside JPEGImages and SegmentationClass",
        lambda tree: any(tree.find(base / "labelmap.txt") for base in voc.mask_folders(tree)),
        voc.scan_cvat,
    ),
    "roboflow": Layout(
        "_classes.csv beside NAME.jpg and NAME_mask.png",
        lambda tree: tree.called("_classes.csv"),
        folders.scan_roboflow,
    ),
    "yolo": Layout("images/NAME.jpg beside labels/NAME.txt", yolo.recognises, yolo.scan),
    "labelme": Layout("a NAME.json with shapes for each picture", labelme.recognises, labelme.scan),
    "coco": Format(
        "a JSON file with images, annotations and categories",
        coco.read,
        ".json",
        ('"images"', '"annotations"', '"categories"'),
        ("instances_", "_annotations.coco"),
    ),
    "cvat_xml": Format("the XML file of CVAT for images", cvat.read, ".xml", ("<annotations",)),
    "via": Format("VGG Image Annotator's JSON file", via.read, ".json", ('"region_attributes"',)),
    "label_studio": Format("its JSON export", label_studio.read, ".json", ('"original_width"',)),
}
# People keep a tool's own file beside what they made from it, so these give way to the others.
_SOURCES = ("cvat_xml", "via", "label_studio")


def scan(tree: Tree, layout: str, mask_kind: str, stated: Stated = UNSTATED) -> Found:
    """Finds each labelled picture once, however many linked folders lead to it."""
    reader = LAYOUTS[layout].scan
    found = folders.scan(tree, mask_kind, stated) if any(stated) else reader(tree, mask_kind)
    items = _divided(tree, tree.distinct(found.items, lambda x: (x.picture, x.annotation)))
    used = [name for item in items for name in (item.picture, item.annotation)]
    return found._replace(items=items, ignored=[*found.ignored, *tree.aliases(used)])


def _divided(tree: Tree, items: list[Item]) -> list[Item]:
    """Applies lists such as val.txt. Only VOC's go before a division that the layout has."""
    labels, parts = {item.annotation for item in items}, {item.part for item in items}
    lists = [n for n in tree.ending(".txt") if part(n.stem) and n not in labels]
    vocs = [name for name in lists if name.match("ImageSets/Segmentation/*")]
    others = [name for name in lists if name.parent.name not in ("Main", "Layout", "Action")]
    lists = vocs or ([] if parts >= {"train", "test"} else others)
    lists.sort(key=lambda name: part(name.stem) == "train")  # Lists that overlap are no division.
    sides = {p: part(n.stem) for n in lists for p in tree.listed(n, [x.picture for x in items])}
    rest = "train" if {*sides.values()} == {"test"} else None
    return [item._replace(listed=sides.get(item.picture, rest)) for item in items]


def choose(tree: Tree, layout: str, stated: Stated = UNSTATED) -> str:
    if any(stated):
        require(
            layout in ("auto", "folders"),
            f"data.pictures and data.masks do not apply to the {layout} layout. Unset them.",
        )
        return "folders"
    if layout != "auto":
        require(
            LAYOUTS[layout].recognises(tree),
            f"{tree.root} is not in the {layout} layout, which has {LAYOUTS[layout].marks}. "
            "Check data.root and data.layout.",
        )
        return layout
    found = _recognised(tree)
    require(
        len(found) < 2,
        f"{tree.root} holds several layouts: {', '.join(found)}. Choose one with data.layout, or "
        "give each data set's own folder in data.root, with commas between them.",
    )
    require(
        found,
        f"{tree.root} is in no known layout. Set data.root to a folder with one of these:"
        + listing([f"{name}: {reader.marks}" for name, reader in LAYOUTS.items()])
        + f"\nAre the pictures and masks named in another way? {STATE}",
    )
    return found[0]


def _recognised(tree: Tree) -> list[str]:
    """Any layout may have a picture with a PNG beside it, so a few pairs decide nothing."""
    tools = [name for name in LAYOUTS if name not in ("folders", *_SOURCES)]
    if found := [name for name in tools if LAYOUTS[name].recognises(tree)]:
        return [name for name in found if name != "voc" or "cvat" not in found]
    pairs = len(candidates(tree))
    few = 4 * pairs <= len(tree.pictures)
    return [n for n in _SOURCES if few and LAYOUTS[n].recognises(tree)] or ["folders"] * (pairs > 0)
