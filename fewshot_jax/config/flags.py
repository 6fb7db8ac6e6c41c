"""From `--config=NAME` and `--config.KEY=VALUE` to a config."""

import argparse
import ast
import difflib
import runpy
from collections.abc import Sequence
from importlib import resources
from inspect import signature
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config, flatten, tuples
from fewshot_jax.config.settings import SHARED
from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime.files import user_path
from fewshot_jax.runtime.terminal import Parser

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def load_config(name: str, method: str | None = None) -> ConfigDict:
    """Runs a config file, given by its path or by the name of one that ships.

    A `get_config` that takes an argument serves several methods, and is told which.
    """
    path = _find_config(name)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        config = get_config(method) if method and signature(get_config).parameters else get_config()
    except Exception as error:
        raise InputError(
            f"{path} must define get_config() and return a config, but gave {error!r}."
        ) from None
    require(
        isinstance(config, ConfigDict)
        and flatten(base_config("")).keys() <= flatten(config).keys(),
        f"get_config() in {path} must return a method's default_config(), with its own changes.",
    )
    return config


def _find_config(name: str) -> Path:
    """Where there is no such file, only NAME and configs/NAME.py stand for a shipped config."""
    path = user_path(name)
    if path.is_file():
        return path
    folder = Path(str(resources.files("fewshot_configs")))
    shipped = {file.stem: file for file in sorted(folder.glob("[!_]*.py"))}
    as_in_a_clone = path == Path("configs", f"{path.stem}.py") and not path.is_symlink()
    stem = path.stem if as_in_a_clone else name
    require(
        stem in shipped,
        f"There is no config {name}. Give the path of a Python file, or one of these names alone: "
        f"{', '.join(shipped)}.",
    )
    return shipped[stem]


def parse_overrides(
    config: ConfigDict, arguments: Sequence[str], shared_only: bool = False
) -> dict[str, Any]:
    """Returns the values that the flags give, by dotted key, each of its key's type.

    With `shared_only`, it passes over every flag but those of the keys that all methods have.
    """
    keys = [key for key in flatten(config) if key in SHARED or not shared_only]
    parser = Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for key in keys:
        alone = {"nargs": "?", "const": "true"} if _type(config, key) is bool else {}
        parser.add_argument(f"--config.{key}", dest=key, **alone)  # type: ignore[arg-type]
    texts, unknown = parser.parse_known_args(arguments)
    if unknown and not shared_only:
        flag = unknown[0].partition("=")[0]
        close = difflib.get_close_matches(flag.lstrip("-").removeprefix("config."), keys, 1)
        hint = (
            f"Did you mean --config.{close[0]}?" if close else "docs/configuration.md lists them."
        )
        raise InputError(f"{flag} is neither a flag nor a config key. {hint}")
    return {key: _parse(config, key, text) for key, text in vars(texts).items()}


def _type(config: ConfigDict, key: str) -> type:
    section, _, name = key.rpartition(".")
    return (config[section] if section else config).get_type(name)


def _parse(config: ConfigDict, key: str, text: str) -> Any:
    kind = _type(config, key)
    optional = (SHARED[key].default if key in SHARED else config[key]) is None
    if optional and text == "None":
        return None
    example = config[key] or (1.0,)
    try:
        if kind is bool:
            return _BOOLEANS[text.lower()]
        if kind in _KINDS or kind is str:
            return kind(text)
        return _shaped_like(example, tuples(ast.literal_eval(text)))
    except (KeyError, ValueError, SyntaxError, TypeError):
        expected = _KINDS.get(kind, f'a tuple such as "{example}"')
        raise InputError(f"--config.{key} is {text!r}. It must be {expected}.") from None


def _shaped_like(example: Any, value: Any) -> Any:
    """Holds a tuple to the nesting and the types of the key's present value."""
    if isinstance(example, tuple):
        items = value if isinstance(value, tuple) else (value,)
        return tuple(_shaped_like(example[0], item) for item in items)
    if not isinstance(value, int | float if isinstance(example, float) else type(example)):
        raise TypeError(value)
    return type(example)(value)
