"""Nested values. JAX and Flax have the like, but a config is read before they are imported."""

from collections.abc import Mapping
from typing import Any


def dotted(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of nested dicts by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in dotted(value).items()}
        else:
            flat[key] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `dotted`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    return tree


def leaves(value: Any) -> list[Any]:
    """Returns what nested tuples hold. None holds nothing."""
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]
