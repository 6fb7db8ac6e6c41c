"""Pictures with a mask each, whose classes their folders, a table or the masks themselves give."""

import contextlib
import functools
import itertools
import math
from pathlib import Path

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.layouts import legends, pairing
from fewshot_jax.reading.layouts.items import Drawn, Found, Frame, Item, join
from fewshot_jax.reading.layouts.tree import Name, Tree, part, part_of
from fewshot_jax.reading.masks import BLUR, Colour, Key, Labels, read_mask
from fewshot_jax.reading.pictures import picture_shape

_PICTURE_FOLDERS = ("images", "image", "imgs", "img", "pictures", "jpegimages")


def scan(tree: Tree, kind: str, stated: pairing.Stated = pairing.UNSTATED) -> Found:
    # A link's name is no class.
    pairs = dict(tree.distinct(pairing.pairs(tree, stated).items(), tuple))
    places = _places(pairs)
    classes = _classes({*places.values()})
    samples = {classes[places[picture]][0]: tree.paths[mask] for picture, mask in pairs.items()}
    by_folder = kind != "auto" or not all(map(_has_class_ids, [*samples.values()][:3]))
    # A lone folder may be an archive's wrapper, and so does not vouch for being one class.
    seen = _Seen(check_paints=kind == "auto" and len(samples) == 1)
    tables = tree.called("label_colors.txt") if kind != "binary" else []
    readers = {name.parent: legends.by_colour(tree.paths[name]) for name in tables}
    items = []
    for picture, mask in pairs.items():
        (name, side), path = classes[places[picture]], tree.paths[mask]
        own = "trimap" if kind == "auto" and "trimap" in str(mask).lower() else kind
        if legend := next(filter(None, map(readers.get, mask.parents)), None):
            draw = functools.partial(legend, path)
        elif name and by_folder and kind not in ("ids", "colours"):
            draw = functools.partial(_one_class, path, own, name, seen)
        else:
            draw = functools.partial(_by_kind, path, own, tree.name, seen)
        items.append(Item(picture, mask, draw, side))
    return Found(items, [])


def scan_roboflow(tree: Tree, kind: str) -> Found:
    readers = {n.parent: legends.by_id(tree.paths[n]) for n in tree.called("_classes.csv")}
    masks = [n for n in tree.pictures if n.parent in readers and n.stem.endswith("_mask")]
    items, orphans = [], []
    for mask in masks:
        if pictures := tree.pictures_at(mask.parent / mask.stem.removesuffix("_mask")):
            draw = functools.partial(readers[mask.parent], tree.paths[mask])
            items.append(Item(pictures[0], mask, draw, part_of(mask.parent)))
        else:
            orphans.append(str(mask))
    return Found(items, orphans, masks)


def _places(pairs: dict[Name, Name]) -> dict[Name, Name]:
    """Returns each picture's folders. One that is not its mask's too may only hold the pictures."""
    own = {p: [s for s in p.parent.parts if s not in mask.parts] for p, mask in pairs.items()}
    telling = len({pairing.plain(" ".join(steps)) for steps in own.values()}) > 1

    def meaning(step: str, picture: Name) -> list[str]:
        if step in own[picture]:
            return [*pairing.parts(step), " ".join(pairing.plain(step)) * telling]
        return [] if step.lower() in _PICTURE_FOLDERS else [step]

    return {p: Name(*(x for step in p.parent.parts for x in meaning(step, p))) for p in pairs}


def _has_class_ids(path: Path) -> bool:
    """The objects of one class would be numbered from 1 on, without gaps."""
    with contextlib.suppress(InputError):
        labels = read_mask(path, picture_shape(path))
        ids = [*labels.masks]
        return labels.kind == "ids" and len(ids) > 1 and ids != [*range(1, len(ids) + 1)]
    return False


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
