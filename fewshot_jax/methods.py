"""Finds methods through entry points, so that any installed package can add one."""

from importlib import import_module, metadata
from types import ModuleType
from typing import Any

import jax
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import base_config, check_choice, tuples
from fewshot_jax.errors import require
from fewshot_jax.files import Location
from fewshot_jax.protocols import Method, Variables


def build(config: ConfigDict) -> Method:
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


def saved_config(saved: dict[str, Any]) -> ConfigDict:
    """Rebuilds a saved config. Keys that are newer than it take their defaults.

    A method's own come from `default_config`, if its entry point's module has that.
    """
    config = base_config(saved["method"])
    if default_config := getattr(_module(saved["method"]), "default_config", None):
        own = default_config()
        config = base_config(saved["method"], own.model.to_dict(), own.optimizer.to_dict())
    config.unlock().update(tuples(saved))
    return config


def shapes(method: Method, config: ConfigDict) -> Variables:
    """Traces the model without compiling it, which also finds sizes that do not fit together."""
    backbone = backbones.shapes(config.backbone.name)
    return jax.eval_shape(lambda backbone: method.init(jax.random.key(0), backbone), backbone)


def _entries() -> metadata.EntryPoints:
    return metadata.entry_points(group="fewshot_jax.methods")


def _module(method: str) -> ModuleType | None:
    return next((import_module(entry.module) for entry in _entries().select(name=method)), None)
