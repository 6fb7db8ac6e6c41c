"""Pictures with a mask each, whose classes their folders, a table or the masks themselves give."""

import functools
import itertools
import math
from pathlib import Path

from fewshot_jax.errors import require
from fewshot_jax.reading.layouts import legends, pairing
from fewshot_jax.reading.layouts.items import Found, Item, join, paired
from fewshot_jax.reading.layouts.tree import Name, Tree, part, part_of
from fewshot_jax.reading.masks import BLUR, Colour, Frame, Key, Labels, kind_of_set

_PICTURE_FOLDERS = ("images", "image", "imgs", "img", "pictures", "jpegimages")


def scan(tree: Tree, kind: str, stated: pairing.Stated = pairing.UNSTATED) -> Found:
    # A link's name is no class.
    pairs = dict(tree.distinct(pairing.pairs(tree, stated).items(), tuple))
    places = _places(pairs)
    classes = _classes({*places.values()})
    tables = tree.called("label_colors.txt") if kind != "binary" else []
    readers = {name.parent: legends.by_colour(tree.paths[name]) for name in tables}
    if kind == "auto" and not readers:
        kind = kind_of_set(tree.paths[mask] for mask in pairs.values())
    # A lone folder may be an archive's wrapper, and so does not vouch for being one class.
    lone = len({name for name, _ in classes.values()}) == 1
    masks, items = _Masks(tree.name, check_paints=kind == "auto" and lone), []
    for picture, mask in pairs.items():
        name, side = classes[places[picture]]
        own = "trimap" if kind == "auto" and "trimap" in str(mask).lower() else kind
        read = functools.partial(masks.read, own, "" if kind in ("ids", "colours") else name)
        legend = next(filter(None, map(readers.get, mask.parents)), read)
        items.append(Item(picture, mask, functools.partial(legend, tree.paths[mask]), side))
    return Found(items, [])


def scan_roboflow(tree: Tree, kind: str) -> Found:
    readers = {n.parent: legends.by_id(tree.paths[n]) for n in tree.called("_classes.csv")}
    masks = [n for n in tree.pictures if n.parent in readers and n.stem.endswith("_mask")]
    wanted = ((n, n.parent / n.stem.removesuffix("_mask"), readers[n.parent]) for n in masks)
    return paired(tree, wanted)._replace(ignored=masks)


def _places(pairs: dict[Name, Name]) -> dict[Name, Name]:
    """Returns each picture's folders. One that is not its mask's too may only hold the pictures."""
    own = {p: [s for s in p.parent.parts if s not in mask.parts] for p, mask in pairs.items()}
    telling = len({pairing.plain(" ".join(steps)) for steps in own.values()}) > 1

    def meaning(step: str, picture: Name) -> list[str]:
        if step in own[picture]:
            return [*pairing.parts(step), " ".join(pairing.plain(step)) * telling]
        return [] if step.lower() in _PICTURE_FOLDERS else [step]

    return {p: Name(*(x for step in p.parent.parts for x in meaning(step, p))) for p in pairs}


def _classes(places: set[Name]) -> dict[Name, tuple[str, str | None]]:
    """Returns each folder's class, which may be empty, and its side of a division."""
    # `train` is also a vehicle: it marks a division only if every folder has such a mark.
    divided = all(map(part_of, places))
    steps = {p: [s for s in p.parts if not (divided and part(s))] for p in places}
    levels = zip(*(found[:-1] for found in steps.values()), strict=False)
    shared = len([*itertools.takewhile(lambda level: len({*level}) == 1, levels)])  # Wrappers.
    return {p: ("/".join(steps[p][shared:]), part_of(p) if divided else None) for p in places}


class _Masks:
    """Reads the masks of one root, and refuses those that disagree on what the classes are."""

    def __init__(self, root: str, check_paints: bool) -> None:
        self._root, self._check_paints = root, check_paints
        self._firsts: dict[str, tuple[Path, Key]] = {}
        self._colours: dict[Colour, bool] = {}  # With whether each was blurred.

    def read(self, kind: str, folder: str, path: Path, frame: Frame) -> Labels:
        """A class folder names the one class of its masks. Without one, the masks say."""
        labels = frame.read(path, kind)
        require(
            not folder or len(labels.masks) < 2,
            f"{path} holds {len(labels.masks)} {labels.kind}, and its folder is the one class "
            f"{folder}. Set data.mask_kind=binary to join them, or {labels.kind} to make each a "
            "class.",
        )
        if labels.masks and not folder:
            self._agree("reads as", labels.kind, path)
        name = folder or (self._root if labels.kind == "binary" else "")
        if name and self._check_paints and labels.paint is not None:
            self._agree("holds only", labels.paint, path)
        masks = ((name or self._meant(key, labels.blurred), m) for key, m in labels.masks.items())
        return Labels(join(masks), labels.void)

    def _agree(self, verb: str, value: Key, path: Path) -> None:
        first, earlier = self._firsts.setdefault(verb, (path, value))
        require(
            value == earlier,
            f"{first} {verb} {earlier} and {path} {verb} {value}, which is ambiguous. Set "
            "data.mask_kind to ids or colours if each value is a class, or to binary to join them.",
        )

    def _meant(self, key: Key, blurred: bool) -> Key:
        """Gives a colour that blurring has moved, here or in an earlier mask, one name."""
        if not isinstance(key, tuple):
            return key
        for colour, inexact in self._colours.items():
            if math.dist(colour, key) <= (BLUR if blurred or inexact else 0):
                return colour
        self._colours[key] = blurred
        return key
