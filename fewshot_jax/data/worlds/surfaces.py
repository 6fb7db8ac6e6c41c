"""What a class looks like, and what a camera does to the whole scene."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy.random import Generator

from fewshot_jax.data.worlds.shapes import SIZE, log_uniform, noise
from fewshot_jax.reading.pictures import read_picture

Colours = Float[np.ndarray, "size size 3"]
Surface = Callable[[Generator, Colours], Colours]  # Given what lies beneath it.


def surface(
    habits: Generator, photos: Sequence[Path], tone: Float[np.ndarray, " 3"], variety: float
) -> Surface:
    """Returns a texture whose colour is near `tone`, and differs by `variety` between pictures."""
    colour = tone + habits.normal(0, 35) + habits.normal(0, log_uniform(habits, 6, 50), 3)
    texture = _patch(habits, photos) if habits.random() < 0.55 else _grain(habits)

    def paint(rng: Generator, beneath: Colours) -> Colours:
        shift = variety * (rng.normal(0, 16) + rng.normal(0, 8, 3))
        mottle = variety * 8 * noise(rng, log_uniform(rng, 15, 200))[..., None]
        strength = log_uniform(rng, 1 / (1 + variety), 1 + variety)
        return strength * texture(rng) + mottle + (colour + shift).astype(np.float32)

    return paint


def stain(habits: Generator, over: Surface) -> Surface:
    """Returns a surface that mostly darkens or lightens what lies beneath, as a flaw does."""
    change = habits.choice([-1, -1, -1, 0.8]) * habits.uniform(0.15, 0.6)
    opacity, patchy = habits.uniform(0, 0.35), habits.uniform(0, 0.5)

    def paint(rng: Generator, beneath: Colours) -> Colours:
        gain = 1 + float(change * rng.uniform(0.6, 1.3)) * (1 + patchy * noise(rng, 12))
        return gain[..., None] * (beneath + opacity * (over(rng, beneath) - beneath))

    return paint


def photograph(
    scene: Colours, rng: Generator, variety: float, blur: float, grey: bool
) -> UInt8[np.ndarray, "size size 3"]:
    light = np.exp(variety * (rng.normal(0, 0.18) + 0.1 * noise(rng, 400)))[..., None]
    scene = scene * light * np.exp(variety * rng.normal(0, 0.07, 3)).astype(np.float32)
    scene = cv2.GaussianBlur(scene, (0, 0), blur * rng.uniform(0.7, 1.4))
    scene += rng.uniform(0, 5) * noise(rng, 1)[..., None]
    return (
        (scene.mean(-1, keepdims=True).repeat(3, -1) if grey else scene).clip(0, 255).astype("u1")
    )


def _grain(habits: Generator) -> Callable[[Generator], Colours]:
    scale, stretch = log_uniform(habits, 1.2, 25), habits.choice([1, 1, 1, 4, 30])
    tint = (log_uniform(habits, 2, 25) * habits.normal(1, 0.3, 3)).astype(np.float32)
    bend, turned = [np.positive, np.sign, np.abs, np.square][habits.integers(4)], habits.integers(2)

    def draw(rng: Generator) -> Colours:
        field = bend(noise(rng, scale * rng.uniform(0.7, 1.4), stretch)) + noise(rng, 2 * scale) / 2
        return np.rot90(field - field.mean(), int(turned))[..., None] * tint

    return draw


def _patch(habits: Generator, photos: Sequence[Path]) -> Callable[[Generator], Colours]:
    """Takes a piece of a photo, a little further along each time, and mirrors it to fill."""
    photo = read_picture(photos[int(habits.integers(len(photos)))])
    side = int(min(photo.shape[:2]) * habits.uniform(0.2, 0.7))
    room, home = np.subtract(photo.shape[:2], side), habits.random(2)
    zoom, strength = log_uniform(habits, 0.5, 3), habits.uniform(0.25, 1)

    def draw(rng: Generator) -> Colours:
        top, left = (home * room + rng.normal(0, side / 4, 2)).clip(0, room).astype(int)
        piece = photo[top : top + side, left : left + side].astype(np.float32)
        centre = side * rng.random(), side * rng.random()
        move = cv2.getRotationMatrix2D(centre, rng.normal(0, 25), zoom * rng.uniform(0.7, 1.4))
        filled = cv2.warpAffine(piece, move, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT)
        return strength * (filled - piece.mean((0, 1)))

    return draw
