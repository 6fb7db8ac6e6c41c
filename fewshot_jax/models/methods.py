"""Finds methods through entry points, so that any installed package can add one."""

from importlib import import_module, metadata
from types import ModuleType
from typing import Any

import jax
from flax import traverse_util
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import architecture, base_config, check_choice, flatten, tuples
from fewshot_jax.errors import listing, require
from fewshot_jax.models import limits
from fewshot_jax.protocols import Method, Variables
from fewshot_jax.runtime.files import Location

# With a method's `model` keys, these decide what a saved model computes.
_DECISIVE = ("backbone.name", "image_size", "dtype", "precision")


def build(config: ConfigDict) -> Method:
    limits.check_sizes(config)  # So that no run trains a model that would not load.
    check_choice(config, "method", sorted(_entries().names))
    return _entries()[config.method].load()(config)


def task(config: ConfigDict) -> str:
    """Returns the `TASK` of the method's module: segmentation, unless it names another."""
    return getattr(_module(config.method), "TASK", "segmentation")


def check_task(config: ConfigDict, wanted: str, folder: Location) -> None:
    require(
        task(config) == wanted,
        f"{folder} is a model for {task(config)}. Give one that was trained for {wanted}.",
    )


def saved_config(saved: dict[str, Any], name: object = "The saved config") -> ConfigDict:
    """Rebuilds a saved config, so that no default of today changes what its model computes.

    Keys that are newer than it come from the `ADDED_KEYS` of the entry point's module. A module
    without those has only its `default_config` to go by.
    """
    module, config = _module(saved["method"]), base_config(saved["method"])
    if default_config := getattr(module, "default_config", None):
        own = default_config()
        config = base_config(saved["method"], own.model.to_dict(), own.optimizer.to_dict())
    added = getattr(module, "ADDED_KEYS", None)
    known = (added or {}) | flatten(saved)
    needed = dict.fromkeys([*_DECISIVE, *(() if added is None else architecture(config))])
    missing = [key for key in needed if key not in known]
    require(not missing, f"{name} lacks these keys. Restore it from a copy:{listing(missing)}")
    config.unlock().update(tuples(traverse_util.unflatten_dict(known, sep=".")))
    return config


def shapes(method: Method, config: ConfigDict) -> Variables:
    """Traces the model without compiling it, which also finds sizes that do not fit together."""
    backbone = backbones.shapes(config.backbone.name)
    return jax.eval_shape(lambda backbone: method.init(jax.random.key(0), backbone), backbone)


def _entries() -> metadata.EntryPoints:
    return metadata.entry_points(group="fewshot_jax.methods")


def _module(method: str) -> ModuleType | None:
    return next((import_module(entry.module) for entry in _entries().select(name=method)), None)
