"""Runs a method over a task's episodes, for validation and for the final report alike."""

import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import UInt8
from tqdm import tqdm

from fewshot_jax.data import loader
from fewshot_jax.data.records import decode_picture, encode_png
from fewshot_jax.errors import require
from fewshot_jax.protocols import Example, Examples, Method, Row, Task, Tree, Variables
from fewshot_jax.runtime import devices, hosts

_SHEET_EPISODES = 10


class Evaluation(NamedTuple):
    rows: list[Row]
    sheet: UInt8[np.ndarray, "h w 3"]


def jit_scores(method: Method, task: Task, mesh: Mesh) -> jax.stages.Wrapped:
    """Returns the evaluation step, from (variables, batch)."""
    return jax.jit(
        functools.partial(task.scores, method),
        in_shardings=(devices.replicated(mesh), devices.by_episode(mesh)),
        out_shardings=devices.by_episode(mesh),
    )


class Evaluator:
    """Compiles once, for any number of evaluations."""

    def __init__(
        self, method: Method, task: Task, mesh: Mesh, per_device: int, threads: int
    ) -> None:
        self.task = task
        self._mesh, self._batch_size, self._threads = mesh, per_device * mesh.size, threads
        self._scores = devices.in_step(jit_scores(method, task, mesh))

    def __call__(self, variables: Variables, examples: Examples) -> Evaluation:
        """Each host scores its share of every batch, and all return the whole evaluation."""
        shown = set(np.linspace(0, len(examples) - 1, _SHEET_EPISODES).astype(int))
        rows, strips = [], []
        with (
            tqdm(
                desc="Evaluating",
                total=len(examples),
                unit="episode",
                leave=False,
                mininterval=1,
                disable=not hosts.is_first(),
            ) as bar,
            ThreadPoolExecutor(self._threads) as pool,
        ):
            for number, (scores, group) in enumerate(self._batches(variables, examples)):
                first = number * self._batch_size + hosts.share(self._batch_size).start
                for i, episode_rows in enumerate(pool.map(self.task.rows, scores, group)):
                    rows += [{"episode": first + i, **row} for row in episode_rows]
                    if first + i in shown:
                        strips.append(
                            (first + i, encode_png(self.task.picture(scores[i], group[i])))
                        )
                bar.update(min(self._batch_size, len(examples) - number * self._batch_size))
        rows = sorted(itertools.chain(*hosts.gather(rows)), key=lambda row: row["episode"])
        strips = sorted(itertools.chain(*hosts.gather(strips)))
        return Evaluation(rows, np.concatenate([decode_picture(strip) for _, strip in strips]))

    def _batches(
        self, variables: Variables, examples: Examples
    ) -> Iterator[tuple[list[Tree], list[Example]]]:
        """Starts each batch on the devices before it hands the one before to the host."""
        hosts.gather(None)  # `device_put` compares the hosts' copies, in a collective.
        variables = jax.device_put(variables, devices.replicated(self._mesh))
        size, share = self._batch_size, hosts.share(self._batch_size)
        with loader.groups(examples, size, self._threads, share=share) as groups:
            running = None
            for group in groups:
                # A host with no share of the last batch must still take part in it.
                own = loader.collate(group or [examples[0]], examples.shots, size // hosts.count())
                batch = devices.from_shares(own, devices.by_episode(self._mesh))
                finished, running = running, (self._scores(variables, batch), group)
                if finished:
                    yield _fetch(*finished)
            if running:
                yield _fetch(*running)


def _fetch(scores: Tree, group: list[Example]) -> tuple[list[Tree], list[Example]]:
    """Splits this host's scores by episode, less the padding."""
    scores = jax.tree.map(lambda x: devices.own_share(x)[: len(group)], scores)
    require(
        all(np.isfinite(x).all() for x in jax.tree.leaves(scores)),
        "The model's output is not finite. Check its weights, or try dtype=float32.",
    )
    return [jax.tree.map(lambda x, i=i: x[i], scores) for i in range(len(group))], group
