"""Parses JSON, XML and YAML from outside, within limits that keep a small file from costing much.

Each takes a file's bytes, and leaves their encoding to the parser.
"""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import yaml

from fewshot_jax.errors import InputError, require

MAX_DEPTH = 100  # Of lists and mappings. The parsers recurse, and so do `str` and `==`.
MAX_ALIASED = 1_000_000  # The characters that all of a YAML file's aliases may stand for.


class Malformed(InputError):
    """Text that breaks its format's syntax, as a file that was cut off does."""


def mentions(path: Path, *marks: str) -> bool:
    """Tells documents apart without parsing them: COCO's run to hundreds of megabytes."""
    data = path.read_bytes() if path.is_file() else b""
    text = data.decode(json.detect_encoding(data), "replace")  # As `json.loads` does.
    return all(mark in text for mark in marks)


def parse_json(text: str | bytes, name: object, remedy: str, **options: Any) -> Any:
    """Is `json.loads`. Messages begin with `name`, and `remedy` is their last sentence."""
    try:
        document = json.loads(text, **options)
    except RecursionError:
        raise _too_deep(name, remedy) from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise Malformed(f"{name} is not valid JSON ({error}). {remedy}") from None
    except ValueError as error:  # From a hook, or a number of thousands of digits.
        raise Malformed(f"{name} cannot be read ({error}). {remedy}") from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        if not (parents := [x for x in level if isinstance(x, list | dict)]):
            return document
        level = [y for x in parents for y in (x.values() if isinstance(x, dict) else x)]
    raise _too_deep(name, remedy)


def parse_xml(text: bytes, name: object, remedy: str) -> ElementTree.Element:
    """Returns the elements and their attributes. Entities could multiply, or fetch other files."""

    def refuse(entity: str, *_: object) -> None:
        raise InputError(f"{name} declares the XML entity {entity}, which is not allowed. {remedy}")

    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.EntityDeclHandler = refuse
    parser.specified_attributes = True  # A declared default would be copied to every element.
    try:
        parser.Parse(text, True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # The last two: its encoding.
        raise Malformed(f"{name} is not valid XML ({error}). {remedy}") from None
    return builder.close()


def parse_yaml(text: str | bytes, name: object, remedy: str, loader: Any = yaml.SafeLoader) -> Any:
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


def _check_yaml(text: str | bytes, name: object, remedy: str) -> None:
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
