"""Finds each picture's mask among image files, by the words in which their paths differ."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.layouts.tree import Name, Tree, as_name, stem
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.runtime.groups import grouped

STATE = "Set data.pictures and data.masks to their folders, or to patterns such as '*_mask.png'."
_MASK = re.compile(
    r"\b(masks?|labels?( (train )?ids)?|lbls?|ann(o|ot|otation)?s?|seg(m|map|mentation)?s?"
    r"|gts?( fine| coarse)?|(ground ?)?truths?|manual( \d\b)?|trimaps?|targets?|mattes?"
    r"|colou?rmaps?)\b"
)
_PICTURE = re.compile(
    r"\b((jpeg ?)?images?|(left )?imgs?( 8 bit)?|pictures?|photos?|inputs?|originals?"
    r"|raw|rgb|sat|frames?)\b"
)
_PART = re.compile(r"\b(train|val|test)(?:ing|id|idation)?\b")
_FIRST = re.compile(r"\b(1 st|first|manual 1)\b")  # Of several people who drew the same pictures.
_LOSSLESS = (".png", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")


class Stated(NamedTuple):
    """Where the user says that the files are: a folder, or a pattern with `*`."""

    pictures: str | None = None
    masks: str | None = None


UNSTATED = Stated()


def candidates(tree: Tree, stated: Stated = UNSTATED) -> dict[Name, list[Name]]:
    """Returns the files that may be each picture's mask."""
    pictures = _selected(tree, stated.pictures, "images")
    masks = _selected(tree, stated.masks, "masks")
    if stated.masks:
        pictures = {name: alias for name, alias in pictures.items() if name not in masks}
    # Of files with one stem, the picture is in the format most like a photo's.
    firsts = {alias: name for name, alias in reversed(pictures.items())}
    lasts = {alias: name for name, alias in masks.items()}
    twins = {a for a, n in lasts.items() if firsts.get(a, n) != n and n.suffix.lower() in _LOSSLESS}
    found = {firsts[alias]: [lasts[alias]] for alias in twins}
    for picture, mask in _matches(firsts.keys() - twins, lasts.keys() - twins, twins):
        found.setdefault(firsts[picture], []).append(lasts[mask])
    return dict(sorted(found.items()))


def pairs(tree: Tree, stated: Stated) -> dict[Name, Name]:
    """Chooses among each picture's masks."""
    found = candidates(tree, stated)
    sets = grouped((marks(m), m) for ms in found.values() for m in ms)
    # Only where there are files to spare may the label be another.
    spare = not stated.masks and len(tree.pictures) > 2.4 * len(found)
    views = {m for masks in sets.values() if spare and _show_the_view(tree, masks) for m in masks}
    labelled = {p: kept for p, masks in found.items() if (kept := sorted({*masks} - views))}
    if views and not labelled:
        raise InputError(
            f"{tree.root / min(views)} and its like cover the same large area, as a field of view "
            f"does, and other files may be the labels. {STATE}"
        )
    chosen = {}
    for picture, kept in labelled.items():
        kept = [mask for mask in kept if _FIRST.search(words(mask))] or kept
        own = {*plain(stem(picture))}  # Other words tell of a variant, as `color` does.
        kept = [mask for mask in kept if own.issuperset(plain(stem(mask)))] or kept
        kept = [mask for mask in kept if mask.stem.startswith(picture.stem)] or kept
        require(
            len(kept) == 1,
            f"{tree.root / picture} is ambiguous: its mask may be {' or '.join(map(str, kept))}. "
            + STATE,
        )
        chosen[picture] = kept[0]
    return chosen


