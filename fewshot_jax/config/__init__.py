"""The settings that every method shares, and their checks."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import jax
from flax import traverse_util
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from fewshot_jax.errors import require

# Each paper's way of scoring. It fills the `eval` keys that a config leaves unset.
PROTOCOLS: dict[str, dict[str, Any]] = {
    "vat": {
        "sampler": "released",
        "queries": 1,
        "scales": (1.0,),
        "size": "input",
        "ignore_void": True,
    },
    "taft": {
        "sampler": "balanced",
        "queries": 5,
        "scales": (0.7, 1.0, 1.3),
        "size": "512",
        "ignore_void": False,
    },
}
PATH_KEYS = ("data.root", "data.splits", "data.prepared", "eval.episode_file")
# Keys that leave the weights alone. `shots` acts through `train.shots`; what a path leads to, and
# what `data.drawn_on` makes of it, is compared by its digest.
_FREE_KEYS = (
    *PATH_KEYS,
    "shots",
    "backbone.weights",
    "backbone.by_reference",
    "data.drawn_on",
    "data.threads",
    "train.steps",
    "train.epochs",
    "train.micro_batch",
    "train.log_every",
    "train.checkpoint_every",
    "train.eval_every",
    "train.profile_steps",
)
_ONLY_IN_TRAINING = (".dropout", ".foreground_weight", ".updates")  # Of the `model` keys.
# These change no weight's shape or meaning, so a trained model may run with other values.
ADJUSTABLE_KEYS = ("model.edges.grid", "model.edges.steps", "model.rtol")
MIN_SIZE, MAX_SIZE = 32, 4096


def base_config(
    method: str, model: dict[str, Any] | None = None, optimizer: dict[str, Any] | None = None
) -> ConfigDict:
    """Returns the shared keys around a method's own, locked so that a misspelt key is an error."""
    return ConfigDict(
        {
            "method": method,
            "seed": 0,
            "fold": 0,
            "shots": 1,
            "image_size": 256,
            "dtype": "float32",  # Of the computation. Parameters and statistics stay float32.
            "precision": "default",  # Of float32 matrix products.
            "backbone": {
                "name": "resnet50",
                "weights": "timm/resnet50.tv_in1k",
                "by_reference": False,  # The model folder only names a frozen hub backbone.
            },
            "model": model or {},
            "optimizer": optimizer or {},
            "data": {
                "name": "pascal",
                "root": placeholder(str),  # The benchmark's folder under $FEWSHOT_DATA.
                "splits": placeholder(str),  # A folder of lists, in place of the download.
                "prepared": placeholder(str),  # Under $FEWSHOT_CACHE.
                "threads": 8,
                "photometric": False,
                "geometric": False,
                "scale_range": (0.8, 1.25),  # Of the geometric augmentation.
                "zoom": 0.0,  # Objects with less than this share of their picture may be enlarged.
                "drop_test_classes": False,  # Drops training pictures that show one.
                # Of your own data.
                "layout": "auto",
                "mask_kind": "auto",
                "drawn_on": "auto",  # Where EXIF turns a picture, and its mask fits either way.
                "split": "auto",
                "test_classes": placeholder(str),  # Those of `fold`.
            },
            "train": {
                "steps": placeholder(int),  # As many as `epochs` take.
                "epochs": 1,
                "batch_size": 1,  # Episodes, over all devices.
                "micro_batch": placeholder(int),  # The most episodes on a device at a time.
                "shots": placeholder(int),  # `shots`.
                "queries": 1,
                "sampler": "lines",
                "absent": 0.0,  # The share of queries that do not show the class.
                "cache_features": False,
                "log_every": 50,
                "checkpoint_every": 1000,
                "eval_every": 1000,  # 0 turns validation off.
                "profile_steps": 0,
            },
            "eval": {
                "protocol": "vat",
                "shots": placeholder(int),  # `shots`.
                "episodes": placeholder(int),  # As many as the protocol has.
                "episode_file": placeholder(str),
                "seed": 0,  # Apart from `seed`, so that all runs meet the same episodes.
                "validation_episodes": 1000,  # At most.
                "sampler": placeholder(str),
                "queries": placeholder(int),
                "scales": placeholder(tuple),
                "size": placeholder(str),
                "ignore_void": placeholder(bool),
                "vote": "released",
                "checkpoint": "last",
                "batch_size": 1,  # Episodes on each device.
            },
        }
    ).lock()


def flatten(config: ConfigDict | dict[str, Any]) -> dict[str, Any]:
    """Returns the values by their dotted keys."""
    return traverse_util.flatten_dict(ConfigDict(config).to_dict(), sep=".")


