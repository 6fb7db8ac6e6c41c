"""Joins the user's (picture, mask) pairs into one task's shots and classes."""

import contextlib
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import classes, pairs, views
from fewshot_jax.inference.datasets import Export
from fewshot_jax.inference.pairs import Reading, Support
from fewshot_jax.inference.views import View
from fewshot_jax.reading.fitting import DRAWN_ON
from fewshot_jax.reading.hints import PROMPTED
from fewshot_jax.reading.masks import BLUR, KINDS, Colour, Key
from fewshot_jax.reading.pictures import Bands, check_bands
from fewshot_jax.runtime import files

# The readers' messages name the keys of a training config.
_KEYWORDS = {f"data.{key}": key for key in ("mask_kind", "drawn_on", "rectangles")}
_FLAGS = {
    "data.root, with commas between them": "a --supports of its own",
    "data.root": "--supports",
    "data.layout": "--layout",
    "data.pictures": "--pictures",
    "data.masks": "--masks",
    "data.mask_kind": "--mask-kind",
    "data.drawn_on": "--drawn-on",
}
_LOG = logging.getLogger(__name__)


class Shot(NamedTuple):
    """A view of a support, with its classes by their ids."""

    view: View
    support: int
    keys: dict[int, tuple[Key, ...]]  # Those of the view's masks that make up each class in it.
    subjects: frozenset[int]

    def mask(self, keys: Iterable[Key], size: int) -> Bool[np.ndarray, "s s"]:
        parts = (views.squash_mask(self.view.masks[key], size) for key in keys)
        return functools.reduce(np.logical_or, parts, np.zeros((size, size), bool))


class Supports(NamedTuple):
    given: tuple[Support, ...]
    reading: Reading
    shots: tuple[Shot, ...]  # The rest follows from those two.
    legend: classes.Legend

    def showing(self, id_: int) -> list[Shot]:
        """Returns a shot of each support that shows the class."""
        return [*{shot.support: shot for shot in self.shots if id_ in shot.subjects}.values()]

    def masks(self, id_: int) -> Iterator[Bool[np.ndarray, "_h _w"]]:
        """Yields the class's mask in each of those shots."""
        for shot in self.showing(id_):
            yield shot.view.mask(shot.keys[id_])

    def lacking(self) -> dict[int, list[int]]:
        """Returns the shots without each class. A picture may come once for each of its classes."""
        seen = [pairs.array_digest(shot.view.picture) for shot in self.shots]
        marked = {(at, id_) for at, shot in zip(seen, self.shots, strict=True) for id_ in shot.keys}
        return {
            id_: [i for i, at in enumerate(seen) if (at, id_) not in marked]
            for id_, _ in self.legend.classes[1:]
        }

    @property
    def digest(self) -> str:
        """Identifies all that decides a result, but for the model and the query."""
        ids = [sorted(shot.keys.items()) for shot in self.shots]
        legend = self.legend.classes, sorted(self.legend.palette.items())
        given = [support.digest for support in self.given]
        return files.digest([given, ids, legend, self.reading.bands])


def read(
    given: Any,
    size: int,
    names: Any = None,
    kind: str | None = None,
    drawn_on: str | None = None,
    bands: Bands = None,
    *,
    rectangles: str | None = None,
    exports: Sequence[Export] = (),
    onto: Supports | None = None,
    flags: bool = False,
) -> Supports:
    """Returns the supports of `onto`, of `exports` and of the pairs in `given`, in that order.

    The choices of `onto` hold where none is made.
    """
    old, before = (onto.given, onto.reading) if onto else ((), Reading({}))
    with explained(flags):
        checked = {**before.names, **classes.check_names(names or {})}
        kind, drawn_on = kind or before.mask_kind, drawn_on or before.drawn_on
        bands, rectangles = check_bands(bands) or before.bands, rectangles or before.rectangles
        reading = Reading(checked, kind, drawn_on, bands, rectangles)
        _check_choice("mask_kind", reading.mask_kind, KINDS)
        _check_choice("drawn_on", reading.drawn_on, DRAWN_ON)
        _check_choice("rectangles", rectangles, (*PROMPTED,))
        new = [support for export in exports for support in _exported(export, size, reading)]
        new += _each(given, size, reading, len(old) + len(new) + 1)
        gathered = gather([*old, *(_joining(new, onto) if onto else new)], reading)
    for name in (support.mask_name for support in new if not support.views):
        _LOG.warning("%s marks only void, so it is left out, and is no negative example.", name)
    return gathered


