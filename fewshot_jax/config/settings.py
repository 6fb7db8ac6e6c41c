"""A config as typed values. Each shared key is defined here, and only here."""

import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import Any, Self

from fewshot_jax.config.keys import Allowed, Key, Range, Role
from fewshot_jax.config.trees import nested

MIN_SIZE, MAX_SIZE = 32, 4096
_COUNT, _SEED = Range(1, 2**31 - 1), Range(0, 2**31 - 1)
_SHARE, _SCALE = Range(0, 1), Range(0.1, 4)
# Each paper's way of scoring. It fills the `eval` keys that a config leaves unset.
PROTOCOLS: dict[str, dict[str, Any]] = {
    "vat": {
        "sampler": "released",
        "queries": 1,
        "scales": (1.0,),
        "size": "input",
        "ignore_void": True,
        "resize": "opencv",
    },
    "taft": {
        "sampler": "balanced",
        "queries": 5,
        "scales": (0.7, 1.0, 1.3),
        "size": "512",
        "ignore_void": False,
        "resize": "opencv",
    },
}
PROTOCOLS["patnet"] = PROTOCOLS["hsnet"] = PROTOCOLS["vat"] | {
    "size": "400",
    "resize": "torchvision",
}
# The benchmarks that only one paper defines. Any other is scored in VAT's way by default.
OWN_PROTOCOLS = dict.fromkeys(("deepglobe", "isic", "chest_xray"), "patnet")


def _key(default: Any, role: Role, allowed: Allowed = None, task: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"key": Key(default, role, allowed, task)})


_segmentation = functools.partial(_key, task="segmentation")
_matching = functools.partial(_key, task="matching")


@dataclasses.dataclass(frozen=True)
class Backbone:
    name: str = _key("resnet50", Role.ARCHITECTURE)
    weights: str = _key("timm/resnet50.tv_in1k", Role.LOCAL)
    by_reference: bool = _key(False, Role.NEITHER)  # A model folder only names a frozen hub one.


@dataclasses.dataclass(frozen=True)
class Data:
    name: str = _key("pascal", Role.SPLIT)
    root: str | None = _key(None, Role.PATH)  # The benchmark's folder under $FEWSHOT_DATA.
    splits: str | None = _key(None, Role.PATH)  # A folder of lists, in place of the download.
    prepared: str | None = _key(None, Role.PATH)  # Under $FEWSHOT_CACHE.
    threads: int = _key(8, Role.LOCAL, _COUNT)
    photometric: bool = _key(False, Role.TRAINING)
    geometric: bool = _segmentation(False, Role.TRAINING)
    scale_range: tuple[float, float] = _segmentation((0.8, 1.25), Role.TRAINING, _SCALE)
    # Objects with less than this share of their picture may be enlarged.
    zoom: float = _segmentation(0.0, Role.TRAINING, _SHARE)
    crop: float = _matching(0.0, Role.TRAINING, _SHARE)  # The chance of a crop around the object.
    drop_test_classes: bool = _segmentation(False, Role.TRAINING)  # The pictures that show one.
    # Of your own data.
    layout: str = _segmentation("auto", Role.TRAINING)
    pictures: str | None = _segmentation(None, Role.NEITHER)  # Found by their names.
    masks: str | None = _segmentation(None, Role.NEITHER)
    mask_kind: str = _segmentation(
        "auto", Role.TRAINING, ("auto", "binary", "ids", "colours", "trimap")
    )
    bands: str | None = _segmentation(None, Role.NEITHER)  # Red, green and blue, as in "5,3,2".
    drawn_on: str = _segmentation("auto", Role.NEITHER, ("auto", "upright", "stored"))
    split: str = _segmentation("auto", Role.SPLIT, ("auto", "classes", "pictures", "all", "none"))
    test_classes: str | None = _key(None, Role.SPLIT)  # Those of `fold`.


@dataclasses.dataclass(frozen=True)
class Train:
    # As many as `epochs` take, once data is open. 0 in the config of a method without training.
    steps: int = _key(None, Role.NEITHER, Range(0, 2**31 - 1))
    epochs: int = _key(1, Role.NEITHER, _COUNT)
    batch_size: int = _key(1, Role.TRAINING, _COUNT)  # Episodes, over all devices.
    # The most on a device at a time. Unset, it follows from the device's memory.
    micro_batch: int | None = _key(None, Role.NEITHER, _COUNT)
    shots: int = _segmentation(None, Role.TRAINING, _COUNT)  # `shots`.
    queries: int = _segmentation(1, Role.TRAINING, _COUNT)
    sampler: str = _segmentation("lines", Role.TRAINING, ("lines", "classes"))
    absent: float = _segmentation(0.0, Role.TRAINING, _SHARE)  # Of queries without the class.
    cache_features: bool = _key(False, Role.TRAINING)
    log_every: int = _key(50, Role.NEITHER, _COUNT)
    checkpoint_every: int = _key(1000, Role.NEITHER, _COUNT)
    eval_every: int = _key(1000, Role.NEITHER, Range(0))  # 0 turns validation off.
    profile_steps: int = _key(0, Role.NEITHER, Range(0))


