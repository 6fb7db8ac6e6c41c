"""Finds methods through entry points, so that any installed package can add one."""

from typing import Any

import jax

from fewshot_jax import backbones, config
from fewshot_jax.config import base_config, flatten
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import SHARED, Settings
from fewshot_jax.errors import listing, require
from fewshot_jax.models import limits
from fewshot_jax.protocols import Method, Variables
from fewshot_jax.runtime import plugins
from fewshot_jax.runtime.files import Location


def build(settings: Settings) -> Method:
    limits.check_values(settings)  # So that no run trains a model that would not load.
    entry = plugins.find(config.METHODS, settings.method, "method")
    return entry.load()(config.as_config(settings))


def task(settings: Settings) -> str:
    """Returns the `TASK` of the method's module: segmentation, unless it names another."""
    return getattr(config.method_module(settings.method), "TASK", "segmentation")


def trains(method: Method) -> bool:
    """A method without a `loss` is scored as `init` makes it."""
    return hasattr(method, "loss")


def check_task(settings: Settings, wanted: str, folder: Location) -> None:
    require(
        task(settings) == wanted,
        f"{folder} is a model for {task(settings)}. Give one that was trained for {wanted}.",
    )


def saved_config(saved: dict[str, Any], name: object = "The saved config") -> Settings:
    """Reads a saved config, so that no default of today changes what its model computes.

    Keys that are newer than it come from the `ADDED_KEYS` of the entry point's module. A module
    without those has only its `default_config` to go by.
    """
    module, own = config.method_module(saved["method"]), []
    if default_config := getattr(module, "default_config", None):
        own = [default_config()[section].to_dict() for section in ("model", "optimizer")]
    base = base_config(saved["method"], *own)
    defaults = config.read(base)
    added = getattr(module, "ADDED_KEYS", None)
    known = (added or {}) | flatten(saved)
    needed = [key for key in defaults.select(Role.MODEL) if added is not None or key in SHARED]
    missing = [k for k in needed if k not in known or (k in SHARED and known[k] is None)]
    require(not missing, f"{name} lacks these keys. Restore it from a copy:{listing(missing)}")
    return config.read(config.updated(base, known | defaults.select(Role.SPEED)))


def shapes(method: Method, settings: Settings) -> Variables:
    """Traces the model without compiling it, which also finds sizes that do not fit together."""
    backbone = backbones.shapes(settings.backbone.name)
    return jax.eval_shape(lambda backbone: method.init(jax.random.key(0), backbone), backbone)
