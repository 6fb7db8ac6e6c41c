"""The episodic training loop, for every method."""

import contextlib
import functools
import logging
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Key

from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import Settings, Train
from fewshot_jax.errors import InputError, require
from fewshot_jax.protocols import Examples, Logs, Method, Tree, Variables
from fewshot_jax.runtime import devices, files, hosts, stopping
from fewshot_jax.runtime.files import Location
from fewshot_jax.training import feed, ranking, sizing
from fewshot_jax.training.checkpoints import Checkpoints
from fewshot_jax.training.feature_cache import WithFeatures
from fewshot_jax.training.layout import Layout
from fewshot_jax.training.monitor import Monitor
from fewshot_jax.training.ranking import Score
from fewshot_jax.training.step import TrainState, initial_state, jit_step

log = logging.getLogger(__name__)

Validate = Callable[[Variables], dict[str, float]]  # The first score ranks.
Progress = tuple[int, TrainState, Logs]
_RUNS_ONCE: dict[str, Any] = {"xla_backend_optimization_level": 0}


def train(
    method: Method,
    start: Tree,
    examples: Examples,
    validate: Validate,
    layout: Layout,
    settings: Settings,
    workdir: Location,
    validation_data: Any = None,
) -> tuple[Variables, int]:
    """Trains or resumes. Returns the variables that `eval.checkpoint` chooses, and their step.

    `validation_data` identifies what `validate` scores on.
    """
    optimizer = method.optimizer(settings.train.steps)
    init_key, key = jax.random.split(jax.random.key(settings.seed))
    init = jax.jit(
        functools.partial(initial_state, method, optimizer), out_shardings=layout.weights
    ).trace(init_key, start)
    shapes = jax.tree.map(lambda x: x.update(sharding=layout.weights), init.out_info)
    validation = _validation_digest(settings, validation_data)

    with (
        stopping.deferred(),
        Checkpoints(workdir, shapes, layout.weights) as checkpoints,
        ThreadPoolExecutor(1) as background,
    ):

        def score(step: int, state: TrainState) -> dict[str, float]:
            scores = validate(state.variables)
            checkpoints.scores.append(Score(validation, next(iter(scores.values())), step))
            return scores

        step, restored = checkpoints.latest()
        if restored:
            log.info("Resuming from step %d.", step)
        else:  # With a kernel for each weight, it takes as long to compile as the step does.
            drawing = background.submit(init.lower().compile, _RUNS_ONCE)

        @functools.cache
        def first_state() -> TrainState:
            return restored or drawing.result()(init_key, start)

        if settings.train.cache_features:  # On the host, since each step takes over its state.
            examples = WithFeatures(examples, method, jax.device_get(first_state().variables))
        monitor = Monitor(workdir, step, settings.train)
        steps = _steps(
            method, examples, layout, settings, key, step, shapes, first_state, monitor.add_wait
        )
        with monitor, contextlib.closing(steps):
            for earlier in _to_score(checkpoints.scores, validation, step, settings):
                if earlier == step:
                    monitor.add_scores(step, score(step, first_state()))
                elif kept := checkpoints.load(earlier):
                    score(earlier, kept)
            last = _follow(steps, score, monitor, checkpoints, settings.train)
            step, state = last or (step, first_state())

        if settings.eval.checkpoint == "best":
            step, state = _best(checkpoints, validation)
    return state.variables, step


def _validation_digest(settings: Settings, data: Any) -> str:
    scoring = {k.removeprefix("eval."): v for k, v in settings.select(Role.SCORING).items()}
    return files.digest([data, sorted(scoring.items())])[:12]


def _to_score(scores: list[Score], validation: str, step: int, settings: Settings) -> list[int]:
    """The last command may have been stopped in a validation, or have validated in another way."""
    due = [step] if step and _due(step, settings.train).validation else []
    if settings.eval.checkpoint == "best" or (
        settings.train.eval_every and step < settings.train.steps
    ):
        return ranking.unscored(scores, validation, due)
    return [] if any(score.step == step for score in scores) else due


def _best(checkpoints: Checkpoints, validation: str) -> tuple[int, TrainState]:
    remedy = "set eval.checkpoint=last."
    require(checkpoints.scores, f"No checkpoint of this run was validated. Validate, or {remedy}")
    step = ranking.best_steps(checkpoints.scores).get(validation)
    whole = not ranking.unscored(checkpoints.scores, validation, [])
    if not (step and whole and (state := checkpoints.load(step))):
        raise InputError(f"The best checkpoint is damaged. Restore it from a copy, or {remedy}")
    return step, state


def _follow(
    steps: Iterable[Progress],
    score: Callable[[int, TrainState], dict[str, float]],
    monitor: Monitor,
    checkpoints: Checkpoints,
    train: Train,
) -> tuple[int, TrainState] | None:
    """Logs, validates and saves along `steps`, and saves where a signal stops them.

    Returns the last step and its state, if there was one.
    """

    def save(step: int, state: TrainState) -> int:
        monitor.publish()  # First, so that no checkpoint is ahead of the log.
        checkpoints.save(step, state)
        return step

    last, saved = None, 0
    try:
        for step, state, logs in steps:
            last = step, state
            monitor.add(step, logs)
            due = _due(step, train)
            if due.log:
                monitor.write()
            if due.validation:
                monitor.add_scores(step, score(step, state))
            if due.checkpoint:
                saved = save(step, state)
    except stopping.Stopped:
        if last and last[0] > saved:
            log.info("Saving step %d.", last[0])
            monitor.write()
            save(*last)
        raise
    return last


def _steps(
    method: Method,
    examples: Examples,
    layout: Layout,
    settings: Settings,
    key: Key[Array, ""],
    done: int,
    shapes: TrainState,
    first_state: Callable[[], TrainState],
    idled: Callable[[float], None],
) -> Generator[Progress, None, None]:
    """Starts each step after `done` without waiting for it. The next step reuses its memory."""
    if done >= settings.train.steps:
        return
    optimizer = method.optimizer(settings.train.steps)
    program = functools.cache(functools.partial(jit_step, method, optimizer))
    with feed.batches(examples, layout, settings, done) as take:
        batch, seconds = take(())
        idled(seconds)

        def lower(tried: Layout) -> jax.stages.Lowered:
            return program(tried).lower(shapes, batch, key, done)

        layout = sizing.fewest_passes(layout, lower, sizing.room())
        lower(layout).compile()  # Before the state is asked for, which may still be compiling.
        update, state = devices.in_step(program(layout)), first_state()
        for step in range(done, settings.train.steps):
            state, logs = update(state, batch, key, step)
            yield step + 1, state, logs
            # A host that cannot read repeats a batch until all have stopped. Nothing is saved.
            with hosts.between_steps():
                batch, seconds = take(logs)
                idled(seconds)


class _Due(NamedTuple):
    log: bool
    validation: bool
    checkpoint: bool


def _due(step: int, train: Train) -> _Due:
    """A validated step is saved, as it may be the best. A saved one is logged, which checks it."""
    last = step == train.steps
    validation = bool(train.eval_every) and (last or step % train.eval_every == 0)
    checkpoint = last or validation or step % train.checkpoint_every == 0
    return _Due(checkpoint or step % train.log_every == 0, validation, checkpoint)
