"""Our model, its weights, and the programs that are timed."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from benchmarks.speed import inputs
from fewshot_jax import backbones
from fewshot_jax.config import flags, resolve
from fewshot_jax.config.settings import Settings
from fewshot_jax.layers import resize
from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch, Method, Tree, Variables
from fewshot_jax.runtime import devices
from fewshot_jax.training import step
from fewshot_jax.training.layout import training_layout
from tests.reference import recipe
from vat_jax import released


def configure(
    name: str | None, dtype: str, precision: str, batch: int, zoom: float, kernels: str
) -> Settings:
    """`zoom` multiplies every grid."""
    config = flags.load_config(name or "pascal", "vat")
    config.backbone.name = config.backbone.name if name else "resnet50"
    config.backbone.weights, config.backbone.by_reference = "random", False
    config.dtype, config.precision, config.kernels = dtype, precision, kernels
    config.train.batch_size, config.train.micro_batch = batch, batch  # The authors' has one pass.
    for part in (config.model, config.model.decoder):
        part.grids = tuple(round(zoom * grid) for grid in part.grids)
    return resolve(config)


def weights(method: Method, config: Settings, from_recipe: bool) -> Variables:
    """Draws them on the host, since `init` would be one more program to compile."""
    shapes, rng = methods.shapes(method, config), np.random.RandomState(0)
    if from_recipe:
        return released.from_state_dict(shapes, recipe.state_dict(inputs.CASE))
    params = jax.tree.map(lambda x: rng.normal(0, 0.02, x.shape).astype(x.dtype), shapes.params)
    return Variables(params, {"backbone": backbones.load(config.backbone.name, "random", 0)})


def condition(method: Method, variables: Variables, batch: Batch) -> Tree:
    features = method.encode(variables, batch.pictures[:, :-1])
    return method.condition(variables, features, batch.masks[:, :-1], batch.valid[:, :-1])


def predict(
    method: Method, variables: Variables, supports: Tree, query: UInt8[Array, "batch 1 h w 3"]
) -> Float[Array, "batch shots h w 2"]:
    logits = method.predict(variables, supports, method.encode(variables, query))
    return resize(logits[:, 0], query.shape[2:4])


def forward(method: Method, variables: Variables, batch: Batch) -> Float[Array, "batch 1 h w 2"]:
    return predict(method, variables, condition(method, variables, batch), batch.pictures[:, -1:])


def build(
    job: str, method: Method, config: Settings, variables: Variables, batch: Batch
) -> tuple[Any, list[Tree]]:
    """Returns the compiled forward, predict or train program, and its arguments."""
    if job == "train":
        optimizer, mesh = method.optimizer(1), devices.make_mesh(jax.local_devices()[:1])
        jitted = step.jit_step(method, optimizer, training_layout(method, config.train, mesh))
        moments = jax.eval_shape(optimizer.init, variables.params)  # AdamW starts from zeros.
        state = step.TrainState(
            *variables, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), moments)
        )
        arguments = [state, batch, jax.random.key(0), 0]
    elif job == "predict":
        supports = jax.jit(functools.partial(condition, method))(variables, batch)
        jitted = jax.jit(functools.partial(predict, method))
        arguments = [variables, supports, batch.pictures[:, -1:]]
    else:
        jitted, arguments = jax.jit(functools.partial(forward, method)), [variables, batch]
    compiled = jitted.lower(*arguments).compile()
    return compiled, list(jax.block_until_ready(jax.device_put(arguments)))
