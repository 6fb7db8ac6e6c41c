"""The classes that a person names and colours."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference.classes import Class, Legend
from fewshot_jax.runtime.text import folded, nfc, printable

VOID = 255  # Pixels that imported labels leave undecided.
_LONGEST = 100
_RESERVED = ("background", "_background_", "__ignore__")  # They have a meaning in class_names.txt.


class Named(NamedTuple):
    id: int
    name: str
    colour: str  # As #rrggbb.


def new(id_: int, name: str) -> Named:
    return Named(id_, name, f"#{bytes(Legend((), {}).colour(id_)).hex()}")


def parse(listed: Any) -> list[Named]:
    """Takes what `as_json` gives. A class without a colour gets its id's."""
    try:
        found = sorted(_one(**fields) for fields in listed)
    except (TypeError, AttributeError):
        raise InputError("Each class needs an id and a name.") from None
    require(len({each.id for each in found}) == len(found), "Two classes have one id.")
    names = [folded(each.name) for each in found]
    for each in found:
        require(names.count(folded(each.name)) == 1, f"There is already a class “{each.name}”.")
    return found


def _one(id: int, name: str, colour: str | None = None) -> Named:
    name = nfc(name.strip())
    require(type(id) is int and 0 < id < VOID, f"There is room for {VOID - 1} classes.")
    require(0 < len(name) <= _LONGEST, f"A class's name needs 1 to {_LONGEST} characters.")
    require(
        allowed(name) == name,
        f"A class cannot be called “{printable(name)}”, since training would misread that. Names "
        "stay on one line, do not begin with #, and are not “background”.",
    )
    require(not colour or re.fullmatch("#[0-9a-f]{6}", colour), "A colour is given as #rrggbb.")
    return Named(id, name, colour) if colour else new(id, name)


def allowed(name: str) -> str:
    """Returns the name, or one like it that class_names.txt can hold."""
    misread = name.startswith("#") or name.lower() in _RESERVED
    return printable(f"class {name}" if misread else name)[:_LONGEST].strip()


def as_json(classes: Sequence[Named]) -> list[dict[str, Any]]:
    return [each._asdict() for each in classes]


def names(classes: Sequence[Named]) -> dict[int, str]:
    return {each.id: each.name for each in classes}


def listing(classes: Sequence[Named]) -> str:
    """Returns class_names.txt, in which a line's number is its id."""
    called = {0: "_background_", **names(classes)}
    return "".join(f"{called.get(id_, f'(unused {id_})')}\n" for id_ in range(max(called) + 1))


def legend(classes: Sequence[Named]) -> Legend:
    colours = {each.id: bytes.fromhex(each.colour[1:]) for each in classes}
    return Legend(
        (Class(0, "background"), *(Class(each.id, each.name) for each in classes)),
        {id_: (red, green, blue) for id_, (red, green, blue) in colours.items()},
    )
