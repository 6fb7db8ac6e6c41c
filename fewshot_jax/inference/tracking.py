"""Follows a task's classes through frames, with recent confident frames as further supports."""

import collections
import copy
import dataclasses
import functools
import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt

from fewshot_jax.errors import require
from fewshot_jax.inference import conditioning, queries, views, voting
from fewshot_jax.inference.conditioning import Choice, Conditioned, Conditioning, Encoded
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.inference.supports import Shot
from fewshot_jax.inference.tiles import Tiles
from fewshot_jax.inference.views import Picture
from fewshot_jax.inference.voting import Found
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.reading import sequences
from fewshot_jax.reading.masks import Key, Mask
from fewshot_jax.reading.pictures import Bands
from fewshot_jax.reading.squashing import squash_picture
from fewshot_jax.runtime.files import user_path

_RECENT = 2  # Frames for each class.
_DOUBTFUL = 0.5  # The uncertainty from which a frame is no example of a class.
_THICK = 0.03  # Of the side of what the model sees: about one cell of a 32 × 32 grid of features.


def read(frames: Any, bands: Bands) -> Iterator[Picture]:
    if isinstance(frames, str | os.PathLike):
        path = user_path(frames)
        files = sequences.in_order(sequences.in_folder(path)) if path.is_dir() else [path]
        require(files, f"{path} holds no pictures. Give the folder that directly holds the frames.")
        return _from_files(files, bands)
    shape = getattr(frames, "shape", (0,))
    require(
        isinstance(frames, Iterable) and not (len(shape) == 2 or shape[2:] in ((1,), (3,), (4,))),
        "track takes the path of a video, a stack or a folder, or a list of pictures. For one "
        "picture, call predict.",
    )
    return (queries.read(frame, bands) for frame in frames)


def _from_files(files: Sequence[Path], bands: Bands) -> Iterator[Picture]:
    with sequences.Reader(bands) as reader:
        for file in files:
            yield from map(reader.read, sequences.in_file(file)[0])


def anchored(labelled: Found, reminded: Found, threshold: float) -> Found:
    """Heeds the recent frames only around thick parts that they add or remove.

    Outlines that were learnt from predictions would creep a little further in every frame.
    """
    old, new = voting.log_odds(labelled.margins), voting.log_odds(reminded.margins)
    level = math.log(threshold / (1 - threshold))
    side = int(_THICK * math.sqrt(old.size * labelled.share)) | 1
    narrow, wide = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (n, n)) for n in (side, 3 * side))
    cores = cv2.erode(((old > level) != (new > level)).view(np.uint8), narrow)
    return Found(np.where(cv2.dilate(cores, wide), new, old)[None], labelled.share)


@dataclasses.dataclass
class _Memory:
    """A view of an earlier frame. It is encoded only if it is still recent when it is needed."""

    model: Predictor
    shot: Shot
    known: Encoded | None

    @functools.cached_property
    def encoded(self) -> Encoded:
        return self.known or conditioning.encode(self.model, self.shot.view.picture)


class Tracker:
    """All that it keeps follows from the frames' results, so that a run can carry on from those."""

    def __init__(self, task: Conditioning, threshold: float, tiles: Tiles) -> None:
        self._task, self._threshold, self._tiles = task, threshold, tiles
        self._ids = [id_ for id_, _ in task.supports.legend.classes[1:]]
        self._recent = {id_: collections.deque[_Memory](maxlen=_RECENT) for id_ in self._ids}
        self.trusted: list[int] = []  # The classes that the latest frame is an example of.

    def predict(self, picture: Picture) -> Prediction:
        task, whole = self._task, conditioning.encode(self._task.model, picture)
        self._start_afresh_if_labelled(picture)
        both, count = copy.copy(task), len(self._ids)
        if any(self._recent.values()):  # In one pass, so that each tile is encoded once.
            both.classes = [*task.classes, *map(self._reminded, self._ids, task.classes)]
        (found,) = queries.find(both, [picture], self._tiles, whole)
        if reminded := found[count:]:
            pairs = zip(found[:count], reminded, strict=True)
            found = [anchored(*pair, self._threshold) for pair in pairs]
        prediction = Prediction(picture, found, task.examples, self._threshold)
        doubts = (voting.uncertainty([voting.mean_probability(each.margins)]) for each in found)
        self.trusted = [i for i, doubt in zip(self._ids, doubts, strict=True) if doubt < _DOUBTFUL]
        self._keep(picture, prediction.labels, self.trusted, whole)
        return prediction

    def remember(
        self, picture: Picture, labels: UInt[np.ndarray, "h w"], trusted: Collection[int]
    ) -> None:
        """Stands for `predict` on a frame whose result is known."""
        self._start_afresh_if_labelled(picture)
        self._keep(picture, labels, trusted, None)

    def _start_afresh_if_labelled(self, picture: Picture) -> None:
        """A correction would otherwise be outvoted by the wrong frames just before it."""
        # A support is kept whole, cropped or squashed, so all its rows are among these.
        rows = picture.tobytes() + squash_picture(picture, self._task.model.size).tobytes()
        shots = self._task.supports.shots
        if any(all(row.tobytes() in rows for row in shot.view.picture) for shot in shots):
            for recent in self._recent.values():
                recent.clear()

    def _keep(
        self,
        picture: Picture,
        labels: UInt[np.ndarray, "h w"],
        trusted: Collection[int],
        whole: Encoded | None,
    ) -> None:
        masks: dict[Key, Mask] = {id_: mask for id_ in trusted if (mask := labels == id_).any()}
        model, due = self._task.model, set(trusted)
        for view in views.of(picture, masks, model.size):
            shot = Shot(view, -1, {id_: (id_,) for id_ in trusted}, frozenset())
            memory = _Memory(model, shot, whole if view.side == max(labels.shape) else None)
            for id_ in due.intersection(view.subjects):  # The first window of each class is enough.
                self._recent[id_].append(memory)
            due.difference_update(view.subjects)

    def _reminded(self, id_: int, labelled: Conditioned) -> Conditioned:
        if not (recent := self._recent[id_]):
            return labelled
        first, own = len(self._task.supports.shots), labelled.choice.shots
        shots = *own, *((first + i, (id_,)) for i in range(len(recent)))
        further = [(memory.shot, memory.encoded) for memory in recent]
        return self._task.condition(Choice(shots, len(own) + _RECENT), further)
