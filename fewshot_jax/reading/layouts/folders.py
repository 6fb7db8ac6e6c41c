"""A folder for each class, with a mask for each picture."""

import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from fewshot_jax.errors import require
from fewshot_jax.reading.layouts.items import Drawn, Found, Frame, Item, join
from fewshot_jax.reading.layouts.tree import Name, Tree, part, part_of, stem
from fewshot_jax.reading.masks import BLUR, Colour, Key, Labels

MARKS = "CLASS/NAME.jpg beside NAME.png or NAME_mask.png, or CLASS/images beside CLASS/masks"
_PICTURE_FOLDERS = ("images", "image", "imgs", "img", "pictures", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")
_LOSSLESS = (".png", ".gif", ".bmp", ".tif", ".tiff")


def recognises(tree: Tree) -> bool:
    return bool(_pairs(tree))


def scan(tree: Tree, kind: str) -> Found:
    pairs = dict(tree.distinct(_pairs(tree).items(), tuple))  # A link's name is no class.
    places = {p: [f for f in p.parent.parts if f.lower() not in _PICTURE_FOLDERS] for p in pairs}
    classes = _classes({Name(*place) for place in places.values()})
    # A lone folder may be an archive's wrapper, and so does not vouch for being one class.
    seen = _Seen(check_paints=kind == "auto" and len({name for name, _ in classes.values()}) == 1)
    items = []
    for picture, mask in pairs.items():
        name, side = classes[Name(*places[picture])]
        path = tree.paths[mask]
        if name and kind in ("auto", "binary"):
            draw = functools.partial(_one_class, path, kind, name, seen)
        else:
            draw = functools.partial(_by_kind, path, kind, tree.name, seen)
        items.append(Item(picture, mask, draw, side))
    return Found(items, [])


def _pairs(tree: Tree) -> dict[Name, Name]:
    """Returns each picture's mask."""
    folders = {str(f).lower(): f for f in {name.parent for name in tree.pictures}}
    pairs = {}
    for picture in tree.pictures:
        first, *others = tree.pictures_at(stem(picture))
        if picture == first:
            masks = [name for name in reversed(others) if name.suffix.lower() in _LOSSLESS]
            masks += tree.pictures_at(picture.with_name(f"{picture.stem}_mask"))[::-1]
            for folder in _mask_folders(picture.parent, folders):
                for ending in ("", "_mask"):
                    masks += tree.pictures_at(folder / f"{picture.stem}{ending}")[::-1]
            if masks:
                pairs[picture] = masks[0]
    return pairs


def _mask_folders(folder: Name, existing: dict[str, Name]) -> Iterator[Name]:
    for i, step in enumerate(folder.parts):
        for other in _MASK_FOLDERS if step.lower() in _PICTURE_FOLDERS else ():
            twin = str(Name(*folder.parts[:i], other, *folder.parts[i + 1 :])).lower()
            if twin in existing:
                yield existing[twin]


def _classes(places: set[Name]) -> dict[Name, tuple[str, str | None]]:
    """Returns each folder's class, which may be empty, and its side of a division."""
    # `train` is also a vehicle: it marks a division only if every folder has such a mark.
    divided = all(map(part_of, places))
    steps = {p: [s for s in p.parts if not (divided and part(s))] for p in places}
    levels = zip(*(found[:-1] for found in steps.values()), strict=False)
    shared = len([*itertools.takewhile(lambda level: len({*level}) == 1, levels)])  # Wrappers.
    return {p: ("/".join(steps[p][shared:]), part_of(p) if divided else None) for p in places}


class _Seen:
    """The first mask of each kind and paint, to refuse masks that disagree on the classes."""

    def __init__(self, check_paints: bool) -> None:
        self._check_paints = check_paints
        self._kinds: dict[str, Path] = {}
        self._paints: dict[Key, Path] = {}
        self._colours: dict[Colour, bool] = {}  # With whether each was blurred.

    def meant(self, key: Key, blurred: bool) -> Key:
        """Gives a colour that blurring has moved, here or in an earlier mask, one name."""
        if not isinstance(key, tuple):
            return key
        for colour, inexact in self._colours.items():
            if math.dist(colour, key) <= (BLUR if blurred or inexact else 0):
                return colour
        self._colours[key] = blurred
        return key

    def same_kind(self, labels: Labels, path: Path) -> None:
        if labels.masks:
            self._kinds.setdefault(labels.kind, path)
        require(
            len(self._kinds) < 2,
            f"{' and '.join(f'{mask} reads as {k}' for k, mask in self._kinds.items())}. "
            "Set data.mask_kind to what all the masks are.",
        )

    def same_paint(self, labels: Labels, path: Path) -> None:
        if self._check_paints and labels.paint is not None:
            self._paints.setdefault(labels.paint, path)
        require(
            len(self._paints) < 2,
            f"{' and '.join(f'{mask} holds only {p}' for p, mask in self._paints.items())}, which "
            "is ambiguous. Set data.mask_kind to ids or colours if each is a class, or to binary "
            "if they are one.",
        )


def _one_class(path: Path, kind: str, name: str, seen: _Seen, frame: Frame) -> Drawn:
    labels = frame.read(path, kind)
    require(
        len(labels.masks) < 2,
        f"{path} holds {len(labels.masks)} {labels.kind}, and its folder is the one class {name}. "
        f"Set data.mask_kind=binary to join them, or {labels.kind} to make each a class.",
    )
    seen.same_paint(labels, path)
    return Drawn(dict(zip([name], labels.masks.values(), strict=False)), labels.void)


def _by_kind(path: Path, kind: str, root: str, seen: _Seen, frame: Frame) -> Drawn:
    """Without class folders, the masks say what the classes are, and so they must agree."""
    labels = frame.read(path, kind)
    seen.same_kind(labels, path)
    if binary := labels.kind == "binary":
        seen.same_paint(labels, path)
    masks = [
        (root if binary else seen.meant(k, labels.blurred), m) for k, m in labels.masks.items()
    ]
    return Drawn(join(masks), labels.void)
