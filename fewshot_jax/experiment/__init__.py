"""A whole run: check everything that can be checked, then train, write the model and score it."""

import contextlib
import contextvars
import dataclasses
import logging
import math
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import jax
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import differences, resolve
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import Settings
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import listing, require
from fewshot_jax.evaluation import report
from fewshot_jax.evaluation.task import Task
from fewshot_jax.experiment import scoring, sources
from fewshot_jax.experiment import workdir as workdirs
from fewshot_jax.experiment.scoring import Judge, Results
from fewshot_jax.experiment.tuning import Model
from fewshot_jax.matching.task import Matching
from fewshot_jax.models import limits, methods, model_folder
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Method, Tree, Variables
from fewshot_jax.runtime import devices, files, hosts, stopping, tensors, terminal
from fewshot_jax.runtime.files import Location
from fewshot_jax.segmentation.task import Segmentation
from fewshot_jax.training import loop
from fewshot_jax.training.layout import training_layout


def task_of(settings: Settings) -> type[Task]:
    return Matching if methods.task(settings) == "matching" else Segmentation


@terminal.root_logger_kept()
def train_and_evaluate(
    config: ConfigDict, workdir: Location, folder: Location | None = None
) -> dict[str, Any]:
    """Trains or resumes, writes `workdir/model`, and returns the report.

    With a model `folder`, whose architecture `config` must describe, it fine-tunes that model.
    A method without training is merely scored. With `data.split=none` nothing is, and the report
    is empty.
    """
    # First what is quick to check, since preparing the data may take long.
    settings, mesh = _read(config), devices.make_mesh()
    method = _build(settings)
    if not methods.trains(method):
        logging.getLogger(__name__).info(
            "%s has nothing to train, so it is only scored.", settings.method
        )
        return evaluate(config, workdir, folder)
    require(settings.train.steps != 0, f"train.steps is 0, and {settings.method} needs at least 1.")
    hosts.on_first(lambda: workdirs.check_training(workdir, settings))
    layout = training_layout(method, settings.train, mesh)
    methods.shapes(method, settings)
    base = _matching_card(settings, folder) if folder else None

    scored = settings.data.split != "none"
    names: tuple[SplitName, ...] = ("train", "val", "test") if scored else ("train",)
    train, *held_out = task_of(settings).open(settings, *names)
    train = workdirs.training_data(workdir, train)
    plan = settings.train
    steps = plan.steps or math.ceil(plan.epochs * train.epoch / plan.batch_size)
    settings = settings.replace(
        {"train.steps": steps, "train.eval_every": plan.eval_every * scored}
    )
    method = _build(settings)  # It may keep its config, and look for the steps there.
    card = ModelCard(settings, train.classes, "last", steps, None, train.pictures)
    card = card.tuned_from(base) if base else card
    examples = train.for_training(steps, layout.own_pictures(plan.shots + plan.queries))
    judge = Judge(Predictor.spread(method, settings, mesh), card, *held_out) if scored else None

    start = model_folder.read_variables(folder, method, settings) if folder else _backbone(settings)
    _require_same_inputs(settings, start, train, *held_out)
    test = judge.test if judge else None

    with _running(settings, workdir):
        hosts.on_first(lambda: workdirs.claim(workdir, settings, start, train, test))
        validate, data = (judge.validate, judge.val.contents) if judge else (lambda _: {}, None)
        variables, step = loop.train(
            method, start, examples, validate, layout, settings, workdir, data
        )
        model = Model(dataclasses.replace(card, step=step), variables)
        if not judge:
            hosts.on_first(lambda: model_folder.save(workdir / "model", *model))
            return {}
        keep = settings.eval.keep_start and hosts.on_first(lambda: workdirs.may_keep_start(workdir))
        rival = Model(base, start) if base and keep else None
        # First, since finite weights can still give no finite output, and must replace no model.
        model, results = judge.conclude(model, rival)
        hosts.on_first(lambda: model_folder.save(workdir / "model", *model))
        return _publish(workdir, judge.test, workdir / "model", results)


