"""Segments new pictures from a few labelled ones."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike
from PIL import Image

from fewshot_jax.inference import supports as reading
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.models.predictor import Predictor, locate
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.reading.squashing import squash_picture
from fewshot_jax.runtime.files import location

Source = str | os.PathLike[str] | Image.Image | ArrayLike


class SegmentationTask:
    """A model and its encoded supports, for any number of queries."""

    def __init__(self, model: Predictor, supports: reading.Supports) -> None:
        self._model, self._legend = model, supports.legend
        self._conditioned = model.condition(supports)

    def predict(self, query: Source) -> Prediction:
        """Segments one picture: a path, a PIL image, or an RGB array of any size."""
        picture = read_picture(reading.as_source(query))
        margins = self._model.margins(self._conditioned, squash_picture(picture, self._model.size))
        return Prediction(picture, margins, self._legend)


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
        return cls(Predictor.load(locate(None if path is None else location(path))))

    def condition(
        self,
        supports: Iterable[tuple[Source, Source]],
        *,
        names: Mapping[Any, str] | None = None,
        mask_kind: str = "auto",
        drawn_on: str = "auto",
    ) -> SegmentationTask:
        """Encodes the supports, once.

        Args:
            supports: (picture, mask) pairs, each a path, a PIL image or an array. A mask may be
                a labelme file, hold several classes, or be empty.
            names: Class names, by id or by (red, green, blue).
            mask_kind: What all the masks are: `binary`, `ids` or `colours`. `auto` tells from each.
            drawn_on: `upright` or `stored`, for masks whose picture has an EXIF orientation, where
                nothing else tells whether their tool applied it.
        """
        read = reading.read(supports, self._model.size, names or {}, mask_kind, drawn_on)
        return SegmentationTask(self._model, read)
