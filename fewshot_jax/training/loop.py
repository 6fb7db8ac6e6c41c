"""The episodic training loop, for every method."""

import contextlib
import functools
import logging
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, Key
from ml_collections import ConfigDict

from fewshot_jax import devices, hosts, stopping
from fewshot_jax.data import loader
from fewshot_jax.files import Location
from fewshot_jax.protocols import Examples, Logs, Method, Tree, Variables
from fewshot_jax.training.checkpoints import Checkpoints
from fewshot_jax.training.feature_cache import WithFeatures
from fewshot_jax.training.monitor import Monitor
from fewshot_jax.training.step import TrainState, initial_state, jit_step

log = logging.getLogger(__name__)

Validate = Callable[[Variables], dict[str, float]]
Progress = tuple[int, TrainState, Logs]


def train(
    method: Method,
    start: Tree,
    examples: Examples,
    validate: Validate,
    layout: devices.Layout,
    config: ConfigDict,
    workdir: Location,
) -> tuple[Variables, int]:
    """Trains or resumes. Returns the variables that `eval.checkpoint` chooses, and their step."""
    optimizer = method.optimizer(config.train.steps)
    init_key, key = jax.random.split(jax.random.key(config.seed))
    init = jax.jit(
        functools.partial(initial_state, method, optimizer), out_shardings=layout.weights
    )
    shapes = jax.eval_shape(init, init_key, start)

    with stopping.deferred(), Checkpoints(workdir, shapes, layout.weights) as checkpoints:
        step, state = checkpoints.latest()
        if state:
            log.info("Resuming from step %d.", step)
        else:
            state = init(init_key, start)

        if config.train.cache_features:  # On the host, since each step takes over its state.
            examples = WithFeatures(examples, method, jax.device_get(state.variables))
        steps = _steps(method, optimizer, examples, layout, config, key, step, state)
        with Monitor(workdir, step, config.train) as monitor, contextlib.closing(steps):
            step, state = _follow(steps, step, state, validate, monitor, checkpoints, config.train)

        if config.eval.checkpoint == "best":
            step, state = checkpoints.best()
    return state.variables, step


def _follow(
    steps: Iterable[Progress],
    step: int,
    state: TrainState,
    validate: Validate,
    monitor: Monitor,
    checkpoints: Checkpoints,
    train: ConfigDict,
) -> tuple[int, TrainState]:
    """Logs, validates and saves along `steps`, and saves where a signal stops them."""

    def score() -> float:
        scores = validate(state.variables)
        monitor.add_scores(step, scores)
        return next(iter(scores.values()))  # The first one ranks.

    def save(score: float | None = None) -> int:
        monitor.publish()  # First, so that no checkpoint is ahead of the log.
        checkpoints.save(step, state, score)
        return step

    saved = step
    try:
        if step and _due(step, train).validation and not checkpoints.is_scored(step):
            checkpoints.add_score(step, score())  # The last command was stopped in it.
        for step, state, logs in steps:  # noqa: B007  `save` reads the state.
            monitor.add(step, logs)
            due = _due(step, train)
            if due.log:
                monitor.write()
            if due.checkpoint:
                saved = save(score() if due.validation else None)
    except stopping.Stopped:
        if step > saved:
            log.info("Saving step %d.", step)
            monitor.write()
            save()
        raise
    return step, state


def _steps(
    method: Method,
    optimizer: optax.GradientTransformation,
    examples: Examples,
    layout: devices.Layout,
    config: ConfigDict,
    key: Key[Array, ""],
    done: int,
    state: TrainState,
) -> Generator[Progress, None, None]:
    """Starts each step after `done` without waiting for it. The next step reuses its memory."""
    update = jit_step(method, optimizer, layout)
    size = config.train.batch_size
    share = layout.own_episodes(size)
    if done >= config.train.steps:
        return
    with loader.groups(examples, size, config.data.threads, done, share) as groups:
        for step, group in enumerate(groups, done):
            own = loader.collate(group, examples.shots, pictures=layout.picture_multiple)
            batch = layout.assemble(own)
            hosts.check_for_stop()
            state, logs = update(state, batch, key, step)
            yield step + 1, state, logs


class _Due(NamedTuple):
    log: bool
    validation: bool
    checkpoint: bool


def _due(step: int, train: ConfigDict) -> _Due:
    """A validated step is saved, as it may be the best. A saved one is logged, which checks it."""
    last = step == train.steps
    validation = bool(train.eval_every) and (last or step % train.eval_every == 0)
    checkpoint = last or validation or step % train.checkpoint_every == 0
    return _Due(checkpoint or step % train.log_every == 0, validation, checkpoint)
