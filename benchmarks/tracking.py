"""Scores `task.track` beside `task.predict`, on videos whose first frame is labelled.

python benchmarks/tracking.py FOLDER

FOLDER has JPEGImages/VIDEO_FRAME.jpg and SegmentationClass/VIDEO_FRAME.png, in which 255 is void. A
video's IoU is that of its object's pixels over all the later frames, in percent.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax import Segmenter
from fewshot_jax.errors import require
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.reading import sequences
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.terminal import plain_errors

VOID = 255


def iou(predictions: Iterable[Prediction], masks: Sequence[Path]) -> float:
    both = either = 0
    for prediction, path in zip(predictions, masks, strict=True):
        ids = np.asarray(Image.open(path))
        found, truth = prediction.labels[ids != VOID] > 0, ids[ids != VOID] > 0
        both, either = both + (found & truth).sum(), either + (found | truth).sum()
    return float(100 * both / either)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="FOLDER")
    parser.add_argument("--model", help="default: that of Segmenter.load")
    options = parser.parse_args()
    pictures = sequences.in_order(sequences.in_folder(options.root / "JPEGImages"))
    require(pictures, f"{options.root / 'JPEGImages'} holds no frames.")

    segmenter, scores = Segmenter.load(options.model), []
    for name, frames in grouped((path.stem.rpartition("_")[0], path) for path in pictures).items():
        masks = [options.root / "SegmentationClass" / f"{frame.stem}.png" for frame in frames]
        task = segmenter.condition([(frames[0], masks[0])])
        _, *tracked = task.track(frames)
        scores.append([iou(task.predict_many(frames[1:]), masks[1:]), iou(tracked, masks[1:])])
        print("{}: {:.1f} alone, {:.1f} tracked".format(name, *scores[-1]), flush=True)
    print("Mean: {:.1f} alone, {:.1f} tracked".format(*np.mean(scores, 0)))


if __name__ == "__main__":
    with plain_errors():
        main()