@functools.lru_cache(1024)
def words(text: object) -> str:
    """Spells `gtFine_01` as `gt fine 01`, and `trainannot` as `train annot`."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text)).lower()
    apart = re.sub(r"\b(train|val|test)(?=annot|mask|label|im)", r"\1 ", apart)
    return " ".join(re.findall(r"\d+|[^\W\d_]+", apart))


def plain(text: object) -> tuple[str, ...]:
    """Returns the words that do not say what kind of file this is, or of which part."""
    return tuple(_PART.sub("", _PICTURE.sub("", _MASK.sub("", words(text)))).split())


def parts(text: object) -> list[str]:
    return _PART.findall(words(text))


def marks(path: object) -> tuple[str, ...]:
    """Returns the words that say that this is a mask."""
    return tuple(match[0] for match in _MASK.finditer(words(path)))


def _selected(tree: Tree, pattern: str | None, role: str) -> dict[Name, Name]:
    """Gives each file that a pattern selects the stem that it would have in a usual layout.

    Its folder becomes `.images` or `.masks`, which no folder of a tree is called.
    """
    ordered = [name for names in tree.stems.values() for name in names]
    if not pattern:
        return {name: stem(name) for name in ordered}
    steps = as_name(pattern).parts
    steps = steps[steps.index(tree.name) + 1 :] if tree.name in steps[:-1] else steps
    wanted = "/".join(re.escape(step).replace(r"\*", "([^/]*?)") for step in steps)
    aliases = {}
    for name in ordered:
        if match := re.fullmatch(rf"(.*?/)??{wanted}(/.*|\.\w+)?", str(name), re.IGNORECASE):
            before, *stars, after = match.groups("")
            filled = iter(stars)
            inner = ("_".join(itertools.islice(filled, s.count("*"))) or f".{role}" for s in steps)
            alias = f"{before}{'/'.join(inner)}{after}".removesuffix(name.suffix)
            aliases[name] = Name(f"{alias}_mask" if role == "masks" else alias)
    require(aliases, f"No image file under {tree.root} matches {pattern}. {STATE}")
    return aliases


def _matches(
    pictures: set[Name], masks: set[Name], paired: set[Name]
) -> Iterator[tuple[Name, Name]]:
    """A mask's path is its picture's, but for one stretch of folders and its stem's last words."""
    index = grouped(
        ((steps[:i], steps[j:], plain(picture.name)), picture)
        for picture in pictures
        for steps in [picture.parts[:-1]]
        for i, j in itertools.combinations_with_replacement(range(len(steps) + 1), 2)
    )
    ranked = [(found, mask) for mask in masks if (found := _ranked(mask, index))]
    folders, taken = {name.parent for name in paired}, set()
    for ((gap, picture), *others), mask in sorted(ranked):
        # A class may be called `face_mask`. The closer pairs have shown that it holds pictures.
        elsewhere = mask.parent != picture.parent and mask.parent in folders
        if elsewhere or (mask, "picture") in taken or (picture, "mask") in taken:
            continue
        if others and others[0][0] == gap:
            raise InputError(f"{mask} may be the mask of {picture} or of {others[0][1]}. {STATE}")
        folders.add(picture.parent)
        taken |= {(picture, "picture"), (mask, "mask")}
        yield picture, mask


def _ranked(mask: Name, index: Mapping[Any, list[Name]]) -> list[tuple[tuple[int, ...], Name]]:
    """Returns the pictures that a file may be the mask of, the closest first."""
    steps, key = mask.parts[:-1], plain(mask.name)
    spans = [*itertools.combinations(range(len(steps) + 1), 2)]
    marked = [(i, j) for i, j in spans if all(map(marks, steps[i:j]))]
    tiers = [marked]
    if marks(mask.name):  # Then its folder need not say so too.
        tiers = [[(len(steps), len(steps)), *marked], [(i, j) for i, j in spans if j == i + 1]]
    keys = [key[:n] for n in range(len(key), 0, -1) if all(map(str.isalpha, key[n:]))] or [key]
    for tier, key in itertools.product(tiers, keys):
        near = {p for i, j in tier for p in index.get((steps[:i], steps[j:], key), ())}
        if found := sorted((gap, p) for p in near if (gap := _gap(p, mask))):
            return found
    return []


def _gap(picture: Name, mask: Name) -> tuple[int, ...]:
    """Measures how two stems differ. It is empty if the second cannot be the first's mask."""
    own = " ".join(step for step in picture.parent.parts if step not in mask.parent.parts)
    ours, theirs = {*parts(picture)}, {*parts(mask)}
    if marks(own) or len(marks(picture)) >= len(marks(mask)) or (ours - theirs and theirs - ours):
        return ()
    added = mask.name.removeprefix(picture.name)
    renamed = added == mask.name or bool(_MASK.sub("", words(added)).strip())
    unlike = len({*plain(picture)} ^ {*plain(mask)}) + len(ours ^ theirs)
    usual = bool(re.search("image|img|picture", words(own)))
    moved = len({*mask.parent.parts} - {*picture.parent.parts})
    return renamed, moved, unlike, not usual, len(picture.parts), len(added)


def _show_the_view(tree: Tree, masks: list[Name]) -> bool:
    """Whether these mark where the camera sees: one large area, in the middle of each picture."""
    with contextlib.suppress(ValueError):  # Masks of two sizes, or one that does not decode.
        greys = np.array([read_picture(tree.paths[mask]).max(-1) for mask in masks[:3]])
        bright = np.concatenate([greys, greys[:, ::-1, ::-1]]) > greys.max() // 2
        common, union = bright.all(0).mean(), bright.any(0).mean()
        return len(greys) > 1 and max(0.4, 0.8 * union) < common < 0.99
    return False
