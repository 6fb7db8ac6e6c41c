"""A whole run: check everything that can be checked, then train, write the model and score it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import jax
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import (
    ADJUSTABLE_KEYS,
    PATH_KEYS,
    architecture,
    differences,
    flatten,
    resolve,
)
from fewshot_jax.data.records import encode_png
from fewshot_jax.errors import listing, require
from fewshot_jax.evaluation import report
from fewshot_jax.evaluation.evaluator import Evaluation, Evaluator
from fewshot_jax.experiment import tasks
from fewshot_jax.experiment import workdir as workdirs
from fewshot_jax.experiment.tasks import Part
from fewshot_jax.models import methods, model_folder
from fewshot_jax.models.model_folder import UNKNOWN, ModelCard
from fewshot_jax.protocols import Method, Tree, Variables
from fewshot_jax.runtime import devices, files, hosts, platforms, stopping, tensors
from fewshot_jax.runtime.files import Location
from fewshot_jax.training import loop
from fewshot_jax.training.layout import training_layout


def train_and_evaluate(
    config: ConfigDict, workdir: Location, folder: Location | None = None
) -> dict[str, Any]:
    """Trains or resumes, writes `workdir/model`, and returns the report.

    With a model `folder`, whose architecture `config` must describe, it fine-tunes that model.
    """
    platforms.require_records()
    config = resolve(config)
    _require_same_flags(config)
    hosts.on_first(lambda: workdirs.check_training(workdir, config))
    method = methods.build(config)
    layout = training_layout(method, config.train, devices.make_mesh())
    methods.shapes(method, config)
    base = _matching_card(config, folder) if folder else None
    train, val, test = tasks.of(config).open_splits(config, "train", "val", "test")
    train = workdirs.training_data(workdir, train)
    epochs_in_steps = math.ceil(config.train.epochs * train.epoch / config.train.batch_size)
    config = config.replace({"train.steps": config.train.steps or epochs_in_steps})
    own_pictures = layout.own_pictures(config.train.shots + config.train.queries)
    train_examples = train.for_training(config, own_pictures)
    val_examples = val.for_validation(config)
    test_examples = test.for_testing(config)
    if folder:
        start = model_folder.read_variables(folder, method, config)
    else:
        start = backbones.load(config.backbone.name, config.backbone.weights, config.seed)
    _require_same_inputs(config, start, train, val, test)

    evaluator = _evaluator(config, method, test)
    validates_on_test = val.held_out == test.held_out
    validator = evaluator if validates_on_test else _evaluator(config, method, val)

    def validate(variables: Variables) -> dict[str, float]:
        summary = validator.task.summary(validator(variables, val_examples).rows)
        return {name: value for name, value in summary.items() if isinstance(value, float)}

    with _running(config, workdir):
        hosts.on_first(lambda: workdirs.claim(workdir, config, start, train, test))
        variables, step = loop.train(
            method, start, train_examples, validate, layout, config, workdir, val.contents
        )
        card = _card(config, base, train, _chosen(config, val, validates_on_test), step)
        described = test.protocol(config, card, len(test_examples))
        # First, since finite weights can still give no finite output, and must replace no model.
        evaluation = evaluator(variables, test_examples)
        hosts.on_first(lambda: model_folder.save(workdir / "model", card, variables))
        return _report(config, workdir, card, variables, evaluator, evaluation, test, described)


def evaluate(config: ConfigDict, workdir: Location, folder: Location) -> dict[str, Any]:
    """Scores the model in `folder`, whose architecture `config` must describe."""
    platforms.require_records()
    config = resolve(config)
    _require_same_flags(config)
    card = _matching_card(config, folder)
    hosts.on_first(lambda: workdirs.check_evaluation(workdir, config, folder))
    require(
        config.eval.checkpoint == "last" or card.checkpoint != "last",
        "This model is its run's last checkpoint. To replace it with the best one, repeat the "
        "training command with eval.checkpoint=best: nothing is trained again. To score it as it "
        "is, set eval.checkpoint=last.",
    )
    method = methods.build(config)
    variables = model_folder.read_variables(folder, method, config)
    (test,) = tasks.of(config).open_splits(config, "test")
    test_examples = test.for_testing(config)
    _require_same_inputs(config, variables, test)
    with _running(config, workdir):
        evaluator = _evaluator(config, method, test)
        described = test.protocol(config, card, len(test_examples))
        evaluation = evaluator(variables, test_examples)
        return _report(config, workdir, card, variables, evaluator, evaluation, test, described)


@contextlib.contextmanager
def _running(config: ConfigDict, workdir: Location) -> Iterator[None]:
    """From here on a signal waits for the next step or batch, where all hosts can stop."""
    precision = jax.default_matmul_precision(config.precision)
    with workdirs.locked(workdir), stopping.deferred(), precision:
        yield


def _require_same_flags(config: ConfigDict) -> None:
    own = (*PATH_KEYS, "backbone.weights", "data.threads")
    flags = {key: value for key, value in flatten(config).items() if key not in own}
    hosts.require_same(lambda: flags | {"the number of devices": jax.local_device_count()})


def _require_same_inputs(config: ConfigDict, weights: Tree, *splits: Part) -> None:
    listed = config.eval.episode_file and files.read_text(files.user_path(config.eval.episode_file))
    hosts.require_same(
        lambda: {
            "the weights": tensors.digest(weights)[:12],
            "the pictures and their labels": files.digest([split.contents for split in splits])[
                :12
            ],
            "eval.episode_file": files.digest(listed)[:12],
        }
    )


def _matching_card(config: ConfigDict, folder: Location) -> ModelCard:
    card = model_folder.read_card(folder)
    fixed = [key for key in architecture(card.config) if key not in ADJUSTABLE_KEYS]
    changed = differences(card.config, config, fixed)
    require(not changed, f"{folder} is another model:{listing(changed)}\nLeave these keys unset.")
    return card


def _card(
    config: ConfigDict, base: ModelCard | None, train: Part, chosen: str, step: int
) -> ModelCard:
    """A fine-tuned model has also seen all that its `base` saw."""
    if not base:
        return ModelCard(config, train.classes, chosen, step, None, train.pictures)
    classes = [*dict.fromkeys([*(base.training_classes or [UNKNOWN]), *train.classes])]
    pictures = base.training_pictures | train.pictures
    return ModelCard(config, classes, chosen, step, base.backbone, pictures)


def _evaluator(config: ConfigDict, method: Method, split: Part) -> Evaluator:
    task, mesh = split.task(config), devices.make_mesh()
    return Evaluator(method, task, mesh, config.eval.batch_size, config.data.threads)


def _chosen(config: ConfigDict, val: Part, validates_on_test: bool) -> str:
    if config.eval.checkpoint == "last":
        return "last"
    return f"best on the {'test' if validates_on_test else 'validation'} {val.held_out[0]}"


def _report(
    config: ConfigDict,
    workdir: Location,
    card: ModelCard,
    variables: Variables,
    evaluator: Evaluator,
    evaluation: Evaluation,
    test: Part,
    described: dict[str, Any],
) -> dict[str, Any]:
    content = {
        "method": config.method,
        "backbone": config.backbone.name,
        "settings": None if card.step is None else model_folder.experiment(card.settings),
        "step": card.step,
        "weights": tensors.digest(variables)[:12],
        "data": test.contents[:12],
        **evaluator.task.summary(evaluation.rows),
        **evaluator.task.intervals(evaluation.rows),
        "protocol": described,
    }
    png = encode_png(evaluation.sheet)
    own = hosts.on_first(lambda: workdirs.is_own_test(workdir, config, test))
    return hosts.on_first(lambda: report.write(workdir, content, evaluation.rows, png, own))
