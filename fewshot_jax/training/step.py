"""One optimiser step, as a pure function."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from fewshot_jax.errors import require
from fewshot_jax.protocols import Batch, Logs, Loss, Method, Tree, Variables
from fewshot_jax.training.layout import Layout


class TrainState(NamedTuple):
    params: Tree
    state: Tree
    optimizer: optax.OptState

    @property
    def variables(self) -> Variables:
        return Variables(self.params, self.state)


def initial_state(
    method: Method, optimizer: optax.GradientTransformation, key: Key[Array, ""], start: Tree
) -> TrainState:
    """`start` is a whole model's `Variables`, or a backbone's, around which the rest is drawn."""
    variables = start if isinstance(start, Variables) else method.init(key, start)
    return TrainState(*variables, optimizer.init(variables.params))


def jit_step(
    method: Method, optimizer: optax.GradientTransformation, layout: Layout
) -> jax.stages.Wrapped:
    """Returns `train_step` from (state, batch, key, step). It reuses the state's memory."""
    return jax.jit(
        functools.partial(train_step, method, optimizer, passes=layout.passes),
        in_shardings=(layout.weights, layout.batch, layout.weights, layout.weights),
        out_shardings=layout.weights,
        donate_argnums=0,
    )


def train_step(
    method: Method,
    optimizer: optax.GradientTransformation,
    old: TrainState,
    batch: Batch,
    key: Key[Array, ""],
    step: Int[Array, ""],
    *,
    passes: int,
) -> tuple[TrainState, Logs]:
    """Takes step number `step`, counted from 0, with gradients accumulated over `passes`."""

    def loss(params: Tree, batch: Batch, keys: Key[Array, " batch"]) -> Loss:
        value, (state, logs) = method.loss(params, old.state, batch, keys)
        require(
            passes == 1 or all(map(operator.is_, *map(jax.tree.leaves, (state, old.state)))),
            "This method's loss changes its state, which gradient accumulation would lose. Give "
            "the method trains_statistics = True, or set train.micro_batch to train.batch_size.",
        )
        return value, (state, {"loss": value, **logs})

    def gradient(batch: Batch, keys: Key[Array, " batch"]) -> tuple[Tree, Logs, Tree]:
        gradients, (state, logs) = jax.grad(loss, has_aux=True)(old.params, batch, keys)
        return gradients, logs, state

    # Keys follow the global episode index, so dropout is the same however a batch is divided.
    size = len(batch.pictures)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, step * size + jnp.arange(size))
    if passes == 1:
        gradients, logs, state = gradient(batch, keys)
    else:
        # Each pass takes some episodes from every device's share, so that none has to move.
        parts = jax.tree.map(
            lambda x: x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1), (batch, keys)
        )
        gradients, logs = _mean_over(lambda part: gradient(*part)[:2], parts, old.params)
        state = old.state

    updates, optimizer_state = optimizer.update(gradients, old.optimizer, old.params)
    params = optax.apply_updates(old.params, updates)
    norms = {"gradient_norm": _norm(gradients), "weight_norm": _norm(params)}
    return TrainState(params, state, optimizer_state), logs | norms


def _norm(tree: Tree) -> Float[Array, ""]:
    """As one sum. One for each array would be a hundred more kernels to compile and launch."""
    return jnp.linalg.norm(jnp.concatenate(jax.tree.leaves(tree), axis=None))


def _mean_over(
    gradient: Callable[[Tree], tuple[Tree, Logs]], parts: Tree, params: Tree
) -> tuple[Tree, Logs]:
    def add(total: Tree, part: Tree) -> tuple[Tree, Logs]:
        gradients, logs = gradient(part)
        return optax.tree.add(total, gradients), logs

    total, logs = jax.lax.scan(add, optax.tree.zeros_like(params), parts)
    return optax.tree.scale(1 / len(logs["loss"]), total), jax.tree.map(jnp.mean, logs)
