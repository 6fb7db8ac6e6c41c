"""Scores what a user does with a task: correcting pictures, and working on large ones.

python benchmarks/tasks.py domains/wounds correcting mosaic
python benchmarks/tasks.py VOC2007 small --name dog

An IoU is that of one class's pixels over all the queries, in percent. Each line of output is the
mean over `--starts` tasks, each of which starts from one random support.
"""

import argparse
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from fewshot_jax import Segmenter
from fewshot_jax.config import base_config, resolve, updated
from fewshot_jax.errors import require
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.reading.squashing import resize_mask
from fewshot_jax.runtime.terminal import plain_errors
from fewshot_jax.segmentation.task import Segmentation

ADDED, GRID, CELL, LARGE = 4, 4, 512, (3000, 6000)


class Pair(NamedTuple):
    picture: UInt8[np.ndarray, "h w 3"]
    mask: Bool[np.ndarray, "h w"]

    def resized(self, height: int, width: int) -> "Pair":
        picture = cv2.resize(self.picture, (width, height), interpolation=cv2.INTER_AREA)
        return Pair(picture, resize_mask(self.mask, height, width))


def read(root: Path, name: str | None) -> list[Pair]:
    """Returns the pictures that show a class: the one named, or else the commonest."""
    values = {"data.name": "custom", "data.root": str(root), "data.split": "all"}
    split = Segmentation.open(resolve(updated(base_config("vat"), values)), "test")[0].split
    pools = {split.lists.names[c]: (c, ids) for c, ids in split.lists.pools.items()}
    require(name is None or name in pools, f"Choose --name from {', '.join(pools)}.")
    class_id, ids = pools[name] if name else max(pools.values(), key=lambda pool: len(pool[1]))
    return [Pair(*split.records.read(id_, class_id)[:2]) for id_ in sorted(ids)]


def iou(predictions: Iterable[Prediction], truths: Sequence[Pair]) -> float:
    pairs = ((p.labels > 0, truth.mask) for p, truth in zip(predictions, truths, strict=True))
    both, either = np.sum([[(a & b).sum(), (a | b).sum()] for a, b in pairs], 0)
    return float(100 * both / either)


def correcting(segmenter: Segmenter, pairs: Sequence[Pair]) -> dict[str, float]:
    """Adds the most uncertain pictures, or random ones. Each is scored on the pictures left."""
    support, *queries = pairs
    task = segmenter.condition([support])
    before = [*task.predict_many(query.picture for query in queries)]
    orders = {
        "the most uncertain": sorted(range(len(queries)), key=lambda i: -before[i].uncertainty),
        "random ones": [*range(len(queries))],  # They have been shuffled.
    }
    scores = {}
    for name, order in orders.items():
        better, rest = task, [queries[i] for i in order[ADDED:]]
        for i in order[:ADDED]:
            better = better.add(*queries[i])
        scores[f"Before adding {name}"] = iou((before[i] for i in order[ADDED:]), rest)
        scores[f"After adding {name}"] = iou(better.predict_many(q.picture for q in rest), rest)
    return scores


def mosaic(segmenter: Segmenter, pairs: Sequence[Pair]) -> dict[str, float]:
    """Also enlarges one picture to the mosaic's size, where tiles must do no harm."""
    require(len(pairs) > GRID**2, f"A mosaic needs more than {GRID**2} pictures.")
    support, *cells = (pair.resized(CELL, CELL) for pair in pairs[: 1 + GRID**2])
    rows = [cells[start : start + GRID] for start in range(0, GRID**2, GRID)]
    picture, mask = (np.vstack([np.hstack([c[i] for c in row]) for row in rows]) for i in (0, 1))
    whole, enlarged = Pair(picture, mask), cells[0].resized(*mask.shape)
    task = segmenter.condition([support])
    return {
        "One by one": iou(task.predict_many(cell.picture for cell in cells), cells),
        "As a mosaic": iou([task.predict(picture)], [whole]),
        "As a mosaic, with tiles off": iou([task.predict(picture, tiles="off")], [whole]),
        "The first picture": iou([task.predict(cells[0].picture)], cells[:1]),
        "The first picture, enlarged": iou([task.predict(enlarged.picture)], [enlarged]),
    }


def small(segmenter: Segmenter, pairs: Sequence[Pair]) -> dict[str, float]:
    """Shrinks a support and a query, and sets each into a large, blurred copy of its background."""
    scores = {}
    for side in (240, 60):
        support, query = (_shrunk(pair, side) for pair in pairs[:2])
        close = segmenter.condition([support]).predict(query.picture)
        scores[f"A {side}-pixel object, cropped by hand"] = iou([close], [query])
        support, query = _set_in(support, (900, 1300)), _set_in(query, (1700, 3900))
        far = segmenter.condition([support]).predict(query.picture)
        scores[f"A {side}-pixel object, in {LARGE[1]} × {LARGE[0]}"] = iou([far], [query])
    return scores


def _shrunk(pair: Pair, side: int) -> Pair:
    scale = side / max(cv2.boundingRect(pair.mask.view(np.uint8))[2:])
    return pair.resized(*(min(round(n * scale), LARGE[0] // 3) for n in pair.mask.shape))


def _set_in(pair: Pair, corner: tuple[int, int]) -> Pair:
    coarse = pair.resized(12, 24)
    background = cv2.inpaint(coarse.picture, coarse.mask.view(np.uint8), 3, cv2.INPAINT_TELEA)
    large = Pair(cv2.resize(background, LARGE[::-1]), np.zeros(LARGE, bool))
    place = tuple(slice(at, at + n) for at, n in zip(corner, pair.mask.shape, strict=True))
    large.picture[place], large.mask[place] = pair
    return large


def main() -> None:
    measures = {measure.__name__: measure for measure in (correcting, mosaic, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a labelled folder, in any layout")
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--model", help="default: that of Segmenter.load")
    parser.add_argument("--name", help="the class (default: the one in the most pictures)")
    parser.add_argument("--starts", type=int, default=4)
    parser.add_argument("--pictures", type=int, default=48, help="the most that a task is given")
    options = parser.parse_args()

    segmenter, pairs = Segmenter.load(options.model), read(options.root, options.name)
    orders = [np.random.RandomState(s).permutation(len(pairs)) for s in range(options.starts)]
    starts = [[pairs[i] for i in order[: options.pictures]] for order in orders]
    for name in options.measures:
        found = [*map(measures[name], itertools.repeat(segmenter), starts)]
        for label in found[0]:
            scores = [each[label] for each in found]
            spread = ", ".join(f"{score:.0f}" for score in scores)
            print(f"{label}: {np.mean(scores):.1f} ({spread})", flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()
