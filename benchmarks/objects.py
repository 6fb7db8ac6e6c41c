"""Scores how well `prediction.instances()` counts, beside the same masks' connected components.

python benchmarks/objects.py --coco data/coco    # with train2017, val2017 and annotations
python benchmarks/objects.py                     # generated discs, cells and grains that touch

The error is the mean absolute difference from the true count. F1 matches objects at an IoU over a
half. In COCO, each class has one random training picture as its support, and the queries are all
the pictures of `--split` that show it, but for those where it has a crowd.
"""

import argparse
import contextlib
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Int, UInt8
from pycocotools.coco import COCO

from fewshot_jax import Segmenter
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.runtime.terminal import plain_errors

Numbers = Int[np.ndarray, "h w"]  # Each pixel's object, from 1.

SIDE, QUERIES = 448, 3
# The radius in pixels, the longer axis over the shorter, how many, and whether with a nucleus.
KINDS = {
    "discs": (32, 1.0, 14, False),
    "small discs": (14, 1.0, 50, False),
    "cells": (26, 1.3, 24, True),
    "grains": (15, 2.2, 20, False),
}


class Scene(NamedTuple):
    picture: UInt8[np.ndarray, "h w 3"]
    numbers: Numbers


Episode = tuple[Scene, Iterable[Scene]]  # A support, and its queries.


def coco(root: Path, split: str) -> Iterator[Episode]:
    with contextlib.redirect_stdout(io.StringIO()):
        sets = {s: COCO(root / f"annotations/instances_{s}2017.json") for s in ("train", split)}

    def showing(part: str, class_id: int) -> list[int]:
        marks = sets[part].loadAnns(sets[part].getAnnIds(catIds=class_id))
        return sorted(
            {m["image_id"] for m in marks} - {m["image_id"] for m in marks if m["iscrowd"]}
        )

    def scene(part: str, id_: int, class_id: int) -> Scene:
        data = sets[part]
        picture = read_picture(root / f"{part}2017" / data.imgs[id_]["file_name"])
        numbers = np.zeros(picture.shape[:2], np.int32)
        marks = sorted(data.loadAnns(data.getAnnIds(id_, class_id)), key=lambda m: -m["area"])
        for number, mark in enumerate(marks, 1):
            numbers[data.annToMask(mark) > 0] = number
        return Scene(picture, numbers)

    for class_id in sorted(sets[split].cats):
        if examples := showing("train", class_id):
            chosen = examples[np.random.RandomState(class_id).randint(len(examples))]
            if ids := [id_ for id_ in showing(split, class_id) if id_ != chosen]:
                yield scene("train", chosen, class_id), (scene(split, i, class_id) for i in ids)


def generated(kind: str, seeds: Iterable[int]) -> Iterator[Episode]:
    for seed in seeds:
        rng = np.random.default_rng([seed, *kind.encode()])
        ground = rng.uniform(10, 70, 3) + rng.choice([0, 170])
        colours = [ground, (ground + rng.uniform(80, 170, 3)) % 256]
        support, *queries = (_drawn(rng, colours, *KINDS[kind]) for _ in range(1 + QUERIES))
        yield support, queries


def _drawn(
    rng: np.random.Generator,
    colours: Sequence[np.ndarray],
    radius: int,
    length: float,
    count: int,
    nucleus: bool,
) -> Scene:
    """Most objects are pushed against an earlier one, until a little of them overlaps."""
    ground, colour = colours
    picture, numbers = np.tile(ground, (SIDE, SIDE, 1)), np.zeros((SIDE, SIDE), np.int32)
    grid, centres = np.mgrid[:SIDE, :SIDE].astype(np.float32), list[np.ndarray]()
    for number in range(1, round(count * rng.uniform(0.6, 1.2)) + 1):
        axes = radius * rng.uniform(0.8, 1.2) * np.array([length, 1])
        angle, overlap = rng.uniform(0, np.pi), rng.uniform(0.01, 0.08)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        disc = np.mgrid[-1:1:21j, -1:1:21j].reshape(2, -1).T
        dots = disc[np.hypot(*disc.T) <= 1] * axes @ turn
        while True:
            centre, step = rng.uniform(0, SIDE, 2), rng.normal(size=2)
            if centres and rng.random() < 0.7:
                centre = centres[rng.integers(len(centres))].copy()
            while (numbers[*(centre + dots).astype(int).clip(0, SIDE - 1).T] > 0).mean() > overlap:
                centre += step / np.hypot(*step)
                if np.abs(centre - SIDE / 2).max() > SIDE:
                    break
            if np.abs(centre - SIDE / 2).max() < SIDE / 2 - radius / 2:
                break
        offsets = np.tensordot(turn / axes[:, None], grid - centre[:, None, None], 1)
        inside = (out := np.hypot(*offsets)) <= 1
        shade = 1 - 0.2 * out[inside] ** 4 - 0.35 * nucleus * (out[inside] < 0.35)
        picture[inside], numbers[inside] = shade[:, None] * colour * rng.uniform(0.9, 1.1), number
        centres.append(centre)
    noisy = cv2.GaussianBlur(picture, (0, 0), 1) + rng.normal(0, 5, picture.shape)
    return Scene(noisy.clip(0, 255).astype(np.uint8), numbers)


def tally(found: Numbers, truth: Numbers) -> tuple[int, int, int]:
    """Returns how many objects were found, how many there are, and how many match."""
    columns = int(truth.max()) + 1
    both = np.bincount((found * columns + truth).ravel(), minlength=(found.max() + 1) * columns)
    both = both.reshape(-1, columns)
    either = both.sum(0) + both.sum(1, keepdims=True) - both
    return int(found.max()), columns - 1, int((2 * both > either)[1:, 1:].sum())


def summary(tallies: Sequence[tuple[int, int, int]]) -> str:
    found, true, matched = np.transpose(tallies)
    f1 = 200 * matched.sum() / (found.sum() + true.sum())
    return f"error {np.abs(found - true).mean():.2f}, F1 {f1:.1f}"


def report(name: str, segmenter: Segmenter, episodes: Iterable[Episode]) -> None:
    ours, plain = [], []
    for support, queries in episodes:
        task = segmenter.condition([(support.picture, support.numbers > 0)])
        for picture, truth in queries:
            prediction, numbers = task.predict(picture), np.zeros_like(truth)
            for number, instance in enumerate(prediction.instances(), 1):
                numbers[instance.mask] = number
            ours.append(tally(numbers, truth))
            plain.append(tally(cv2.connectedComponents(prediction.labels)[1], truth))
    print(f"{name}: {len(ours)} queries, with {np.mean(ours, 0)[1]:.1f} objects each")
    always_one = np.abs(np.transpose(ours)[1] - 1).mean()
    print(f"  Always one: error {always_one:.2f}")
    print(f"  Components: {summary(plain)}\n  Instances:  {summary(ours)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coco", type=Path, help="a folder in the layout of COCO 2017")
    parser.add_argument("--split", choices=["train", "val"], default="val", help="tune on train")
    parser.add_argument("--model", help="default: that of Segmenter.load")
    options = parser.parse_args()

    segmenter = Segmenter.load(options.model)
    if options.coco:
        report("COCO", segmenter, coco(options.coco, options.split))
    else:
        seeds = range(3) if options.split == "train" else range(3, 6)
        for kind in KINDS:
            report(kind, segmenter, generated(kind, seeds))


if __name__ == "__main__":
    with plain_errors():
        main()
