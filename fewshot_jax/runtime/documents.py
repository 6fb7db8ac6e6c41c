"""Parses JSON and YAML from outside, within limits that keep a small file from costing much."""

import array
import itertools
import json
from collections.abc import Iterable
from typing import Any

import yaml

from fewshot_jax.errors import InputError, require

MAX_DEPTH = 100  # Of lists and mappings. The parsers recurse, and so do `str` and `==`.
MAX_ALIASED = 1_000_000  # The characters that all of a YAML file's aliases may stand for.

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes.
_OTHER = bytes(set(range(256)) - set(b'[{]}"'))


class Malformed(InputError):
    """Text that breaks its format's syntax, as a file that was cut off does."""


def parse_json(text: str, name: object, remedy: str, **options: Any) -> Any:
    """Is `json.loads`. Messages begin with `name`, and `remedy` is their last sentence."""
    _check_depth(max(_json_depths(text), default=0), name, remedy)
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        raise Malformed(f"{name} is not valid JSON ({error}). {remedy}") from None
    except ValueError as error:  # From a hook, or a number of thousands of digits.
        raise Malformed(f"{name} cannot be read ({error}). {remedy}") from None


def parse_yaml(text: str, name: object, remedy: str, loader: Any = yaml.SafeLoader) -> Any:
    """Is `yaml.load`, with messages like those of `parse_json`."""
    try:
        _check_yaml(yaml.parse(text, loader), name, remedy)
        return yaml.load(text, loader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:  # The second is for a date such as 2020-13-01.
        raise Malformed(f"{name} is not valid YAML: {error}\n{remedy}") from None


def _check_depth(depth: int, name: object, remedy: str) -> None:
    require(depth <= MAX_DEPTH, f"{name} is nested past the limit of {MAX_DEPTH} levels. {remedy}")


def _json_depths(text: str) -> Iterable[int]:
    """Returns the depth after each bracket outside a string, at the speed that COCO needs."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_STEPS, _OTHER).replace(b'""', b"")
    return itertools.accumulate(array.array("b", b"".join(marks.split(b'"')[::2])))


def _check_yaml(events: Iterable[yaml.Event], name: object, remedy: str) -> None:
    """Measures the document as if its aliases were written out, without building it."""
    anchors: dict[str | None, tuple[int, int]] = {}  # The size and height of what each names.
    unclosed: list[tuple[str | None, int, int]] = [(None, 0, 0)]  # With the same, so far.
    aliased = 0
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = MAX_ALIASED + 1, 0  # Inside itself, an alias has no end.
            unclosed.append((event.anchor, 1, 0))
            _check_depth(len(unclosed) - 1, name, remedy)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, size, inner = unclosed.pop()
            size, height = anchors[anchor] = size, inner + 1
        elif isinstance(event, yaml.ScalarEvent):
            size, height = anchors[event.anchor] = 1 + len(event.value), 0
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(event.anchor, (0, 0))
            aliased += size
            require(
                aliased <= MAX_ALIASED,
                f"The aliases in {name} expand past the limit of {MAX_ALIASED:,} characters. "
                f"{remedy}",
            )
            _check_depth(len(unclosed) - 1 + height, name, remedy)
        else:
            continue
        anchor, total, tallest = unclosed[-1]
        unclosed[-1] = anchor, total + size, max(tallest, height)
