"""Gives the classes of all supports their ids, names and colours."""

import colorsys
import itertools
import logging
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.masks import Colour, Key
from fewshot_jax.runtime.text import nfc

Names = Mapping[Key, str]  # By id or colour.

_RESERVED = (0, 255)  # Background and void, wherever labels are read again.
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_HOW_TO_NAME = "--name, or `names` in Python"
_LOG = logging.getLogger(__name__)


class Class(NamedTuple):
    id: int
    name: str


class Legend(NamedTuple):
    classes: tuple[Class, ...]  # The background, and then by id.
    palette: Mapping[int, Colour]  # The colours that the user's masks had.

    def colour(self, id_: int) -> Colour:
        """Returns the user's colour, or else a bright one that depends only on the id."""
        if id_ in self.palette:
            return self.palette[id_]
        hue = (0.98 + 0.381966 * (id_ - 1)) % 1  # The golden angle keeps neighbours apart.
        red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb(hue, 0.8, 1))
        return (red, green, blue) if id_ else _BLACK


def check_names(names: Any) -> Names:
    """Returns them with plain keys, and spelt as the labelme reader spells its own."""
    require(isinstance(names, Mapping), "`names` must be a dict, such as {15: 'person'}.")
    checked: dict[Key, str] = {}
    for key, name in names.items():
        require(isinstance(name, str) and name.strip(), f"The name of {key} is empty, or not text.")
        match key:
            case numbers.Integral() if int(key) >= 0:
                key = int(key)
            case (red, green, blue) if all(channel in range(256) for channel in key):
                key = int(red), int(green), int(blue)
            case _:
                raise InputError(
                    f"{key!r}, named {name!r}, is no class. Give an id from 0 up, or a colour's "
                    "red, green and blue from 0 to 255."
                )
        checked[key] = nfc(name.strip())
    return checked


def number(
    holders: Mapping[Key, str], names: Names, palette: Mapping[int, Colour]
) -> tuple[dict[Key, int], Legend]:
    """Returns each key's id, and the legend. `holders` names a mask that has each key."""
    _check_comparable(holders, names)
    ids = _ids(holders, names)
    called = {0: names.get(0, "background")}
    for key, id_ in ids.items():
        called[id_] = _name(key, names) or names.get(id_) or describe(key)
    unused = [repr(name) for name in names.values() if name not in called.values()]
    unnamed = [describe(key) for key, id_ in ids.items() if called[id_] not in names.values()]
    if unused and unnamed:  # A whole table of names may well list more than the supports show.
        _LOG.warning(
            "No class got the name %s. The supports hold %s.",
            *(" or ".join(unused), " and ".join(unnamed)),
        )
    painted = {id_: key for key, id_ in ids.items() if isinstance(key, tuple)}
    backdrop = {0: _WHITE} if _BLACK in painted.values() else {}
    classes = tuple(itertools.starmap(Class, sorted(called.items())))
    return ids, Legend(classes, {**backdrop, **palette, **painted})


def _ids(keys: Collection[Key], names: Names) -> dict[Key, int]:
    """Ids stay. A name takes the id that has it, and the rest take the lowest that are free."""
    ids: dict[Key, int] = {key: key for key in keys if isinstance(key, int)}
    listed = [key for key in names if isinstance(key, int) and key not in _RESERVED]
    by_name = {names[id_]: id_ for id_ in sorted(listed, key=ids.__contains__)}
    others = [key for key in keys if key not in ids]
    claimed = [by_name.get(names[key]) for key in others if key in names]
    for key in sorted(others, key=lambda key: (_name(key, names) or "", isinstance(key, str), key)):
        if name := _name(key, names):
            ids[key] = by_name.setdefault(name, _free({*ids.values(), *listed}))
        else:
            ids[key] = _free({*ids.values(), *claimed})  # It then takes any name of that id.
    return ids


def _free(taken: Collection[int | None]) -> int:
    return next(i for i in itertools.count() if i not in taken and i not in _RESERVED)


def _name(key: Key, names: Names) -> str | None:
    return key if isinstance(key, str) else names.get(key)


def _check_comparable(holders: Mapping[Key, str], names: Names) -> None:
    """Only a name can say whether an id, a colour and a labelme label are one class."""
    examples = {type(key): key for key in holders}.values()
    for key, other in itertools.product(holders, examples):
        require(
            _name(key, names) or type(key) is type(other),
            f"{holders[key]} holds {describe(key)} and {holders[other]} holds {describe(other)}, "
            f"which may or may not be one class. Name each id and colour ({_HOW_TO_NAME}), or set "
            "data.mask_kind to what all the masks are: binary joins every class.",
        )


def describe(key: Key) -> str:
    """For an id or a colour, this is also its default name."""
    if isinstance(key, tuple):
        return f"colour {','.join(map(str, key))}"
    return f"class {key!r}"
