"""Runs a predictor over a task's episodes, for validation and for the final report alike."""

import itertools
import math
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8
from tqdm import tqdm

from fewshot_jax.data import loader
from fewshot_jax.data.records import decode_picture, encode_png
from fewshot_jax.evaluation.pictures import strip
from fewshot_jax.evaluation.task import Task
from fewshot_jax.models.predictor import Predictor, finite
from fewshot_jax.protocols import Example, Examples, Row, Tree, Variables
from fewshot_jax.runtime import devices, hosts

_SHEET_EPISODES = 10
_TIMED_BATCHES = 5


class Evaluation(NamedTuple):
    rows: list[Row]
    sheet: UInt8[np.ndarray, "h w 3"]


def evaluate(predictor: Predictor, task: Task, examples: Examples) -> Evaluation:
    """Each host scores its share of every batch, and all return the whole evaluation."""
    size, threads = task.settings.eval.batch_size * jax.device_count(), task.settings.data.threads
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
        ThreadPoolExecutor(threads) as pool,
    ):
        for number, (scores, group) in enumerate(batches(predictor, examples, size, threads)):
            first = number * size + hosts.share(size).start
            for i, episode_rows in enumerate(pool.map(task.rows, scores, group)):
                rows += [{"episode": first + i, **row} for row in episode_rows]
                if first + i in shown:
                    strips.append((first + i, encode_png(strip(task.panels(scores[i], group[i])))))
            bar.update(min(size, len(examples) - number * size))
    rows = sorted(itertools.chain(*hosts.gather(rows)), key=lambda row: row["episode"])
    strips = sorted(itertools.chain(*hosts.gather(strips)))
    return Evaluation(rows, np.concatenate([decode_picture(strip) for _, strip in strips]))


def cost(
    predictor: Predictor, variables: Variables, task: Task, examples: Examples
) -> dict[str, Any]:
    """Returns the model's size and speed. Call it after `evaluate`, which compiles the steps.

    It times batches by themselves, since in `evaluate` reading and counting hide the model's time.
    """
    predictor, per_device = predictor.using(variables), task.settings.eval.batch_size
    size = per_device * jax.device_count()
    inputs = _inputs([examples[0]] * (size // hosts.count()), examples.shots, size)
    seconds = timeit.repeat(
        lambda: jax.block_until_ready(predictor.answer(*inputs)),
        number=1,
        repeat=min(_TIMED_BATCHES, math.ceil(len(examples) / size)),
    )
    trained, frozen = (sum(x.size for x in jax.tree.leaves(part)) for part in variables)
    return {
        "parameters": {"trained": trained, "frozen": frozen},
        "timing": {
            "seconds_per_episode": float(np.median(seconds)) / size,
            "device": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "batch_size": per_device,
        },
    }


def batches(
    predictor: Predictor, examples: Examples, size: int, threads: int
) -> Iterator[tuple[list[Tree], list[Example]]]:
    """Starts each batch on the devices before it hands the one before to the host."""
    running = None
    with loader.groups(examples, size, threads, share=hosts.share(size)) as groups:
        for group in groups:
            # A host with no share of the last batch must still take part in it.
            scores = predictor.answer(*_inputs(group or [examples[0]], examples.shots, size))
            finished, running = running, (scores, group)
            if finished:
                yield _fetch(*finished)
        if running:
            yield _fetch(*running)


def _inputs(group: list[Example], k: int, size: int) -> tuple[Tree, ...]:
    """Pads this host's share of a batch, and divides it as `Predictor.answer` takes it."""
    own = loader.collate(group, k, size // hosts.count())
    pictures, queries = np.split(own.pictures, [k], axis=1)
    return pictures, own.masks[:, :k], own.valid[:, :k], queries


def _fetch(scores: Tree, group: list[Example]) -> tuple[list[Tree], list[Example]]:
    """Splits this host's scores by episode, less the padding."""
    scores = finite(jax.tree.map(lambda x: devices.own_share(x)[: len(group)], scores))
    return [jax.tree.map(lambda x, i=i: x[i], scores) for i in range(len(group))], group
