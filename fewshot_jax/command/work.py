"""What the training command does once its flags are read."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax import backbones, experiment
from fewshot_jax.command import adopting
from fewshot_jax.config import read
from fewshot_jax.evaluation import report
from fewshot_jax.experiment import tuning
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
    if folder:
        adopting.adopt_architecture(config, folder, overrides)
    if mode == "eval":
        results = experiment.evaluate(config, workdir, folder)
    else:
        results = experiment.train_and_evaluate(config, workdir, folder)
    if not hosts.is_first():
        return
    if results:
        report.show(workdir, results, experiment.task_of(read(config)).display(results))
    else:
        unchecked = " So it may be worse than the model that it started from." * bool(folder)
        print(
            f"Wrote {workdir / 'model'}. Nothing was scored, since data.split=none trains on "
            f"every picture.{unchecked}"
        )
    if "fine_tuning" in results:
        print(tuning.describe(results["fine_tuning"]))


def follow_backbone(config: ConfigDict, former: str, overrides: dict[str, Any]) -> None:
    """The config's weights would not fit a backbone that a flag puts in place of its own."""
    chosen = "backbone.weights" in overrides or config.backbone.weights == "random"
    if config.backbone.name != former and not chosen:
        config.backbone.weights = backbones.find(config.backbone.name).weights
