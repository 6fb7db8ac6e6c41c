"""Counts the pixels on which a trained model gives the same label in bfloat16 as in float32.

python benchmarks/precision.py VOC2007 VOC2007/episodes.txt

A line is `query class support…`, with classes from 0. Each episode uses its first support.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from fewshot_jax import Segmenter
from fewshot_jax.models import locating, methods, model_folder
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.runtime.files import Location


def segmenter(folder: Location, dtype: str) -> Segmenter:
    config = model_folder.read_card(folder).settings.replace({"dtype": dtype})
    method = methods.build(config)
    variables = model_folder.read_variables(folder, method, config)
    return Segmenter(Predictor(method, variables, config.image_size, "highest"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder in the VOC layout")
    parser.add_argument("episodes", type=Path)
    parser.add_argument("--model", type=Path, help="default: the bundled model")
    parser.add_argument("--every", type=int, default=1, help="takes every nth episode")
    options = parser.parse_args()

    both = [segmenter(locating.find(options.model), dtype) for dtype in ("float32", "bfloat16")]
    lines = [*filter(None, map(str.split, options.episodes.read_text().splitlines()))]
    pictures, agreement, pixels = options.root / "JPEGImages", [], []
    for query, label, support, *_ in tqdm(lines[:: options.every], leave=False, mininterval=5):
        labels = np.asarray(Image.open(options.root / "SegmentationClass" / f"{support}.png"))
        example = (pictures / f"{support}.jpg", labels == int(label) + 1)
        full, half = (s.condition([example]).predict(pictures / f"{query}.jpg") for s in both)
        agreement.append((full.labels == half.labels).mean())
        pixels.append(full.labels.size)
    print(
        f"{np.average(agreement, weights=pixels):.2%} of the pixels of {len(pixels)} queries "
        f"agree, and {min(agreement):.2%} in the worst one."
    )


if __name__ == "__main__":
    main()
