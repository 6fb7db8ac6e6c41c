"""Scores supports that are given as clicks or boxes against their masks, and times a click.

python benchmarks/prompts.py VOC2007 VOC2007/episodes.txt

The folder has VOC's layout, and each episode uses its first support. An object is a connected part
of the class's mask, unless it is a speck beside the largest. Its click is the pixel farthest from
its edge. The outlines are kept in FEWSHOT_CACHE, until the code that draws them changes.
"""

import argparse
import collections
import functools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool
from PIL import Image
from tqdm import tqdm

from fewshot_jax import Prompt, Segmenter, sam
from fewshot_jax.inference.segmenter import SegmentationTask, Source
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.runtime import files
from fewshot_jax.runtime.terminal import plain_errors

Mask = Bool[np.ndarray, "h w"]

_SPECK = 1 / 20  # Of the largest part's area.
_VOID = 255
_CODE = [*map(files.content_digest, sorted(Path(sam.__file__).parent.glob("*.py")))]


class Example(NamedTuple):
    picture: Path
    mask: Mask
    valid: Mask


def example(root: Path, name: str, class_id: int) -> Example:
    ids = np.asarray(Image.open(root / "SegmentationClass" / f"{name}.png"))
    return Example(root / "JPEGImages" / f"{name}.jpg", ids == class_id + 1, ids != _VOID)


def prompts(mask: Mask, kind: str) -> Iterator[Prompt]:
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    for number, (left, top, width, height, area) in enumerate(stats[1:].tolist(), 1):
        if area < _SPECK * stats[1:, 4].max():
            continue
        if kind == "box":
            yield Prompt(box=(left, top, left + width, top + height))
        else:
            padded = np.pad(parts == number, 1).astype(np.uint8)
            depth = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
            y, x = divmod(int(depth.argmax()), mask.shape[1])
            yield Prompt(points=[(x, y)])


def outlined(segmenter: Segmenter, support: Example, kind: str) -> Mask:
    """Returns the mask that `condition` makes of the support's prompts."""
    if kind == "mask":
        return support.mask
    given = [*prompts(support.mask, kind)]
    name = files.digest([_CODE, files.content_digest(support.picture), repr(given)])
    path = Path(files.cache_directory() / "outlines" / f"{name}.png")
    if not path.exists():
        mask = np.logical_or.reduce([segmenter.outline(support.picture, p) for p in given])
        files.write(path, cv2.imencode(".png", 255 * mask.astype(np.uint8))[1].tobytes())
    return np.asarray(Image.open(path)) > 0


def overlap(found: Mask, truth: Example) -> np.ndarray:
    return np.array([(found & truth.mask).sum(), ((found | truth.mask) & truth.valid).sum()])


def score(segmenter: Segmenter, root: Path, episodes: list[list[str]]) -> None:
    kinds = ("mask", "click", "box")
    sums = {kind: collections.defaultdict[str, np.ndarray](lambda: np.zeros(2)) for kind in kinds}
    own = collections.defaultdict[str, list[float]](list)

    @functools.lru_cache(len(kinds))
    def task(name: str, class_id: int, kind: str) -> SegmentationTask | None:
        support = example(root, name, class_id)
        mask = outlined(segmenter, support, kind)
        own[kind].append(np.divide(*overlap(mask, support)))
        return segmenter.condition([(support.picture, mask)]) if mask.any() else None

    # By support, so that each is encoded once.
    for name, class_id, support, *_ in tqdm(sorted(episodes, key=lambda e: e[2:0:-1])):
        query = example(root, name, int(class_id))
        for kind in kinds:
            known = task(support, int(class_id), kind)
            found = known.predict(query.picture).labels > 0 if known else query.mask & False
            sums[kind][class_id] += overlap(found, query)
    mious = {kind: 100 * np.mean([i / u for i, u in sums[kind].values()]) for kind in kinds}
    for kind, miou in mious.items():
        print(
            f"{kind}: mIoU {miou:.1f} over {len(episodes)} episodes, {miou / mious['mask']:.0%} of "
            f"the mask's. The supports' own IoU is {100 * np.mean(own[kind]):.1f}."
        )


def time_clicks(segmenter: Segmenter, photo: Path) -> None:
    small = read_picture(photo)
    large = cv2.resize(small, (6000, 4000))
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(large).save(file := Path(folder, "large.jpg"), quality=95)
        forms: dict[str, Source] = {"photo": photo, "24 MP file": file, "24 MP array": large}
        for name, source in forms.items():
            times = []
            for count in range(1, 12):
                prompt = Prompt(points=[(9 * i, 7 * i) for i in range(count)])
                start, used = time.perf_counter(), time.process_time()
                segmenter.outline(source, prompt)
                times.append((time.perf_counter() - start, time.process_time() - used))
            wall, cpu = map(statistics.median, zip(*times[1:], strict=True))
            print(
                f"{name}: {times[0][0]:.1f} s for the first click, and {wall:.3f} s for a further "
                f"one, which is {cpu:.3f} s of one core."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("episodes", type=Path)
    parser.add_argument("--model", type=Path, help="default: bundled")
    parser.add_argument("--limit", type=int, help="scores this many episodes, evenly spaced")
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()

    segmenter = Segmenter.load(options.model)
    listed = [line.split() for line in files.read_lines(options.episodes).values()]
    count = len(listed) if options.limit is None else min(options.limit, len(listed))
    if not options.no_timing:
        time_clicks(segmenter, example(options.root, listed[0][0], 0).picture)
    if count > 0:
        score(segmenter, options.root, [listed[i * len(listed) // count] for i in range(count)])


if __name__ == "__main__":
    with plain_errors():
        main()
