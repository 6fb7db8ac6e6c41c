"""The settings that matching adds to the shared ones, and those that it has no use for."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config, check_choice, check_range, resolve
from fewshot_jax.errors import listing, require
from fewshot_jax.matching.pck import LENGTHS

_OF_SEGMENTATION = (
    *("fold", "shots", "train.shots", "train.queries", "train.sampler", "train.absent"),
    *(f"data.{key}" for key in ("geometric", "scale_range", "zoom", "drop_test_classes")),
    *(f"data.{key}" for key in ("layout", "mask_kind", "drawn_on", "split")),
    *(f"eval.{key}" for key in ("protocol", "shots", "episode_file", "sampler", "queries")),
    *(f"eval.{key}" for key in ("scales", "ignore_void", "vote")),
)


def matching_config(method: str, model: dict[str, Any], optimizer: dict[str, Any]) -> ConfigDict:
    config = base_config(method, model, optimizer).unlock()
    config.data.name = "spair"
    config.data.crop = 0.0  # The chance that a training picture is cropped around its object.
    config.eval.alphas = (0.1, 0.03, 0.05, 0.15)  # The first is the headline.
    config.eval.length = "auto"  # What α is a share of: the benchmark's own.
    return config.lock()


def check(config: ConfigDict) -> None:
    defaults = resolve(base_config(config.method))
    changed = [f"{key}={config[key]}" for key in _OF_SEGMENTATION if config[key] != defaults[key]]
    require(not changed, f"Matching has no use for these keys. Leave them unset:{listing(changed)}")
    check_choice(config, "eval.length", ("auto", *LENGTHS))
    check_range(config, 0, 1, "data.crop", "eval.alphas")
    require(config.eval.alphas, "eval.alphas is empty. Use (0.1,) for a single threshold.")
    require(
        config.data.name == "pf_willow" or not config.data.test_classes,
        f"{config.data.name} has its own test pairs. Leave data.test_classes unset.",
    )
