"""Segments new pictures from a few labelled ones."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from PIL import Image

from fewshot_jax.errors import require
from fewshot_jax.inference import checking, pairs, prompting, saving, sharpening, tracking
from fewshot_jax.inference import queries as querying
from fewshot_jax.inference import supports as reading
from fewshot_jax.inference.conditioning import Conditioning
from fewshot_jax.inference.prediction import Prediction, check_threshold
from fewshot_jax.inference.tiles import Tiles, check_tiles
from fewshot_jax.inference.views import Picture
from fewshot_jax.models import locating
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.reading.masks import Mask
from fewshot_jax.reading.prompts import Prompt
from fewshot_jax.runtime.files import location

Source = str | os.PathLike[str] | Image.Image | ArrayLike


class SegmentationTask:
    """A model and its encoded supports, for any number of queries. It never changes."""

    def __init__(self, conditioning: Conditioning) -> None:
        self._conditioning = conditioning
        self._model, self._supports = conditioning.model, conditioning.supports

    def predict(
        self, query: Source, *, threshold: float = 0.5, tiles: Tiles = "auto"
    ) -> Prediction:
        """Segments one picture.

        Args:
            query: A path, a PIL image, or an RGB array, of any size.
            threshold: The probability from which a pixel is labelled with a class.
            tiles: `auto` works at the supports' scale, and `off` sees the picture whole. A number
                says how many times a tile's side goes into the picture's longer side.
        """
        check_threshold(threshold)
        check_tiles(tiles)
        picture = querying.read(query, self._supports.reading.bands)
        return next(self._predictions([[picture]], threshold, tiles))

    def predict_many(
        self, queries: Iterable[Source], *, threshold: float = 0.5, tiles: Tiles = "auto"
    ) -> Iterator[Prediction]:
        """Yields what `predict` gives for each query, reading ahead and holding only a few."""
        check_threshold(threshold)
        check_tiles(tiles)
        require(
            isinstance(queries, Iterable)
            and not isinstance(queries, str | os.PathLike)
            and getattr(queries, "ndim", 1) not in (2, 3),
            "predict_many takes a list of pictures. For one picture, call predict.",
        )
        batches = querying.read_ahead(queries, querying.batch_size(), self._supports.reading.bands)
        return self._predictions(batches, threshold, tiles)

    def track(
        self, frames: Source | Iterable[Source], *, threshold: float = 0.5, tiles: Tiles = "auto"
    ) -> Iterator[Prediction]:
        """Yields a prediction for each frame, with recent confident ones as further supports.

        Args:
            frames: The path of a video, of a file of many pages or of a folder of frames, or else
                pictures in order. If a video ends early, the error follows its last good frame.
            threshold: As for `predict`.
            tiles: As for `predict`.
        """
        check_threshold(threshold)
        check_tiles(tiles)
        pictures = tracking.read(frames, self._supports.reading.bands)
        return map(self._tracker(threshold, tiles).predict, pictures)

    def add(
        self,
        image: Source,
        mask: Source | prompting.Given,
        *,
        names: Mapping[Any, str] | None = None,
        mask_kind: str | None = None,
        drawn_on: str | None = None,
        rectangles: str | None = None,
    ) -> Self:
        """Returns a task with one more support, and encodes only that one.

        The keywords are those of `Segmenter.condition`. One that is not given stays as the task
        has it, and one that is given holds for later supports too.
        """
        size, old = self._model.size, self._supports
        joined = reading.read(
            [(image, mask)], size, names, mask_kind, drawn_on, rectangles=rectangles, onto=old
        )
        task = type(self)(Conditioning(self._model, joined, self._conditioning))
        return task.sharpened() if self.sharpening else task

    def sharpened(self) -> Self:
        """Returns a task in which SAM 2.1 redraws the outlines, where that helps on the supports.

        It downloads SAM once, and adds seconds on a CPU to each picture that shows such a class.
        """
        return type(self)(sharpening.checked(self._conditioning))

    @property
    def sharpening(self) -> dict[int, float]:
        """By class id, the IoU that `sharpened` gained on the supports. From 0.005 it is used."""
        return dict(self._conditioning.sharpening)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the supports for `Segmenter.load_task`, in place of any task that is there."""
        saving.save(location(folder), self._supports)

    @functools.cached_property
    def leave_one_out(self) -> checking.LeaveOneOut | None:
        """How well the supports predict each other, or None if no class is in two of them."""
        return checking.leave_one_out(self._conditioning)

    def _tracker(self, threshold: float, tiles: Tiles) -> tracking.Tracker:
        return tracking.Tracker(self._conditioning, threshold, tiles)

    def _predictions(
        self, batches: Iterable[Sequence[Picture]], threshold: float, tiles: Tiles
    ) -> Iterator[Prediction]:
        for pictures in batches:
            found = querying.find(self._conditioning, pictures, tiles)
            for picture, each in zip(pictures, found, strict=True):
                yield Prediction(picture, each, self._conditioning.examples, threshold)


class Segmenter:
    """Segments new pictures from a few labelled ones. Make one with `Segmenter.load`.

    task = Segmenter.load().condition([("cat.jpg", "cat_mask.png")])
    labels = task.predict("another_cat.jpg").labels
    """

    def __init__(self, model: Predictor) -> None:
        self._model = model

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Loads a model folder, a finished run's workdir, or without a path the bundled model."""
        return cls(Predictor.load(locating.find(None if path is None else location(path))))

    def condition(
        self,
        supports: Iterable[tuple[Source, Source | prompting.Given]],
        *,
        names: Mapping[Any, str] | None = None,
        mask_kind: str = "auto",
        drawn_on: str = "auto",
        bands: Sequence[int] | str | None = None,
        rectangles: str = "filled",
    ) -> SegmentationTask:
        """Encodes the supports, once.

        Args:
            supports: (picture, mask) pairs, each a path, a PIL image or an array. A mask may be
                a labelling tool's file, such as labelme's or COCO's, hold several classes, or be
                empty. In its place may stand a `Prompt`, a list of one for each object, or a dict
                of those by class.
            names: Class names, by id or by (red, green, blue).
            mask_kind: What all the masks are: `binary`, `ids`, `colours` or `trimap`. `auto` tells
                from each.
            drawn_on: `upright` or `stored`, for masks whose picture has an EXIF orientation, where
                nothing else tells whether their tool applied it.
            bands: Those to show as red, green and blue, counted from 1, in supports and queries.
            rectangles: `prompts` finds the object in each rectangle of a tool's file.
        """
        read = reading.read(
            supports, self._model.size, names, mask_kind, drawn_on, bands, rectangles=rectangles
        )
        return SegmentationTask(Conditioning(self._model, read))

    def outline(
        self, image: Source, prompt: Prompt, *, bands: Sequence[int] | str | None = None
    ) -> Mask:
        """Returns the (H, W) mask of the one object that the prompt points at.

        A picture's first prompt takes seconds on a CPU, and further ones a fraction of a second.
        The very first downloads SAM 2.1, which does this whatever model the segmenter has.
        """
        return prompting.outline(pairs.as_source(image), prompt, bands)

    def load_task(self, folder: str | os.PathLike[str]) -> SegmentationTask:
        """Conditions this model on the supports that `task.save` or `--save-task` wrote."""
        return SegmentationTask(Conditioning(self._model, saving.load(location(folder))))
