"""The settings that matching adds to the shared ones, and those that it has no use for."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config, keys, resolve
from fewshot_jax.config.settings import SHARED, Settings
from fewshot_jax.config.trees import nested
from fewshot_jax.errors import listing, require

LENGTHS = ("image", "box", "keypoints", "padded_keypoints")  # Of `pck.length`.
PAIRS_TO_TRAIN = {"spair": 53_340, "pf_pascal": 2_940}  # In the published lists.


def matching_config(method: str, model: dict[str, Any], optimizer: dict[str, Any]) -> ConfigDict:
    config = base_config(method, model, optimizer).unlock()
    own = {name: key.default for name, key in SHARED.items() if key.task == "matching"}
    config.update(nested(own | {"data.name": "spair"}))
    return config.lock()


def check(settings: Settings) -> None:
    defaults = resolve(base_config(settings.method))
    unused = (name for name, key in SHARED.items() if key.task == "segmentation")
    changed = [f"{name}={settings[name]}" for name in unused if settings[name] != defaults[name]]
    require(not changed, f"Matching has no use for these keys. Leave them unset:{listing(changed)}")
    keys.check("eval.length", settings.eval.length, ("auto", *LENGTHS))
    require(settings.eval.alphas, "eval.alphas is empty. Use (0.1,) for a single threshold.")
    require(
        settings.data.name == "pf_willow" or not settings.data.test_classes,
        f"{settings.data.name} has its own test pairs. Leave data.test_classes unset.",
    )
