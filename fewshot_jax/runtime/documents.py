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
    if max(_json_depths(text), default=0) > MAX_DEPTH:
        raise _too_deep(name, remedy)
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        raise Malformed(f"{name} is not valid JSON ({error}). {remedy}") from None
    except ValueError as error:  # From a hook, or a number of thousands of digits.
        raise Malformed(f"{name} cannot be read ({error}). {remedy}") from None


def parse_yaml(text: str, name: object, remedy: str, loader: Any = yaml.SafeLoader) -> Any:
    """Is `yaml.load`, with messages like those of `parse_json`."""
    try:
        _check_yaml(text, name, remedy)
        return yaml.load(text, loader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:  # The second is for a date such as 2020-13-01.
        raise Malformed(f"{name} is not valid YAML: {error}\n{remedy}") from None


def _too_deep(name: object, remedy: str) -> InputError:
    return InputError(f"{name} is nested past the limit of {MAX_DEPTH} levels. {remedy}")


def _json_depths(text: str) -> Iterable[int]:
    """Returns the depth after each bracket outside a string, at the speed that COCO needs."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_STEPS, _OTHER).replace(b'""', b"")
    return itertools.accumulate(array.array("b", b"".join(marks.split(b'"')[::2])))


def _check_yaml(text: str, name: object, remedy: str) -> None:
    """Goes down level by level, as if the aliases were written out, until it passes a limit."""
    try:
        level = [*filter(None, [yaml.compose(text, yaml.BaseLoader)])]
    except RecursionError:
        raise _too_deep(name, remedy) from None
    aliased = -len(text)  # What is written out does not count.
    for _ in range(MAX_DEPTH + 1):
        aliased += sum(len(node.value) for node in level)
        require(
            aliased <= MAX_ALIASED,
            f"The aliases in {name} expand past the limit of {MAX_ALIASED:,} characters. {remedy}",
        )
        parents = [node for node in level if isinstance(node, yaml.CollectionNode)]
        if not parents:
            return
        items = (item for node in parents for item in node.value)  # A mapping's are pairs.
        level = [node for item in items for node in (item if isinstance(item, tuple) else [item])]
    raise _too_deep(name, remedy)
