"""What the training command does once its flags are read."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax import backbones, experiment
from fewshot_jax.config import base_config, flatten, read, updated
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import SHARED
from fewshot_jax.errors import require
from fewshot_jax.evaluation import report
from fewshot_jax.models import methods, model_folder
from fewshot_jax.runtime import devices, hosts
from fewshot_jax.runtime.files import Location


def run(
    mode: str,
    config: ConfigDict,
    overrides: dict[str, Any],
    workdir: Location,
    folder: Location | None,
) -> None:
    """`folder` is the model to score, or to start from."""
    devices.keep_compiled_programs()
    if folder and mode == "eval":
        config = _with_method_of(folder, config, overrides)
    if folder:
        _adopt_architecture(config, folder, overrides)
    if mode == "eval":
        results = experiment.evaluate(config, workdir, folder)
    else:
        results = experiment.train_and_evaluate(config, workdir, folder)
    if hosts.is_first():
        report.show(workdir, results, experiment.task_of(read(config)).display(results))


def follow_backbone(config: ConfigDict, former: str, overrides: dict[str, Any]) -> None:
    """The config's weights would not fit a backbone that a flag puts in place of its own."""
    chosen = "backbone.weights" in overrides or config.backbone.weights == "random"
    if config.backbone.name != former and not chosen:
        config.backbone.weights = backbones.find(config.backbone.name).weights


def _with_method_of(folder: Location, config: ConfigDict, overrides: dict[str, Any]) -> ConfigDict:
    """Returns a config that scores the folder's method on this one's data, in this one's way."""
    saved, given = model_folder.read_card(folder).settings, read(config)
    if saved.method == given.method:
        return config
    methods.check_task(saved, methods.task(given), folder)
    require(
        overrides.keys() <= SHARED.keys(),
        f"{folder} is a model of {saved.method}. To set its own keys, use that method's config.",
    )
    # A method may refuse another's `train` keys, and scoring has no use for them.
    kept = {k: v for k, v in given.select().items() if k in SHARED and not k.startswith("train.")}
    values = saved.select() | kept | {"method": saved.method, "train.cache_features": False}
    return updated(base_config(saved.method), values).lock()


def _adopt_architecture(config: ConfigDict, folder: Location, overrides: dict[str, Any]) -> None:
    """A model brings its own architecture, and its input size unless a flag gives another."""
    saved = model_folder.read_card(folder).settings
    require(
        saved.method == config.method,
        f"{folder} is a model of {saved.method}. Use that method's main and config.",
    )
    adopted = saved.select(Role.ARCHITECTURE | Role.ADJUSTABLE)
    adopted["backbone.weights"] = saved.backbone.weights
    unknown = sorted(adopted.keys() - flatten(config).keys())
    require(not unknown, f"{folder} has the unknown keys {', '.join(unknown)}. Upgrade its method.")
    config.update_from_flattened_dict(adopted | overrides)
