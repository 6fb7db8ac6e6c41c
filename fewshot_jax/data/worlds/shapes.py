"""Where a class lies: regions, blobs or lines. Each kind draws its habits once, then its masks."""

from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator

SIZE = 448
Plane = Float[np.ndarray, "size size"]
Shape = Callable[[Generator], Bool[np.ndarray, "size size"]]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def noise(rng: Generator, scale: float, stretch: float = 1) -> Plane:
    """Returns a smooth field of unit variance, whose bumps are about `scale` pixels wide."""
    cells = (min(int(SIZE / side) + 2, SIZE) for side in (scale * stretch, scale))
    coarse = rng.standard_normal((*cells,), np.float32)
    field = cv2.resize(coarse, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    return (field - field.mean()) / field.std()


def regions(habits: Generator) -> Shape:
    scale, rough = log_uniform(habits, 50, 500), habits.uniform(0, 0.3)
    share, stretch = habits.uniform(0.1, 0.55), habits.choice([1, 1, 4])

    def draw(rng: Generator) -> Bool[np.ndarray, "size size"]:
        field = noise(rng, scale, stretch) + rough * noise(rng, scale / 6)
        return field > np.quantile(field[::8, ::8], 1 - min(share * log_uniform(rng, 0.3, 2), 0.9))

    return draw


def blobs(habits: Generator) -> Shape:
    radius, aspect = log_uniform(habits, 6, 130), log_uniform(habits, 1, 2.5)
    many = habits.random() < 0.4
    count = 1 + int(
        habits.uniform(0.1, 1) * min(9000 / radius**2, 90) if many else habits.random() * 1.5
    )
    boxes, rough, spread = (
        habits.random() < 0.25,
        habits.uniform(0.02, 0.3),
        habits.uniform(1.1, 2.4),
    )
    homes, wander = habits.uniform(0.25, 0.75, (count, 2)), 1 if many else habits.uniform(0.05, 1)

    def draw(rng: Generator) -> Bool[np.ndarray, "size size"]:
        canvas, zoom = np.zeros((SIZE, SIZE), np.uint8), log_uniform(rng, 1 / spread, spread)
        angles = (np.arange(4) + 0.5) * np.pi / 2 if boxes else np.linspace(0, 2 * np.pi, 48)
        for home in homes:
            lobes = sum(
                rng.normal() / k * np.cos(k * angles + 7 * rng.random()) for k in range(2, 9)
            )
            reach = min(radius * zoom * rng.uniform(0.75, 1.25), 170) * np.exp(rough * lobes)
            outline = reach * (np.cos(angles) / aspect**0.5 + 1j * np.sin(angles) * aspect**0.5)
            x, y = SIZE * (home + wander * (rng.uniform(0.05, 0.95, 2) - home))
            points = outline * np.exp(2j * wander * rng.normal()) + x + 1j * y
            cv2.fillPoly(canvas, [_pixels(points)], (1,))
        return canvas > 0

    return draw


def lines(habits: Generator) -> Shape:
    width, jitter = log_uniform(habits, 2, 12), habits.choice([0, 0.3, 0.7])
    count, bend = int(log_uniform(habits, 1, 9)), habits.choice([0, 0.05, 0.12])
    length, turn = habits.integers(20, 130), habits.choice([0.1, 3])
    heading = habits.integers(2) * np.pi / 2

    def draw(rng: Generator) -> Bool[np.ndarray, "size size"]:
        canvas = np.zeros((SIZE, SIZE), np.uint8)
        for _ in range(count + rng.integers(2)):
            drift, kinks = rng.normal(size=(2, length))
            angles = heading + turn * rng.normal() + bend * drift.cumsum() + jitter * kinks
            path = (5 * np.exp(1j * angles)).cumsum()
            path += SIZE * complex(*rng.uniform(0.1, 0.9, 2)) - path[length // 2]
            thickness = max(round(width * rng.uniform(0.7, 1.3)), 2)
            cv2.polylines(canvas, [_pixels(path)], False, (1,), thickness)
        return canvas > 0

    return draw


def core(mask: Bool[np.ndarray, "size size"], rng: Generator) -> Bool[np.ndarray, "size size"]:
    """Returns an inner part of `mask`, as a nucleus is of its cell."""
    depth = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)
    wobble = 1 + 0.4 * noise(rng, 2 * float(depth.max()) / 3 + 2)
    return mask & (depth * wobble > rng.uniform(0.2, 0.5) * depth.max())


def _pixels(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1).round().astype(np.int32)
