"""What the model made of one query."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, UInt, UInt8
from PIL import Image

from fewshot_jax.inference import drawing, voting
from fewshot_jax.inference.classes import Class, Legend
from fewshot_jax.models.margins import Margins


class Prediction:
    """The classes of one query, at its own size.

    Attributes:
        labels: Each pixel's class id, in the smallest type that holds them. 0 is background.
        probabilities: Each pixel's distribution over `classes`.
        classes: The id and name behind each channel, background first.
        presence: By class id, a score from 0 to 1 that the class is in the picture at all.
    """

    def __init__(
        self,
        picture: UInt8[np.ndarray, "h w 3"],
        margins: Sequence[Margins],
        legend: Legend,
    ) -> None:
        self._picture, self._margins, self._legend = picture, margins, legend
        self.classes: tuple[Class, ...] = legend.classes
        self.presence: dict[int, float] = {
            id_: voting.presence(voting.mean_probability(votes))
            for (id_, _), votes in zip(self.classes[1:], margins, strict=True)
        }
        ids = np.array([id_ for id_, _ in self.classes], np.min_scalar_type(self.classes[-1].id))
        self.labels: UInt[np.ndarray, "h w"] = np.concatenate(
            [ids[strip.argmax(-1)] for strip in self._strips()]
        )

    @functools.cached_property
    def probabilities(self) -> Float[np.ndarray, "h w channels"]:
        """Made on first use, since it takes four bytes for each pixel and class."""
        whole, top = np.empty((*self.labels.shape, len(self.classes)), np.float32), 0
        for strip in self._strips():
            whole[top : top + len(strip)] = strip
            top += len(strip)
        return whole

    # For `outputs`. The underscores keep these two out of the public surface.
    def _strips(self) -> Iterator[Float[np.ndarray, "strip w channels"]]:
        return voting.strips(self._margins, *self._picture.shape[:2])

    def _overlay(self) -> Image.Image:
        return drawing.overlay(self._picture, self.labels, self._legend)

    def _repr_png_(self) -> bytes:
        return drawing.preview(self._picture, self.labels, self._legend, self.presence)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        scores = ", ".join(f"{name!r} {self.presence[id_]:.2f}" for id_, name in self.classes[1:])
        return f"<Prediction of {width} × {height}, presence: {scores}>"
