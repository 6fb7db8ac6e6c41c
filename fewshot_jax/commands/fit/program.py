"""A config's training and evaluation steps, built from shapes for devices that need not be here."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.evaluation.evaluator import jit_scores
from fewshot_jax.experiment import tasks
from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch, Tree
from fewshot_jax.runtime import devices
from fewshot_jax.training.step import initial_state, jit_step

T = TypeVar("T")
Stage = Callable[[jax.stages.Wrapped], Callable[..., T]]  # From a step to what takes its shapes.


class Step(NamedTuple, Generic[T]):
    program: T
    batch: Batch  # As shapes.
    sharding: NamedSharding
    passes: int = 1
    idle: Tree = None  # What stays on each device meanwhile, as shapes.


def steps(config: ConfigDict, mesh: Mesh, platform: str, stage: Stage[T]) -> dict[str, Step[T]]:
    """Lowers or exports, as `stage` does, the steps that a run of this resolved config takes."""
    context = contextvars.copy_context()
    context.run(devices.target.set, platform)
    with jax.default_matmul_precision(config.precision):
        return context.run(_steps, config, mesh, stage)


def _steps(config: ConfigDict, mesh: Mesh, stage: Stage[T]) -> dict[str, Step[T]]:
    train, method = config.train, methods.build(config)
    layout = devices.training_layout(method, train, mesh)
    # Only the data knows how many steps its epochs take. They change no shape.
    optimizer = method.optimizer(train.steps or train.epochs)
    key = jax.eval_shape(jax.random.key, 0)
    init = functools.partial(initial_state, method, optimizer)
    state = jax.eval_shape(init, key, backbones.shapes(config.backbone.name))

    padding = -(train.shots + train.queries) % layout.picture_multiple
    batch = _batch(config, train.batch_size, train.shots, train.queries + padding)
    if train.cache_features:
        features = jax.eval_shape(method.encode, state.variables, batch.pictures)
        batch = dataclasses.replace(batch, features=jax.tree.map(_cached, features))
    training = stage(jit_step(method, optimizer, layout))(state, batch, key, 0)

    task = tasks.of(config).task(config, {})  # Nor do the classes.
    test = _batch(
        config, config.eval.batch_size * mesh.size, config.eval.shots, config.eval.queries
    )
    test = dataclasses.replace(test, void=None)  # Scoring leaves it out later, on the host.
    evaluation = stage(jit_scores(method, task, mesh))(state.variables, test)
    return {
        "training": Step(training, batch, layout.batch, layout.passes),
        "evaluation": Step(evaluation, test, devices.by_episode(mesh), idle=state.optimizer),
    }


def _batch(config: ConfigDict, episodes: int, shots: int, queries: int) -> Batch:
    shape, side = (episodes, shots + queries), config.image_size
    pictures: Any = jax.ShapeDtypeStruct((*shape, side, side, 3), np.uint8)
    valid: Any = jax.ShapeDtypeStruct(shape, bool)
    return Batch(pictures, valid=valid, shots=shots, **tasks.of(config).labels(config, *shape))


def _cached(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return x if x.dtype == np.uint8 else x.update(dtype=np.float16)
