"""VAT's two augmentation sets: a photometric one (from CATs) and a geometric one (from PFENet).

Only `photometric`, `jitter` and `geometric` draw random numbers; every other step is given its
parameters. Ranges, borders and rounding are those of albumentations 1.1, which the released
models were trained with. Nothing here writes to its input.
"""

from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

Picture: TypeAlias = UInt8[np.ndarray, "h w 3"]
Masks: TypeAlias = Bool[np.ndarray, "n h w"]
Resized: TypeAlias = tuple[UInt8[np.ndarray, "rows columns 3"], Bool[np.ndarray, "n rows columns"]]

# ImageNet's mean, so that padding is close to zero once the picture is normalised.
MEAN_COLOR = tuple(round(255 * mean) for mean in (0.485, 0.456, 0.406))

_LEVELS = np.arange(256)


def photometric(picture: Picture, rng: np.random.Generator) -> Picture:
    """Applies seven changes of colour in a fixed order, each with probability 0.2."""
    steps: tuple[Callable[[Picture], Picture], ...] = (
        gray,
        posterize,
        equalize,
        lambda x: sharpen(x, amount=rng.uniform(0.2, 0.5), lightness=rng.uniform(0.5, 1.0)),
        lambda x: relight(x, gain=rng.uniform(0.8, 1.2), offset=255 * rng.uniform(-0.2, 0.2)),
        solarize,
        lambda x: jitter(x, rng),
    )
    for step in steps:
        if rng.random() < 0.2:
            picture = step(picture)
    return picture


def jitter(picture: Picture, rng: np.random.Generator) -> Picture:
    """Changes brightness, contrast, saturation and hue by up to 0.2 each, in a random order."""
    steps: tuple[Callable[[Picture], Picture], ...] = (
        lambda x: relight(x, gain=rng.uniform(0.8, 1.2)),
        lambda x: contrast(x, factor=rng.uniform(0.8, 1.2)),
        lambda x: saturate(x, factor=rng.uniform(0.8, 1.2)),
        lambda x: shift_hue(x, turns=rng.uniform(-0.2, 0.2)),
    )
    for index in rng.permutation(len(steps)):
        picture = steps[index](picture)
    return picture


def geometric(
    picture: Picture, masks: Masks, rng: np.random.Generator, size: int, scale: tuple[float, float]
) -> tuple[UInt8[np.ndarray, "size size 3"], Bool[np.ndarray, "n size size"]]:
    """Scales, rotates, maybe blurs, maybe flips, and cuts out a square, masks and picture alike.

    The factor is drawn from `scale` itself, as in PFENet; VAT's released code adds 1 by mistake.
    """
    picture, masks = rescale(picture, masks, factor=rng.uniform(*scale))
    picture, masks = rotate(picture, masks, degrees=rng.uniform(-10, 10))
    if rng.random() < 0.5:
        picture = blur(picture)
    if rng.random() < 0.5:
        picture, masks = flip(picture, masks)
    picture, masks = pad(picture, masks, size)
    top, left = (int(rng.integers(side - size, endpoint=True)) for side in picture.shape[:2])
    rows, columns = slice(top, top + size), slice(left, left + size)
    return picture[rows, columns], masks[:, rows, columns]


def gray(picture: Picture) -> Picture:
    """Puts the luma in all three channels."""
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def posterize(picture: Picture) -> Picture:
    """Keeps the four highest bits."""
    return picture & 0b1111_0000


def equalize(picture: Picture) -> Picture:
    """Flattens the histogram of each channel separately."""
    return cv2.merge([cv2.equalizeHist(channel) for channel in cv2.split(picture)])


def sharpen(picture: Picture, amount: float, lightness: float) -> Picture:
    """Blends in `amount` of a sharpened copy, whose flat areas are scaled by `lightness`."""
    kernel = np.full((3, 3), -amount, np.float32)
    kernel[1, 1] = (1 - amount) + amount * (8 + lightness)
    return cv2.filter2D(picture, -1, kernel)


def relight(picture: Picture, gain: float, offset: float = 0.0) -> Picture:
    """Maps each level to `gain * level + offset`, clipped and rounded down."""
    return cv2.LUT(picture, np.clip(gain * _LEVELS + offset, 0, 255).astype(np.uint8))


def solarize(picture: Picture) -> Picture:
    """Inverts the levels from 128 up."""
    return np.minimum(picture, 255 - picture)


def contrast(picture: Picture, factor: float) -> Picture:
    """Scales each level's distance from the picture's mean luma."""
    mean = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).mean()
    return relight(picture, gain=factor, offset=(1 - factor) * mean)


def saturate(picture: Picture, factor: float) -> Picture:
    """Scales each pixel's distance from its own grey."""
    return cv2.addWeighted(picture, factor, gray(picture), 1 - factor, 0)


def shift_hue(picture: Picture, turns: float) -> Picture:
    """Moves colours round the wheel: a third of a turn takes red to green."""
    hue, saturation, value = cv2.split(cv2.cvtColor(picture, cv2.COLOR_RGB2HSV))
    shifted = (_LEVELS + 180 * turns) % 180  # To fit a byte, OpenCV counts 180 hues to a turn.
    hue = cv2.LUT(hue, shifted.astype(np.uint8))
    return cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB)


def blur(picture: Picture) -> Picture:
    """Smooths with the 5×5 binomial kernel, which is what OpenCV uses when sigma is 0."""
    return cv2.GaussianBlur(picture, (5, 5), sigmaX=0)


def rescale(picture: Picture, masks: Masks, factor: float) -> Resized:
    """Multiplies both sides by `factor`, rounding down but keeping at least one pixel."""
    height, width = (max(int(side * factor), 1) for side in picture.shape[:2])
    return _resample(
        picture, masks, lambda x, method: cv2.resize(x, (width, height), interpolation=method)
    )


def rotate(picture: Picture, masks: Masks, degrees: float) -> tuple[Picture, Masks]:
    """Turns anticlockwise about pixel (h / 2, w / 2), and fills the corners by reflection."""
    height, width = picture.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, scale=1)
    return _resample(
        picture,
        masks,
        lambda x, method: cv2.warpAffine(
            x, matrix, (width, height), flags=method, borderMode=cv2.BORDER_REFLECT_101
        ),
    )


def flip(picture: Picture, masks: Masks) -> tuple[Picture, Masks]:
    """Swaps left and right."""
    return cv2.flip(picture, 1), masks[:, :, ::-1]  # OpenCV is slow to copy a reversed view.


def pad(picture: Picture, masks: Masks, size: int) -> Resized:
    """Brings each side up to at least `size`, with the picture in the middle."""
    missing = (max(size - side, 0) for side in picture.shape[:2])
    rows, columns = ((n // 2, n - n // 2) for n in missing)
    return (
        cv2.copyMakeBorder(picture, *rows, *columns, cv2.BORDER_CONSTANT, value=MEAN_COLOR),
        np.pad(masks, ((0, 0), rows, columns)),
    )


def _resample(
    picture: Picture,
    masks: Masks,
    warp: Callable[[UInt8[np.ndarray, "..."], int], UInt8[np.ndarray, "..."]],
) -> Resized:
    """Calls `warp(array, interpolation)`: bilinear for the picture, nearest for each mask."""
    picture = warp(picture, cv2.INTER_LINEAR)
    warped = [warp(mask.astype(np.uint8), cv2.INTER_NEAREST) for mask in masks]
    # Unlike `np.stack`, this also holds when there are no masks.
    return picture, np.array(warped, bool).reshape(len(masks), *picture.shape[:2])