@terminal.root_logger_kept()
def evaluate(
    config: ConfigDict, workdir: Location, folder: Location | None = None
) -> dict[str, Any]:
    """Scores the model in `folder`, whose architecture `config` must describe.

    A method without training needs no folder.
    """
    settings = _read(config)
    card = _matching_card(settings, folder) if folder else ModelCard.untrained(settings)
    method = _build(settings)
    require(
        folder or not methods.trains(method),
        f"{settings.method} must be trained before it is scored. Give a model folder.",
    )
    hosts.on_first(lambda: workdirs.check_evaluation(workdir, settings, folder))
    require(
        settings.eval.checkpoint == "last" or not card.checkpoint.startswith("last"),
        "This model is its run's last checkpoint. To replace it with the best one, repeat the "
        "training command with eval.checkpoint=best: nothing is trained again. To score it as it "
        "is, set eval.checkpoint=last.",
    )
    variables = variables_of(method, settings, folder)
    (test,) = task_of(settings).open(settings, "test")
    examples = test.for_testing(card.training_pictures)
    _require_same_inputs(settings, variables, test)
    predictor = Predictor.spread(method, settings, devices.make_mesh())
    with _running(settings, workdir):
        results = scoring.score(Model(card, variables), predictor, test, examples)
        return _publish(workdir, test, folder, results)


def _read(config: ConfigDict) -> Settings:
    """Every host must be able to run, and must have been given the same run."""
    require(  # Grain and TFDS import on Windows, and would fail only at the first record.
        find_spec("array_record"),
        "Training and scoring keep their data in ArrayRecord files, and the package array-record "
        "is not installed. It has no Windows build: there, train in WSL 2 or on another machine. "
        "`fewshot segment` works without it.",
    )
    settings = resolve(config)
    hosts.require_same(lambda: settings.select(~(Role.LOCAL | Role.PATH)))
    return settings


def _build(settings: Settings) -> Method:
    """All hosts go by the smallest device. Programs that differ would hang in their collectives."""
    context, least = contextvars.copy_context(), min(hosts.gather(limits.capacity()))
    context.run(devices.target_bytes.set, least * jax.device_count())
    return context.run(methods.build, settings)


def _backbone(settings: Settings) -> Tree:
    return backbones.load(settings.backbone.name, settings.backbone.weights, settings.seed)


def variables_of(method: Method, settings: Settings, folder: Location | None) -> Variables:
    if folder:
        return model_folder.read_variables(folder, method, settings)
    return method.init(jax.random.key(settings.seed), _backbone(settings))


def _require_same_inputs(settings: Settings, weights: Tree, *splits: Task) -> None:
    path = settings.eval.episode_file
    listed, contents = path and files.read_text(files.user_path(path)), (s.contents for s in splits)
    hosts.require_same(
        lambda: {
            "the weights": tensors.digest(weights)[:12],
            "the pictures and their labels": files.digest([*contents])[:12],
            "eval.episode_file": files.digest(listed)[:12],
        }
    )


def _matching_card(settings: Settings, folder: Location) -> ModelCard:
    card = model_folder.read_card(folder)
    changed = differences(card.settings, settings, card.settings.select(Role.ARCHITECTURE))
    require(not changed, f"{folder} is another model:{listing(changed)}\nLeave these keys unset.")
    return card


@contextlib.contextmanager
def _running(settings: Settings, workdir: Location) -> Iterator[None]:
    """From here on a signal waits for the next step or batch, where all hosts can stop."""
    precision = jax.default_matmul_precision(settings.precision)
    with workdirs.locked(workdir), stopping.deferred(), precision:
        yield


def _publish(
    workdir: Location, test: Task, model: Location | None, results: Results
) -> dict[str, Any]:
    own = hosts.on_first(lambda: workdirs.is_own_test(workdir, test))
    written = hosts.on_first(lambda: report.write(workdir, *results, own))
    hosts.on_first(lambda: sources.write(workdir, written, test.settings, model))
    return written