def training_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the values that decide what each training step does to the weights."""
    items = flatten(config).items()
    return {k: v for k, v in items if k not in _FREE_KEYS and not k.startswith("eval.")}


def architecture(config: ConfigDict) -> dict[str, Any]:
    """Returns the values that decide what a model computes with its weights."""
    values = {k: v for k, v in flatten(config).items() if k.startswith(("model.", "backbone.name"))}
    return {k: v for k, v in values.items() if not k.endswith(_ONLY_IN_TRAINING)}


def differences(saved: ConfigDict, config: ConfigDict, keys: Iterable[str]) -> list[str]:
    old, new = flatten(saved), flatten(config)
    return [
        f"{k}: {old.get(k)!r} there, {new.get(k)!r} here" for k in keys if old.get(k) != new.get(k)
    ]


def tuples(value: Any) -> Any:
    """Turns lists, as JSON and flags give them, into tuples at every depth."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list | tuple) else value


def resolve(config: ConfigDict) -> ConfigDict:
    """Returns a checked copy, with the keys that follow from others filled in."""
    config = ConfigDict(config.to_dict())
    check_choice(config, "eval.protocol", PROTOCOLS)
    defaults = {"train.shots": config.shots, "eval.shots": config.shots}
    if config.eval.episode_file:
        defaults["eval.queries"] = 1
    defaults = {f"eval.{k}": v for k, v in PROTOCOLS[config.eval.protocol].items()} | defaults
    config.update_from_flattened_dict({k: v for k, v in defaults.items() if config[k] is None})
    _check(config)
    return config


def check_choice(config: ConfigDict, key: str, choices: Collection[str]) -> None:
    require(config[key] in choices, f"{key} is {config[key]!r}. Choose from {', '.join(choices)}.")


def check_range(config: ConfigDict, low: float, high: float, *keys: str) -> None:
    """Checks numbers, or every number in a tuple. An unset key passes."""
    allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
    for key in keys:
        ok = all(low <= number <= high for number in jax.tree.leaves(config[key]))
        require(ok, f"{key} is {config[key]}. It must be {allowed}.")


def _check(config: ConfigDict) -> None:
    check_choice(config, "dtype", ("float32", "bfloat16"))
    check_choice(config, "precision", ("default", "high", "highest"))
    check_choice(config, "data.mask_kind", ("auto", "binary", "ids", "colours"))
    check_choice(config, "data.drawn_on", ("auto", "upright", "stored"))
    check_choice(config, "data.split", ("auto", "classes", "pictures"))
    check_choice(config, "train.sampler", ("lines", "classes"))
    check_choice(config, "eval.sampler", ("released", "balanced"))
    check_choice(config, "eval.vote", ("released", "paper", "mean"))
    check_choice(config, "eval.checkpoint", ("last", "best"))
    check_range(config, MIN_SIZE, MAX_SIZE, "image_size")
    check_range(config, 0, 2**31 - 1, "seed", "eval.seed")
    check_range(config, 0.1, 4, "eval.scales", "data.scale_range")
    check_range(config, 0, 1, "data.zoom", "train.absent")
    counts = [
        "shots",
        *(f"train.{k}" for k in ("steps", "batch_size", "micro_batch", "shots", "queries")),
        *(f"train.{k}" for k in ("epochs", "log_every", "checkpoint_every")),
        *(f"eval.{k}" for k in ("shots", "episodes", "validation_episodes", "queries")),
        *("eval.batch_size", "data.threads"),
    ]
    check_range(config, 1, 2**31 - 1, *counts)
    check_range(config, 0, math.inf, "fold", "train.eval_every", "train.profile_steps")

    size, scale_range = config.eval.size, config.data.scale_range
    require(
        size in ("input", "original") or (size.isdecimal() and MIN_SIZE <= int(size) <= MAX_SIZE),
        f"eval.size is {size!r}. Choose input, original, or a side from {MIN_SIZE} to {MAX_SIZE}.",
    )
    require(config.eval.scales, "eval.scales is empty. Use (1.0,) for a single scale.")
    require(
        len(scale_range) == 2 and scale_range[0] <= scale_range[1],
        f"data.scale_range is {scale_range}. It must be (smallest, largest).",
    )
    require(
        config.eval.queries == 1
        or not (config.eval.episode_file or config.eval.sampler == "released"),
        "Released and listed episodes have one query. Set eval.queries=1 or eval.sampler=balanced.",
    )
    require(
        not (config.train.cache_features and (config.data.photometric or config.data.geometric)),
        "Augmented pictures never recur, so their features would only fill the disk. Turn off "
        "train.cache_features, or data.photometric and data.geometric.",
    )
    require(
        config.eval.checkpoint == "last" or config.train.eval_every,
        "eval.checkpoint=best needs validation. Set train.eval_every above 0.",
    )