@dataclasses.dataclass(frozen=True)
class Eval:
    protocol: str = _segmentation(None, Role.SCORING, PROTOCOLS)
    shots: int = _segmentation(None, Role.SCORING, _COUNT)  # `shots`.
    episodes: int | None = _key(None, Role.SCORING, _COUNT)  # As many as the protocol has.
    episode_file: str | None = _segmentation(None, Role.PATH)
    seed: int = _key(0, Role.SCORING, _SEED)  # Apart from `seed`: all runs meet the same episodes.
    validation_episodes: int = _key(1000, Role.SCORING, _COUNT)  # At most.
    sampler: str = _segmentation(None, Role.SCORING, ("released", "balanced"))
    queries: int = _segmentation(None, Role.SCORING, _COUNT)
    scales: tuple[float, ...] = _segmentation(None, Role.SCORING, _SCALE)
    size: str = _key(None, Role.SCORING)
    ignore_void: bool = _segmentation(None, Role.SCORING)
    resize: str = _segmentation(None, Role.SCORING, ("opencv", "torchvision"))
    vote: str = _segmentation("released", Role.SCORING, ("released", "paper", "mean"))
    # The first α is the headline. It is a share of `length`, by default the benchmark's own.
    alphas: tuple[float, ...] = _matching((0.1, 0.03, 0.05, 0.15), Role.SCORING, _SHARE)
    length: str = _matching("auto", Role.SCORING)
    checkpoint: str = _key("last", Role.NEITHER, ("last", "best"))
    keep_start: bool = _key(True, Role.NEITHER)  # Where a fine-tuning scores lower than it began.
    batch_size: int = _key(1, Role.NEITHER, _COUNT)  # Episodes on each device.


SECTIONS: dict[str, Any] = {"backbone": Backbone, "data": Data, "train": Train, "eval": Eval}


@dataclasses.dataclass(frozen=True)
class Settings:
    keys: Mapping[str, Key] = dataclasses.field(repr=False, compare=False)  # All that it has.
    own: Mapping[str, Any]  # The values of those that are not defined here, such as `model.heads`.
    backbone: Backbone
    data: Data
    train: Train
    eval: Eval
    method: str = _key("", Role.ARCHITECTURE)
    seed: int = _key(0, Role.TRAINING, _SEED)
    fold: int = _segmentation(0, Role.SPLIT, Range(0))
    shots: int = _segmentation(1, Role.NEITHER, _COUNT)  # Fills `train.shots` and `eval.shots`.
    image_size: int = _key(256, Role.ADJUSTABLE, Range(MIN_SIZE, MAX_SIZE))
    # Of the computation. Parameters and statistics stay float32.
    dtype: str = _key("float32", Role.ARITHMETIC, ("float32", "bfloat16"))
    # Of float32 matrix products.
    precision: str = _key("default", Role.ARITHMETIC, ("default", "high", "highest"))
    kernels: str = _key("auto", Role.SPEED)  # The method says which there are.
    lean: bool = _key(False, Role.SPEED)  # Recomputes activations even where they would fit.

    @classmethod
    def of(cls, values: Mapping[str, Any], declared: Mapping[str, Key]) -> Self:
        """Takes values by dotted key. One that is declared nowhere counts as altering weights."""
        keys = {
            name: SHARED.get(name) or declared.get(name) or Key(value, _presumed_role(name))
            for name, value in values.items()
        }
        own = {name: value for name, value in values.items() if name not in SHARED}
        shared = nested({k: v for k, v in values.items() if k in SHARED})
        sections = {name: section(**shared.pop(name, {})) for name, section in SECTIONS.items()}
        return cls(keys, own, **sections, **shared)

    def __getitem__(self, name: str) -> Any:
        return self.own[name] if name in self.own else operator.attrgetter(name)(self)

    def select(self, roles: Role = Role.ANY) -> dict[str, Any]:
        """Returns, by dotted key, the values that have one of these roles."""
        return {name: self[name] for name, key in self.keys.items() if key.role in roles}

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """Returns a copy with other values for some dotted keys. It checks none of them."""
        return self.of({**self.select(), **changes}, self.keys)

    def to_dict(self) -> dict[str, Any]:
        return {"model": {}, "optimizer": {}} | nested(self.select())


def _presumed_role(name: str) -> Role:
    roles = {"model": Role.ARCHITECTURE, "eval": Role.SCORING}
    return roles.get(name.partition(".")[0], Role.TRAINING)


FIELDS = {
    prefix + field.name: field
    for prefix, section in [("", Settings), *((f"{k}.", v) for k, v in SECTIONS.items())]
    for field in dataclasses.fields(section)
    if field.metadata
}
SHARED: dict[str, Key] = {name: field.metadata["key"] for name, field in FIELDS.items()}
