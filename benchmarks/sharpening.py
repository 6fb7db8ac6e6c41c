"""Scores predictions as they are, always sharpened, and sharpened where the supports say so.

python benchmarks/sharpening.py domains/wounds domains/lungs --shots 1 5

Each folder has VOC's layout and an `episodes.txt`. A class has the supports of its first episode,
and the queries of its first few. The scores are mIoU and mBA, as `--mode=eval` counts them.
"""

import argparse
import collections
import copy
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax import Segmenter
from fewshot_jax.inference.segmenter import SegmentationTask
from fewshot_jax.inference.sharpening import LEAST_GAIN
from fewshot_jax.protocols import Row
from fewshot_jax.reading.masks import Mask
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.terminal import plain_errors
from fewshot_jax.segmentation import metrics

_QUERIES, _FEWEST = 12, 3  # Shared out among a folder's classes, and for each.
_VOID = 255


def example(root: Path, name: str, class_id: int) -> tuple[Path, Mask, Mask]:
    ids = np.asarray(Image.open(root / "SegmentationClass" / f"{name}.png"))
    return root / "JPEGImages" / f"{name}.jpg", ids == class_id + 1, ids != _VOID


def always(task: SegmentationTask) -> SegmentationTask:
    forced = copy.copy(task._conditioning)
    forced.sharpening = {1: 1.0}
    return SegmentationTask(forced)


def measure(segmenter: Segmenter, root: Path, shots: int) -> str:
    lines = map(str.split, files.read_lines(root / "episodes.txt").values())
    classes = grouped((int(class_id), (query, rest)) for query, class_id, *rest in lines)
    rows, chosen = collections.defaultdict[str, list[Row]](list), 0
    for class_id, episodes in classes.items():
        supports = episodes[0][1][:shots]
        task = segmenter.condition([example(root, name, class_id)[:2] for name in supports])
        helps = task.sharpened().sharpening[1] >= LEAST_GAIN
        chosen += helps
        queries = [*dict.fromkeys(query for query, _ in episodes if query not in supports)]
        for name in queries[: max(_QUERIES // len(classes), _FEWEST)]:
            picture, *truth = example(root, name, class_id)
            plain, sharp = (
                {"class": class_id, **metrics.count(each.predict(picture).labels > 0, *truth)}
                for each in (task, always(task))
            )
            ways = {"plain": plain, "always": sharp, "checked": sharp if helps else plain}
            for way, row in ways.items():
                rows[way].append(row)
    scores = (metrics.summarise(each, {c: str(c) for c in classes}) for each in rows.values())
    cells = " | ".join(f"{each['miou']:.1f} / {each['mba']:.1f}" for each in scores)
    return (
        f"| {root.name} | {shots} | {len(rows['plain'])} | {cells} | {chosen} of {len(classes)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", type=Path, nargs="+")
    parser.add_argument("--shots", type=int, nargs="+", default=[1], help="default: 1")
    parser.add_argument("--model", type=Path, help="default: bundled")
    options = parser.parse_args()

    segmenter = Segmenter.load(options.model)
    print("| Set | Supports | Queries | Plain | Always | Checked | Classes sharpened |")
    for root in options.roots:
        for shots in options.shots:
            print(measure(segmenter, root, shots), flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()
