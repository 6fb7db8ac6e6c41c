"""What the model made of one query."""

import functools
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt, UInt8
from PIL import Image

from fewshot_jax.errors import require
from fewshot_jax.inference import drawing, objects, voting
from fewshot_jax.inference.classes import Class
from fewshot_jax.inference.voting import Found


def check_threshold(threshold: Any) -> None:
    require(
        isinstance(threshold, numbers.Real) and 0 < float(threshold) < 1,
        f"The threshold is {threshold!r}. Give a probability between 0 and 1, such as 0.5.",
    )


class Prediction:
    """The classes of one query, at its own size.

    Attributes:
        labels: Each pixel's class id, in the smallest type that holds them. 0 is background.
        probabilities: Each pixel's distribution over `classes`.
        classes: The id and name behind each channel, background first.
        presence: By class id, a score from 0 to 1 that the class is in the picture at all.
        uncertainty: From 0 to 1. The higher it is, the more the picture is worth correcting.
    """

    def __init__(
        self,
        picture: UInt8[np.ndarray, "h w 3"],
        found: Sequence[Found],
        examples: objects.Examples,
        threshold: float,
    ) -> None:
        self._picture, self._examples, self._legend = picture, examples, examples.supports.legend
        self._margins = [each.margins for each in found]
        self.classes: tuple[Class, ...] = self._legend.classes
        self.presence: dict[int, float] = {
            id_: voting.presence(voting.mean_probability(votes), share)
            for (id_, _), (votes, share) in zip(self.classes[1:], found, strict=True)
        }
        self.uncertainty: float = voting.uncertainty(map(voting.mean_probability, self._margins))
        ids = np.array([id_ for id_, _ in self.classes], np.min_scalar_type(self.classes[-1].id))
        self.labels: UInt[np.ndarray, "h w"] = np.concatenate(
            [ids.take(voting.likeliest(strip, threshold)) for strip in self._strips()]
        )

    @functools.cached_property
    def probabilities(self) -> Float[np.ndarray, "h w channels"]:
        """Made on first use, since it takes four bytes for each pixel and class."""
        whole, top = np.empty((*self.labels.shape, len(self.classes)), np.float32), 0
        for strip in self._strips():
            whole[top : top + len(strip)] = strip
            top += len(strip)
        return whole

    def instances(self) -> list[objects.Instance]:
        """Returns the objects, by class and from the largest down. Those that touch come apart."""
        return [*self._instances]

    @functools.cached_property
    def _instances(self) -> list[objects.Instance]:
        own = np.concatenate([strip[..., 1:].max(-1) for strip in self._strips()])  # Of its label.
        found = []
        for id_, _ in self.classes[1:]:
            if (mask := self.labels == id_).any():
                found += objects.of(id_, mask, own, self._examples.of(id_))
        return found

    # For `outputs`. The underscores keep these two out of the public surface.
    def _strips(self) -> Iterator[Float[np.ndarray, "strip w channels"]]:
        return voting.strips(self._margins, *self._picture.shape[:2])

    def _overlay(self, counted: bool = False) -> Image.Image:
        image = drawing.overlay(self._picture, self.labels, self._legend)
        for each in self._instances if counted else ():
            drawing.outline(image, each._inside, each.box[:2])
        return image

    def _repr_png_(self) -> bytes:
        return drawing.preview(self._picture, self.labels, self._legend, self.presence)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        scores = ", ".join(f"{name!r} {self.presence[id_]:.2f}" for id_, name in self.classes[1:])
        return f"<Prediction of {width} × {height}, presence: {scores}>"
