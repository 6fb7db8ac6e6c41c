"""A run's training and evaluation steps, built from shapes for devices that need not be here."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from fewshot_jax import backbones
from fewshot_jax.config.settings import Settings
from fewshot_jax.experiment import task_of
from fewshot_jax.models import methods
from fewshot_jax.models.predictor import Predictor, input_shapes
from fewshot_jax.protocols import Batch, Method, Tree
from fewshot_jax.runtime import devices
from fewshot_jax.training.layout import training_layout
from fewshot_jax.training.sizing import fewest_passes
from fewshot_jax.training.step import TrainState, initial_state, jit_step

T = TypeVar("T")
Stage = Callable[[jax.stages.Wrapped], Callable[..., T]]  # From a step to what takes its shapes.


class Step(NamedTuple, Generic[T]):
    programs: list[tuple[T, int]]  # In turn, each with the bytes that idle on a device meanwhile.
    shape: tuple[int, ...]  # Of the batch's pictures.
    sharding: NamedSharding
    passes: int = 1


def steps(
    settings: Settings, mesh: Mesh, platform: str, stage: Stage[T], capacity: float = 0
) -> dict[str, Step[T]]:
    """Lowers or exports, as `stage` does, the steps that a run with these settings takes.

    Given a device's `capacity` in bytes, it compiles to choose the micro-batch as a run would.
    """
    context = contextvars.copy_context()
    context.run(devices.target.set, platform)
    context.run(devices.target_bytes.set, capacity * mesh.size)
    with jax.default_matmul_precision(settings.precision):
        return context.run(_steps, settings, mesh, stage, capacity)


def _steps(settings: Settings, mesh: Mesh, stage: Stage[T], capacity: float) -> dict[str, Step[T]]:
    train, method = settings.train, methods.build(settings)
    if not methods.trains(method):
        state = TrainState(*methods.shapes(method, settings), ())
        return {"evaluation": _evaluation(method, state, settings, mesh, stage)}
    layout = training_layout(method, train, mesh)
    # Only the data knows how many steps its epochs take. They change no shape.
    optimizer = method.optimizer(train.steps or train.epochs)
    key = jax.eval_shape(jax.random.key, 0)
    init = functools.partial(initial_state, method, optimizer)
    state = jax.eval_shape(init, key, backbones.shapes(settings.backbone.name))

    padding = -(train.shots + train.queries) % layout.picture_multiple
    inputs = input_shapes(
        settings.image_size, train.batch_size, train.shots + train.queries + padding
    )
    batch = Batch(*inputs, shots=train.shots, **task_of(settings).labels(settings, inputs[1]))
    if train.cache_features:
        features = jax.eval_shape(method.encode, state.variables, batch.pictures)
        batch = dataclasses.replace(batch, features=jax.tree.map(_cached, features))
    program = functools.cache(functools.partial(jit_step, method, optimizer))
    layout = fewest_passes(layout, lambda x: program(x).lower(state, batch, key, 0), capacity)
    training = stage(program(layout))(state, batch, key, 0)
    return {
        "training": Step([(training, 0)], batch.pictures.shape, layout.batch, layout.passes),
        "evaluation": _evaluation(method, state, settings, mesh, stage),
    }


def _evaluation(
    method: Method, state: TrainState, settings: Settings, mesh: Mesh, stage: Stage[T]
) -> Step[T]:
    """Follows the predictor through one batch."""
    programs: list[tuple[T, int]] = []
    latest: list[Tree] = []
    scoring, split = settings.eval, devices.by_episode(mesh)
    episodes = scoring.batch_size * mesh.size

    def placed(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        """Left to itself, the compiler would copy to every device the supports that it skips."""
        return x.update(sharding=split) if x.shape[:1] == (episodes,) else x

    def run(step: jax.stages.Wrapped, *arguments: Tree) -> Tree:
        # While the queries are encoded, the supports wait.
        taken = {*map(id, jax.tree.leaves(arguments))}
        waiting = _bytes([x for x in jax.tree.leaves(latest) if id(x) not in taken]) // mesh.size
        programs.append((stage(step)(*arguments), _bytes(state.optimizer) + waiting))
        latest[:] = [jax.tree.map(placed, step.trace(*arguments).out_info)]
        return latest[0]

    inputs = functools.partial(input_shapes, settings.image_size, episodes)
    predictor = Predictor.spread(method, settings, mesh).through(run, state.variables)
    predictor.answer(*inputs(scoring.shots), inputs(scoring.queries)[0])
    return Step(programs, inputs(scoring.shots + scoring.queries)[0].shape, split)


def _bytes(shapes: Tree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def _cached(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return x if x.dtype == np.uint8 else x.update(dtype=np.float16)
