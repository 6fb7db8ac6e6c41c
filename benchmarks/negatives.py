"""Scores what one negative example costs a class, and how much of a look-alike it rules out.

python -m benchmarks.negatives VOC2007 dog cat

Each task starts from one random support of the first class. Each line of output is the mean over
`--starts` tasks, in percent.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.tasks import Pair, iou, read
from fewshot_jax import Segmenter
from fewshot_jax.runtime.terminal import plain_errors


def measure(segmenter: Segmenter, ours: Sequence[Pair], theirs: Sequence[Pair]) -> dict[str, float]:
    (support, unmarked, *queries), (look_alike, *others) = ours, theirs
    alone, scores = segmenter.condition([support]), {}
    tasks = {"No negative": alone}
    for name, negative in ("A look-alike", look_alike), ("An unmarked object", unmarked):
        tasks[name] = alone.add(negative.picture, np.zeros_like(negative.mask))
    for name, task in tasks.items():
        scores[f"{name}: IoU"] = iou(task.predict_many(q.picture for q in queries), queries)
        taken = [task.predict(picture).labels[mask].mean() for picture, mask in others]
        scores[f"{name}: other look-alikes' area that is taken"] = 100 * float(np.mean(taken))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a labelled folder, in any layout")
    parser.add_argument("name", help="the class")
    parser.add_argument("look_alike", help="a class that resembles it")
    parser.add_argument("--model", help="default: that of Segmenter.load")
    parser.add_argument("--starts", type=int, default=8)
    parser.add_argument("--queries", type=int, default=4, help="of each class, for each task")
    options = parser.parse_args()

    ours, theirs = read(options.root, options.name), read(options.root, options.look_alike)
    theirs = [b for b in theirs if not any(np.array_equal(a.picture, b.picture) for a in ours)]
    segmenter, rng = Segmenter.load(options.model), np.random.RandomState(0)

    def drawn(pairs: Sequence[Pair], supports: int) -> list[Pair]:
        return [pairs[i] for i in rng.permutation(len(pairs))[: supports + options.queries]]

    found = [measure(segmenter, drawn(ours, 2), drawn(theirs, 1)) for _ in range(options.starts)]
    for label in found[0]:
        scores = [each[label] for each in found]
        print(f"{label}: {np.mean(scores):.1f} ({', '.join(f'{x:.0f}' for x in scores)})")


if __name__ == "__main__":
    with plain_errors():
        main()
