"""Turns prompts into masks, and remembers the pictures that it last encoded."""

import collections
import functools
import operator
import threading
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from fewshot_jax.protocols import Tree
from fewshot_jax.reading import pictures, prompts
from fewshot_jax.reading.prompts import Prompt
from fewshot_jax.reading.squashing import squash_picture
from fewshot_jax.runtime import files
from fewshot_jax.sam import choosing
from fewshot_jax.sam.decoder import Candidates, Features
from fewshot_jax.sam.model import SAM, Kind

KEPT = 8  # Pictures, whose features take 16 MB each.
_SLOTS = prompts.MOST_POINTS + 3  # With a box's corners, and the end.


class Encoded(NamedTuple):
    features: Features
    shape: tuple[int, int]
    keys: set[Hashable]  # What it has been asked for by: its pixels, and any files of them.


class Outliner:
    """Threads may share one. A click on an encoded picture does not wait for another's encoding."""

    def __init__(
        self, model: SAM, variables: Tree, run: Callable[..., Tree] = operator.call
    ) -> None:
        """`run` is given a jitted step and its arguments. A kept step is known by its name."""

        def encode_picture(variables: Tree, picture: UInt8[Array, "side side 3"]) -> Tree:
            return model.apply(variables, picture, method="encode")

        def decode_prompt(variables: Tree, *inputs: Tree) -> Tree:
            return model.apply(variables, *inputs, method="decode")

        self._size, self._variables = model.size, jax.device_put(variables)
        self._encode = functools.partial(run, jax.jit(encode_picture))
        self._decode = functools.partial(run, jax.jit(decode_prompt))
        self._kept = collections.deque[Encoded](maxlen=KEPT)
        self._keeping, self._encoding = threading.Lock(), threading.Lock()

    def encode(self, source: pictures.Source, bands: pictures.Bands = None) -> Encoded:
        """Takes seconds, unless the picture is among the last few. Then no file is decoded."""
        keys = {_key(source, bands)} - {None}
        if known := self._recall(keys):
            return known
        picture = pictures.read_picture(source, bands)
        keys.add(_key(picture))
        with self._encoding:
            if known := self._recall(keys):
                return known
            features = self._encode(
                self._variables, squash_picture(picture, self._size, like="torchvision")
            )
            new = Encoded(jax.block_until_ready(features), picture.shape[:2], keys)
            with self._keeping:
                self._kept.append(new)
        return new

    def outline(self, picture: Encoded, prompt: Prompt) -> Bool[np.ndarray, "h w"]:
        found = self.candidates(picture, prompt)
        best = choosing.best(found, *slots(prompt, picture.shape))
        return _enlarge(np.asarray(found.logits[best]), picture.shape)

    def candidates(self, picture: Encoded, prompt: Prompt) -> Candidates:
        given = slots(prompt, picture.shape)
        return jax.device_get(self._decode(self._variables, picture.features, *given))

    def _recall(self, keys: set[Hashable]) -> Encoded | None:
        with self._keeping:
            for i, encoded in enumerate(self._kept):
                if keys & encoded.keys:
                    del self._kept[i]
                    self._kept.append(encoded)
                    encoded.keys.update(keys)
                    return encoded
        return None


def slots(
    prompt: Prompt, shape: tuple[int, int]
) -> tuple[Float[np.ndarray, "slots 2"], Int[np.ndarray, " slots"]]:
    """A point stands for its pixel's centre, and a box for the edges of pixels."""
    centres = np.reshape([*prompt.points, *prompt.negatives], (-1, 2)) + 0.5
    corners = np.reshape(prompt.box or (), (-1, 2))
    kinds = [Kind.POSITIVE] * len(prompt.points) + [Kind.NEGATIVE] * len(prompt.negatives)
    kinds += [*[Kind.TOP_LEFT, Kind.BOTTOM_RIGHT][: len(corners)], Kind.END]
    places = np.zeros((_SLOTS, 2), np.float32)
    places[: len(kinds) - 1] = (np.concatenate([centres, corners]) / shape[::-1]).clip(0, 1)
    return places, np.array(kinds + [Kind.UNUSED] * (_SLOTS - len(kinds)), np.int32)


def _key(source: pictures.Source, bands: pictures.Bands = None) -> Hashable | None:
    """Tells pictures apart in far less time than reading them takes, where that can be done."""
    content: Hashable | None = None
    if isinstance(source, Path) and source.is_file():
        pictures.picture_shape(source)  # Refuses a huge one before it is hashed.
        content = files.content_digest(source)
    elif isinstance(source, np.ndarray) and source.dtype.kind in "buif":
        content = source.shape, source.dtype.str, zlib.crc32(np.ascontiguousarray(source).data)
    return content and (content, pictures.check_bands(bands))


def _enlarge(logits: Float[np.ndarray, "_h _w"], shape: tuple[int, int]) -> Bool[np.ndarray, "h w"]:
    """In bytes and in place, which for a large photo is several times as quick as in floats."""
    logits = cv2.GaussianBlur(logits, (0, 0), 0.7)  # Where the model is unsure, it leaves specks.
    levels = cv2.resize((8 * logits + 128).clip(0, 255).astype(np.uint8), shape[::-1])
    return cv2.threshold(levels, 127, 1, cv2.THRESH_BINARY, dst=levels)[1].view(bool)
