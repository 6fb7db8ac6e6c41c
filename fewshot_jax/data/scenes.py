"""Synthetic scenes, for demos and tests: a class is a colour and a texture.

Every scene holds three classes, in shapes that say nothing about them, so only the support can
tell which object is wanted. Training scenes never show a test class.
"""

import colorsys
import functools

import cv2
import numpy as np
from jaxtyping import Float

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import coco, splits
from fewshot_jax.data.records import Mask, Record, Source, encode_png
from fewshot_jax.data.splits import Split, SplitName

SIZE, OBJECTS, CLASSES = 96, 3, 24
TEXTURES = ("plain", "striped", "barred", "checked", "slanted")
_NAMES = [f"{TEXTURES[c % len(TEXTURES)]} hue {360 * c // CLASSES}" for c in range(CLASSES)]
_SCENES = {"train": 600, "val": 120, "test": 120}


def open_split(settings: Settings, split: SplitName) -> Split:
    names = coco.class_names(settings.fold, split, _NAMES)  # The folds go as COCO's do.
    ids = [f"{'train' if split == 'train' else 'test'}{i:03}" for i in range(_SCENES[split])]
    source = Source("scenes", ids, functools.partial(draw, list(names)), f"1 {list(names)}")
    records = splits.prepare(settings, source)
    lists = splits.lists_from_masks(records, names)
    return Split(lists, records, "synthetic", all_classes=dict(enumerate(_NAMES)))


def draw(classes: list[int], id_: str) -> Record:
    rng = np.random.RandomState(list(id_.encode()))
    picture: Float[np.ndarray, "h w 3"] = cv2.resize(
        rng.uniform(70, 150, (4, 4, 1)) + rng.normal(0, 6, (4, 4, 3)), (SIZE, SIZE)
    )
    masks: dict[int, Mask] = {}
    turn = rng.uniform(0, 2 * np.pi)
    for i, class_id in enumerate(rng.choice(classes, OBJECTS, replace=False).tolist()):
        angle = turn + 2 * np.pi * i / OBJECTS
        centre = SIZE * (0.5 + rng.uniform(0.2, 0.32) * np.array([np.sin(angle), np.cos(angle)]))
        blob = _blob(centre, rng)
        picture[blob] = _surface(class_id, rng)[blob]
        masks = {c: mask & ~blob for c, mask in masks.items()} | {class_id: blob}
    picture += rng.normal(0, 4, picture.shape)
    encoded = encode_png(picture.clip(0, 255).astype(np.uint8))
    return Record(encoded, masks, void=np.zeros((SIZE, SIZE), bool))


def _blob(centre: Float[np.ndarray, " 2"], rng: np.random.RandomState) -> Mask:
    y, x = np.indices((SIZE, SIZE)) - centre[:, None, None]
    lobes = np.cos(rng.randint(2, 6) * np.arctan2(y, x) + rng.uniform(0, 2 * np.pi))
    return np.hypot(y, x) < SIZE * rng.uniform(0.17, 0.25) * (1 + rng.uniform(0, 0.2) * lobes)


def _surface(class_id: int, rng: np.random.RandomState) -> Float[np.ndarray, "h w 3"]:
    y, x = np.indices((SIZE, SIZE)) + rng.randint(8, size=(2, 1, 1))
    pattern = (0 * x, y // 4, x // 4, y // 4 + x // 4, (y + x) // 4)[class_id % len(TEXTURES)] % 2
    hue = class_id / CLASSES + rng.normal(0, 0.005)
    colour = colorsys.hsv_to_rgb(hue % 1, rng.uniform(0.75, 0.95), rng.uniform(210, 255))
    return np.array(colour) * (1 - 0.3 * pattern[..., None])
