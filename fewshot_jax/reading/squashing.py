"""Brings pictures and masks to a model's square input, the same way in training and in use."""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image


def squash_picture(
    picture: UInt8[np.ndarray, "h w 3"], size: int, like: str = "opencv"
) -> UInt8[np.ndarray, "s s 3"]:
    """`like` names the library whose pixels it gives. torchvision smooths what it shrinks."""
    if like == "torchvision":
        return np.asarray(Image.fromarray(picture).resize((size, size), Image.Resampling.BILINEAR))
    return cv2.resize(picture, (size, size), interpolation=cv2.INTER_LINEAR)


def squash_mask(
    mask: Bool[np.ndarray, "h w"], size: int, like: str = "opencv"
) -> Bool[np.ndarray, "s s"]:
    if like == "torchvision":  # PyTorch rounds in float32, and so takes a few other rows.
        steps = np.arange(size, dtype=np.float32)
        return mask[np.ix_(*((steps * np.float32(n / size)).astype(int) for n in mask.shape))]
    return resize_mask(mask, size, size)


def resize_mask(
    mask: Bool[np.ndarray, "h w"], height: int, width: int
) -> Bool[np.ndarray, "height width"]:
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST) > 0
