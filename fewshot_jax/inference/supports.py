"""Joins the user's (picture, mask) pairs into one task's arrays and classes."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import classes, pairs
from fewshot_jax.inference.pairs import Support
from fewshot_jax.reading.fitting import DRAWN_ON
from fewshot_jax.reading.masks import BLUR, KINDS, Colour, Key, Mask

_FLAGS = {"mask_kind": "--mask-kind", "drawn_on": "--drawn-on"}
_LOG = logging.getLogger(__name__)


class Supports(NamedTuple):
    pictures: UInt8[np.ndarray, "shots s s 3"]
    masks: Bool[np.ndarray, "classes shots s s"]
    legend: classes.Legend
    mask_names: list[str]  # For messages.

    @property
    def shown(self) -> Bool[np.ndarray, "classes shots"]:
        return np.asarray(self.masks.any((2, 3)))


def read(
    given: Any, size: int, names: Any, kind: str, drawn_on: str, *, flags: bool = False
) -> Supports:
    """With `flags`, messages name the command's options, and not the keywords in Python."""
    try:
        _check_choice("mask_kind", kind, KINDS)
        _check_choice("drawn_on", drawn_on, DRAWN_ON)
        checked = classes.check_names(names)
        return _gather([*_each(given, size, kind, drawn_on)], kind, checked)
    except InputError as error:
        message = str(error)  # The readers name the keys of a training config.
        for key, flag in _FLAGS.items():
            message = message.replace(f"data.{key}", flag if flags else key)
        raise InputError(message) from None


def _check_choice(key: str, value: str, choices: tuple[str, ...]) -> None:
    require(value in choices, f"data.{key} is {value!r}. Choose from {', '.join(choices)}.")


def _each(given: Any, size: int, kind: str, drawn_on: str) -> Iterator[Support]:
    usage = "Give the supports as a list of pairs: [(picture, mask), ...]."
    require(isinstance(given, Iterable), usage)
    for number, pair in enumerate(given, 1):
        require(isinstance(pair, tuple | list) and len(pair) == 2, usage)
        try:
            yield pairs.read(number, pair, size, kind, drawn_on)
        except InputError as error:
            raise InputError(f"Support {number}: {error}") from None


def _gather(supports: list[Support], kind: str, names: classes.Names) -> Supports:
    require(supports, "There are no supports. Give at least one picture with its mask.")
    require(
        any(support.masks for support in supports),
        f"No support has any foreground: there is only background or void in "
        f"{', '.join(s.mask_name for s in supports)}. Mark the object in at least one mask."
        + " If 255 is the object, set data.mask_kind to binary."
        * (kind == "ids"),
    )
    for name in (support.mask_name for support in supports if support.only_void):
        _LOG.warning("%s marks only void, so it is left out, and is no negative example.", name)
    supports = [support for support in supports if not support.only_void]
    mask_names, keyed = [s.mask_name for s in supports], _same_colours(supports, names)
    holders = {key: name for name, masks in zip(mask_names, keyed, strict=True) for key, _ in masks}
    ids, legend = classes.number(holders, names, _palette(supports, kind))
    channels = {id_: i for i, (id_, _) in enumerate(legend.classes[1:])}
    squashed = np.stack([support.picture for support in supports])
    stacked = np.zeros((len(channels), *squashed.shape[:3]), bool)
    for shot, masks in enumerate(keyed):
        for key, mask in masks:
            stacked[channels[ids[key]], shot] |= mask
    return Supports(squashed, stacked, legend, mask_names)


def _same_colours(found: list[Support], names: classes.Names) -> list[list[tuple[Key, Mask]]]:
    """Returns each support's masks, with a blurred colour replaced by the one that was meant."""
    exact = [key for support in found if not support.blurred for key in support.masks]
    known = [key for key in (*exact, *names) if isinstance(key, tuple)]

    def meant(key: Key) -> Key:
        if not isinstance(key, tuple):
            return key
        known.append(key)
        return next(c for c in known if np.abs(np.subtract(c, key)).max() <= BLUR)

    return [[(meant(k) if s.blurred else k, mask) for k, mask in s.masks.items()] for s in found]


def _palette(supports: list[Support], kind: str) -> dict[int, Colour]:
    """Joins the supports' palettes. An id has the colour of the first mask that holds it."""
    palette: dict[int, Colour] = {}
    used: dict[int, tuple[Colour, str]] = {}
    for support in supports:
        name = support.mask_name
        palette = support.palette | palette
        for id_, colour in support.palette.items():
            if id_ in support.masks:
                first, holder = used.setdefault(id_, (colour, name))
                require(
                    first == colour or kind == "ids",
                    f"Id {id_} is the colour {first} in {holder} and {colour} in {name}, which is "
                    "ambiguous. Set data.mask_kind to ids or colours, whichever marks a class.",
                )
    return palette | {id_: colour for id_, (colour, _) in used.items()}
