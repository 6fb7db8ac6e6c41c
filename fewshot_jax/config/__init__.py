"""From a `ConfigDict`, which config files and methods hold, to `Settings`, which all else takes."""

import typing
from collections.abc import Iterable
from importlib import import_module, metadata
from types import ModuleType, UnionType
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from fewshot_jax.config.keys import Key, check
from fewshot_jax.config.settings import (
    FIELDS,
    MAX_SIZE,
    MIN_SIZE,
    OWN_PROTOCOLS,
    PROTOCOLS,
    SHARED,
    Settings,
)
from fewshot_jax.config.trees import dotted, nested
from fewshot_jax.errors import require

METHODS = "fewshot_jax.methods"  # The group of entry points.


def base_config(
    method: str, model: dict[str, Any] | None = None, optimizer: dict[str, Any] | None = None
) -> ConfigDict:
    """Returns the shared keys around a method's own, locked so that a misspelt key is an error.

    Each of its own is a `Key`, or merely a default.
    """
    shared = {
        name: placeholder(_type(FIELDS[name].type)) if key.default is None else key.default
        for name, key in SHARED.items()
        if key.task != "matching"
    }
    own = dotted({"model": model or {}, "optimizer": optimizer or {}})
    defaults = {name: v.default if isinstance(v, Key) else v for name, v in own.items()}
    values = nested(shared | defaults | {"method": method})
    return ConfigDict({"model": {}, "optimizer": {}} | values).lock()


def _type(annotation: Any) -> type:
    """Returns `int` for `int | None`, and `tuple` for `tuple[float, ...]`."""
    kind = typing.get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation
    return typing.get_origin(kind) or kind


def flatten(config: ConfigDict | dict[str, Any]) -> dict[str, Any]:
    """Returns the values by their dotted keys."""
    return dotted(config if isinstance(config, dict) else config.to_dict())


def method_module(method: str) -> ModuleType | None:
    """Returns the module of a method's entry point, which may say more about its keys."""
    entries = metadata.entry_points(group=METHODS, name=method)
    return next((import_module(entry.module) for entry in entries), None)


def read(config: ConfigDict | dict[str, Any]) -> Settings:
    """Returns the values as they stand, with the roles in the `KEYS` of the method's module."""
    values = tuples(flatten(config))
    own = flatten(getattr(method_module(values["method"]), "KEYS", {}))
    return Settings.of(values, {name: key for name, key in own.items() if isinstance(key, Key)})


def updated(config: ConfigDict, values: dict[str, Any]) -> ConfigDict:
    """Sets dotted keys, new ones too. A value of another type than its default is a TypeError."""
    config.unlock().update(tuples(nested(values)))
    return config


def as_config(settings: Settings) -> ConfigDict:
    """Returns what a method's entry point is called with."""
    return ConfigDict(settings.to_dict())


def differences(saved: Settings, settings: Settings, keys: Iterable[str]) -> list[str]:
    old, new = saved.select(), settings.select()
    return [
        f"{k}: {old.get(k)!r} there, {new.get(k)!r} here" for k in keys if old.get(k) != new.get(k)
    ]


def tuples(value: Any) -> Any:
    """Turns lists, as JSON and flags give them, into tuples at every depth."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list | tuple) else value


def resolve(config: ConfigDict) -> Settings:
    """Reads and checks a config, and fills in the keys that follow from others."""
    given = read(config)
    protocol = given.eval.protocol or OWN_PROTOCOLS.get(given.data.name, "vat")
    check("eval.protocol", protocol, PROTOCOLS)
    defaults = {f"eval.{k}": v for k, v in (PROTOCOLS[protocol] | {"protocol": protocol}).items()}
    defaults |= {"train.shots": given.shots, "eval.shots": given.shots}
    if given.eval.episode_file:
        defaults["eval.queries"] = 1
    settings = given.replace({k: v for k, v in defaults.items() if given[k] is None})
    for name, key in SHARED.items():
        check(name, settings[name], key.allowed)
    _check_together(settings)
    return settings


def _check_together(settings: Settings) -> None:
    size, scale_range = settings.eval.size, settings.data.scale_range
    require(
        size in ("input", "original") or (size.isdecimal() and MIN_SIZE <= int(size) <= MAX_SIZE),
        f"eval.size is {size!r}. Choose input, original, or a side from {MIN_SIZE} to {MAX_SIZE}.",
    )
    require(settings.eval.scales, "eval.scales is empty. Use (1.0,) for a single scale.")
    require(
        len(scale_range) == 2 and scale_range[0] <= scale_range[1],
        f"data.scale_range is {scale_range}. It must be (smallest, largest).",
    )
    require(
        settings.eval.queries == 1
        or not (settings.eval.episode_file or settings.eval.sampler == "released"),
        "Released and listed episodes have one query. Set eval.queries=1 or eval.sampler=balanced.",
    )
    require(
        not (
            settings.train.cache_features and (settings.data.photometric or settings.data.geometric)
        ),
        "Augmented pictures never recur, so their features would only fill the disk. Turn off "
        "train.cache_features, or data.photometric and data.geometric.",
    )
    require(
        settings.eval.checkpoint == "last" or settings.train.eval_every,
        "eval.checkpoint=best needs validation. Set train.eval_every above 0.",
    )
    if settings.data.split == "none":
        require(
            settings.data.name == "custom",
            "data.split=none trains on a folder of your own. Set data.name=custom too.",
        )
        require(
            settings.eval.checkpoint == "last",
            "data.split=none leaves no picture to validate on. Set eval.checkpoint=last.",
        )
