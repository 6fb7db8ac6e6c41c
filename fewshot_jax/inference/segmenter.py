"""Segments new pictures from a few labelled ones."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from PIL import Image

from fewshot_jax.inference import supports as reading
from fewshot_jax.inference.pairs import as_source
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.models import locating, margins
from fewshot_jax.models.predictor import Predictor, finite
from fewshot_jax.protocols import Tree
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.reading.squashing import squash_picture
from fewshot_jax.runtime.files import location

Source = str | os.PathLike[str] | Image.Image | ArrayLike


class _Conditioned(NamedTuple):
    """All that is kept of the supports for one class."""

    supports: Tree
    voters: Int[np.ndarray, " voters"]  # The shots that show the class.


class SegmentationTask:
    """A model and its encoded supports, for any number of queries."""

    def __init__(self, model: Predictor, supports: reading.Supports) -> None:
        self._model, self._legend = model, supports.legend
        self._classes = [*_condition(model, supports)]

    def predict(self, query: Source) -> Prediction:
        """Segments one picture: a path, a PIL image, or an RGB array of any size."""
        picture, model = read_picture(as_source(query)), self._model
        features = model.encode(squash_picture(picture, model.size)[None, None])
        scores = jax.device_get([model.predict(c.supports, features) for c in self._classes])
        cast = (margins.of(logits[0, 0]) for (logits,) in scores)
        counted = [
            votes if len(votes) == 1 else votes[c.voters]  # A method that pools casts one.
            for votes, c in zip(cast, self._classes, strict=True)
        ]
        return Prediction(picture, finite(counted), self._legend)


def _condition(model: Predictor, supports: reading.Supports) -> Iterator[_Conditioned]:
    """No shape depends on a picture's size or on the class, so each step compiles once."""
    used = supports.shown | model.takes_negatives
    for shot in np.flatnonzero(~used.any(0)):
        logging.getLogger(__name__).warning(
            "%s is empty, and this model takes no negative examples: left out.",
            supports.mask_names[shot],
        )
    most = int(used.sum(1).max())
    model.check_memory(most)
    features = {
        i: model.encode(supports.pictures[None, None, i]) for i in np.flatnonzero(used.any(0))
    }
    for masks, positive, shots in zip(
        supports.masks, supports.shown, map(np.flatnonzero, used), strict=True
    ):
        padded, valid = np.resize(shots, most), np.arange(most)[None] < len(shots)
        own = masks[padded] & valid[..., None, None]
        kept = model.condition([features[i] for i in padded], own, valid)
        yield _Conditioned(kept, np.flatnonzero(positive[shots]))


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
