"""`--click` and `--box`, each of which marks one object of a support."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fewshot_jax.errors import require
from fewshot_jax.reading.hints import PROMPTED
from fewshot_jax.reading.masks import Key
from fewshot_jax.reading.pictures import picture_shape
from fewshot_jax.reading.prompts import Prompt, check_inside
from fewshot_jax.runtime.terminal import local_path

_FORMS = {"--click": "X,Y", "--box": "X0,Y0,X1,Y1"}
_HELP = {
    "--click": "a picture, and a pixel of one object in it, counted from the top left; repeat it "
    "for each further object; NAME=X,Y gives the object a class",
    "--box": "the same with the left, top, right and bottom edges of a box around the object",
}


class _Point(argparse.Action):
    def __call__(self, _: Any, namespace: Any, values: Any, __: Any = None) -> None:
        (flag,), (image, text) = self.option_strings, values
        name, _, numbers = text.rpartition("=")
        try:
            place = [float(number) for number in numbers.split(",")]
        except ValueError:
            place = []
        if len(place) != len(_FORMS[flag].split(",")):
            message = f"give IMAGE and then {_FORMS[flag]} without spaces, and not {text!r}"
            raise argparse.ArgumentError(self, message)
        try:
            path = local_path(image)
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        prompt = Prompt(box=place) if flag == "--box" else Prompt(points=[place])
        key = int(name) if name.strip().isdecimal() else name or 1
        namespace.pointed = [*namespace.pointed, (path, key, prompt)]


def add_flags(parser: argparse.ArgumentParser) -> None:
    # Before Python 3.14, argparse takes -5,10 for a flag, and then misses an argument.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    shared: dict[str, Any] = {"action": _Point, "nargs": 2, "dest": "pointed", "default": []}
    for flag, form in _FORMS.items():
        parser.add_argument(flag, metavar=("IMAGE", form), help=_HELP[flag], **shared)
    parser.add_argument(
        "--rectangles",
        choices=PROMPTED,
        help="prompts finds the object in each rectangle of a tool's file (default: filled)",
    )


def supports(
    pointed: Sequence[tuple[Path, Key, Prompt]],
) -> list[tuple[Path, dict[Key, list[Prompt]]]]:
    """Makes one support of each picture, so that no object of it is another's background."""
    found: dict[Path, tuple[Path, dict[Key, list[Prompt]]]] = {}
    for path, key, prompt in pointed:
        check_inside(prompt, picture_shape(path), str(path))
        found.setdefault(path.resolve(), (path, {}))[1].setdefault(key, []).append(prompt)
    require(
        len({type(key) for _, key, _ in pointed}) < 2,
        "Some clicks or boxes have a class's name, and some have none. Write NAME= before each.",
    )
    return [*found.values()]