@contextlib.contextmanager
def explained(flags: bool) -> Iterator[None]:
    """Makes errors name the command's `flags`, or else the keywords in Python."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for key, word in (_FLAGS if flags else _KEYWORDS).items():
            message = message.replace(key, word)
        raise InputError(message) from None


def _exported(export: Export, size: int, reading: Reading) -> list[Support]:
    keep = functools.partial(pairs.from_export, export.root, size=size, reading=reading)
    return export.read(reading.mask_kind, reading.drawn_on, reading.rectangles, keep)


def _check_choice(key: str, value: str, choices: tuple[str, ...]) -> None:
    require(value in choices, f"data.{key} is {value!r}. Choose from {', '.join(choices)}.")


def _each(given: Any, size: int, reading: Reading, first: int) -> Iterator[Support]:
    usage = "Give the supports as a list of pairs: [(picture, mask), ...]."
    require(isinstance(given, Iterable), usage)
    for number, pair in enumerate(given, first):
        require(isinstance(pair, tuple | list) and len(pair) == 2, usage)
        try:
            yield pairs.read(number, pair, size, reading)
        except InputError as error:
            raise InputError(f"Support {number}: {error}") from None


def _joining(new: list[Support], task: Supports) -> Iterator[Support]:
    """Leaves out what the task has. An id means its class of that id, as in its results."""
    own = {id_: keys[0] for shot in task.shots for id_, keys in shot.keys.items()}
    ids = {key for support in task.given for key in support.keys if isinstance(key, int)}
    meant: dict[Key, Key] = {id_: key for id_, key in own.items() if id_ not in ids}
    known = {support.digest for support in task.given}
    for support in new:
        seen = tuple(view.renamed(meant) for view in support.views)
        if (joined := support._replace(views=seen)).digest in known:
            _LOG.info("The task already has %s.", support.mask_name)
        else:
            yield joined


def gather(supports: Sequence[Support], reading: Reading) -> Supports:
    require(supports, "There are no supports. Give at least one picture with its mask.")
    require(
        any(support.keys for support in supports),
        f"No support has any foreground: there is only background or void in "
        f"{', '.join(s.mask_name for s in supports)}. Mark the object in at least one mask."
        + " If 255 is the object, set data.mask_kind to binary."
        * (reading.mask_kind == "ids"),
    )
    meant = _same_classes(supports, reading.names)
    named = zip(supports, meant, strict=True)
    holders = {key: support.mask_name for support, keys in named for key in keys.values()}
    ids, legend = classes.number(holders, reading.names, _palette(supports, reading.mask_kind))
    shots = [
        _shot(view, number, {key: ids[meant[number][key]] for key in view.masks})
        for number, support in enumerate(supports)
        for view in support.views
    ]
    return Supports(tuple(supports), reading, tuple(shots), legend)


def _shot(view: View, support: int, ids: dict[Key, int]) -> Shot:
    keys = {id_: tuple(key for key in ids if ids[key] == id_) for id_ in ids.values()}
    return Shot(view, support, keys, frozenset(ids[key] for key in view.subjects))


def _same_classes(found: Sequence[Support], names: classes.Names) -> list[dict[Key, Key]]:
    """Returns what each support's keys mean: a blurred colour means one that is close to it.

    A label such as `class 1`, which our exports write, means the id or colour of that default name.
    """
    keys = (key for support in found for key in support.keys if not isinstance(key, str))
    called: dict[Key, Key] = {classes.describe(key): key for key in keys if key not in names}
    exact = [key for support in found if not support.blurred for key in support.keys]
    known = [key for key in (*exact, *names) if isinstance(key, tuple)]

    def meant(key: Key) -> Key:
        if not isinstance(key, tuple):
            return key
        known.append(key)
        return next(c for c in known if np.abs(np.subtract(c, key)).max() <= BLUR)

    return [
        {key: meant(key) if s.blurred else called.get(key, key) for key in s.keys} for s in found
    ]


def _palette(supports: Sequence[Support], kind: str) -> dict[int, Colour]:
    """Joins the supports' palettes. An id has the colour of the first mask that holds it."""
    palette: dict[int, Colour] = {}
    used: dict[int, tuple[Colour, str]] = {}
    for support in supports:
        name, keys = support.mask_name, support.keys
        palette = support.palette | palette
        for id_, colour in support.palette.items():
            if id_ in keys:
                first, holder = used.setdefault(id_, (colour, name))
                require(
                    first == colour or kind == "ids",
                    f"Id {id_} is the colour {first} in {holder} and {colour} in {name}, which is "
                    "ambiguous. Set data.mask_kind to ids or colours, whichever marks a class.",
                )
    return palette | {id_: colour for id_, (colour, _) in used.items()}
