"""A config's training step, built from shapes alone for devices that need not be here."""

import contextvars
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from fewshot_jax import backbones, devices, methods, tasks
from fewshot_jax.protocols import Batch, Method, Variables
from fewshot_jax.training.step import initial_state, jit_step


class Program(NamedTuple):
    lowered: jax.stages.Lowered
    layout: devices.Layout
    batch: Batch  # As shapes.


def lower(config: ConfigDict, chips: Sequence[Any]) -> Program:
    """Traces the step that a run of this resolved config would take on `chips`."""
    return contextvars.copy_context().run(_lower, config, chips)  # `target` is set only there.


def _lower(config: ConfigDict, chips: Sequence[Any]) -> Program:
    devices.target.set(chips[0].platform)
    method = methods.build(config)
    layout = devices.training_layout(method, config.train, devices.make_mesh(chips))
    # Only the data knows how many steps its epochs take. They change no shape.
    optimizer = method.optimizer(config.train.steps or config.train.epochs)
    key = jax.eval_shape(jax.random.key, 0)
    init = functools.partial(initial_state, method, optimizer)
    with jax.default_matmul_precision(config.precision):
        state = jax.eval_shape(init, key, backbones.shapes(config.backbone.name))
        batch = _batch(config, layout, method, state.variables)
        lowered = jit_step(method, optimizer, layout).lower(state, batch, key, 0)
    return Program(lowered, layout, batch)


def _batch(
    config: ConfigDict, layout: devices.Layout, method: Method, variables: Variables
) -> Batch:
    train, side = config.train, config.image_size
    count = train.shots + train.queries
    shape = (train.batch_size, count + -count % layout.picture_multiple)
    pictures = jax.ShapeDtypeStruct((*shape, side, side, 3), np.uint8)
    labels = tasks.of(config).labels(config, *shape)
    features = None
    if train.cache_features:
        features = jax.tree.map(_cached, jax.eval_shape(method.encode, variables, pictures))
    valid = jax.ShapeDtypeStruct(shape, bool)
    return Batch(pictures, valid=valid, shots=train.shots, features=features, **labels)  # type: ignore[arg-type]


def _cached(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return x if x.dtype == np.uint8 else x.update(dtype=np.float16)
