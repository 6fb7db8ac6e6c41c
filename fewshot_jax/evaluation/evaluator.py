"""Runs a predictor over a task's episodes, for validation and for the final report alike."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8
from tqdm import tqdm

from fewshot_jax.data import loader
from fewshot_jax.data.records import decode_picture, encode_png
from fewshot_jax.evaluation.pictures import strip
from fewshot_jax.evaluation.task import Task
from fewshot_jax.models.predictor import Predictor, finite
from fewshot_jax.protocols import Example, Examples, Row, Tree
from fewshot_jax.runtime import devices, hosts

_SHEET_EPISODES = 10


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
        for number, (scores, group) in enumerate(_batches(predictor, examples, size, threads)):
            first = number * size + hosts.share(size).start
            for i, episode_rows in enumerate(pool.map(task.rows, scores, group)):
                rows += [{"episode": first + i, **row} for row in episode_rows]
                if first + i in shown:
                    strips.append((first + i, encode_png(strip(task.panels(scores[i], group[i])))))
            bar.update(min(size, len(examples) - number * size))
    rows = sorted(itertools.chain(*hosts.gather(rows)), key=lambda row: row["episode"])
    strips = sorted(itertools.chain(*hosts.gather(strips)))
    return Evaluation(rows, np.concatenate([decode_picture(strip) for _, strip in strips]))


def _batches(
    predictor: Predictor, examples: Examples, size: int, threads: int
) -> Iterator[tuple[list[Tree], list[Example]]]:
    """Starts each batch on the devices before it hands the one before to the host."""
    k, running = examples.shots, None
    with loader.groups(examples, size, threads, share=hosts.share(size)) as groups:
        for group in groups:
            # A host with no share of the last batch must still take part in it.
            own = loader.collate(group or [examples[0]], k, size // hosts.count())
            pictures, queries = np.split(own.pictures, [k], axis=1)
            scores = predictor.answer(pictures, own.masks[:, :k], own.valid[:, :k], queries)
            finished, running = running, (scores, group)
            if finished:
                yield _fetch(*finished)
        if running:
            yield _fetch(*running)


def _fetch(scores: Tree, group: list[Example]) -> tuple[list[Tree], list[Example]]:
    """Splits this host's scores by episode, less the padding."""
    scores = finite(jax.tree.map(lambda x: devices.own_share(x)[: len(group)], scores))
    return [jax.tree.map(lambda x, i=i: x[i], scores) for i in range(len(group))], group
