"""What a model that is scored or fine-tuned brings to the config that it is given with."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config, flatten, read, updated
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import SHARED, Settings
from fewshot_jax.errors import require
from fewshot_jax.models import methods, model_folder
from fewshot_jax.runtime.files import Location


def with_method_of(folder: Location, config: ConfigDict, training: bool) -> ConfigDict:
    """Returns a config that runs the folder's method on this one's data, in this one's way."""
    saved, given = model_folder.read_card(folder).settings, read(config)
    methods.check_task(saved, methods.task(given), folder)
    own = saved.select()
    # A method may refuse another's `train` keys, and scoring has no use for them.
    kept = {k: v for k, v in given.select().items() if k in SHARED and not k.startswith("train.")}
    kept |= _training(saved, given) if training else {"train.cache_features": False}
    return updated(base_config(saved.method), own | kept | {"method": saved.method}).lock()


def _training(saved: Settings, given: Settings) -> dict[str, Any]:
    """Returns the config's way to train, as far as the model's method is known to allow it."""
    own, old, new = saved.select(), saved.train, given.train
    common = {k: v for k, v in given.select().items() if k in own}
    return {k: v for k, v in common.items() if k.startswith(("train.", "optimizer."))} | {
        "train.shots": 1 if old.shots == 1 else new.shots,
        "train.queries": old.queries,
        "train.sampler": new.sampler if old.queries == 1 else old.sampler,
        "train.micro_batch": old.micro_batch and new.micro_batch,
        "train.cache_features": old.cache_features and new.cache_features,
    }


def adopt_architecture(config: ConfigDict, folder: Location, overrides: dict[str, Any]) -> None:
    """A model brings its own architecture, and its input size unless a flag gives another."""
    saved = model_folder.read_card(folder).settings
    adopted = saved.select(Role.ARCHITECTURE | Role.ADJUSTABLE)
    adopted["backbone.weights"] = saved.backbone.weights
    unknown = sorted(adopted.keys() - flatten(config).keys())
    require(not unknown, f"{folder} has the unknown keys {', '.join(unknown)}. Upgrade its method.")
    config.update_from_flattened_dict(adopted | overrides)
