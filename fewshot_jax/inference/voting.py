"""From each class's votes at the model's resolution to probabilities at the query's."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt

from fewshot_jax.models.margins import Margins, resize

_STRIP = 2**19  # Values at a time. A large query's classes would fill the memory if held whole.
_SURE = 80  # The exponential of a larger margin would overflow float32.
_TRACE = 0.05  # Nearly all pictures whose peak is lower do lack the class.


class Found(NamedTuple):
    """What the model made of one class in one picture."""

    margins: Margins
    share: float  # Of the picture, that the model saw at a time.


def presence(probability: Float[np.ndarray, "rows columns"], share: float = 1.0) -> float:
    """Scores whether a class is there at all: the mean of its highest values, over 1% of a tile."""
    count = math.ceil(probability.size * share / 100)
    return float(np.partition(probability, -count, axis=None)[-count:].mean())


def uncertainty(probabilities: Iterable[Float[np.ndarray, "_rows _columns"]]) -> float:
    """Returns the share of the classes' possible area that is not sure.

    Where none is sure, even a faint trace may be an object that was missed.
    """
    possible, sure, peaks = np.transpose(
        [[(p > 0.25).mean(), (p > 0.75).mean(), p.max()] for p in probabilities]
    )
    return float(1 - sure.sum() / possible.sum() if sure.any() else min(peaks.max() / _TRACE, 1))


def likeliest(
    strip: Float[np.ndarray, "strip w channels"], threshold: float
) -> UInt[np.ndarray, "strip w"]:
    """Returns each pixel's channel. NumPy's argmax is slow over so short an axis."""
    background, *classes = np.moveaxis(strip, -1, 0)
    best = background * np.float32(threshold / (1 - threshold))
    channels = np.zeros(best.shape, np.min_scalar_type(len(classes)))
    for channel, probability in enumerate(classes, 1):
        channels[probability > best] = channel
        np.maximum(best, probability, out=best)
    return channels


def mean_probability(margins: Margins) -> Float[np.ndarray, "rows columns"]:
    return (1 / (1 + np.exp(-margins.clip(-_SURE, _SURE)))).mean(0)


def strips(
    margins: Sequence[Margins], height: int, width: int
) -> Iterator[Float[np.ndarray, "strip w channels"]]:
    """Yields the probabilities from the top down, background first.

    The classes compete by their odds against the background. So one class keeps its (1 − p, p),
    and a pixel goes to the likeliest class if that one's own probability is over a half.
    """
    columns = margins[0].shape[2]
    step = max(_STRIP // (max(width, columns) * (len(margins) + max(map(len, margins)))), 1)
    for top in range(0, height, step):
        rows = slice(top, top + step)
        part = [log_odds(resize(votes, height, width, rows)) for votes in margins]
        logits = np.stack([np.zeros_like(part[0]), *part])
        odds = np.exp(logits - logits.max(0))
        yield np.moveaxis(odds / odds.sum(0), 0, -1)


def log_odds(margins: Margins) -> Float[np.ndarray, "rows columns"]:
    """Of the mean probability. Taking 1 − p would round sure classes to a tie."""
    if len(margins) == 1:
        return margins[0]
    return np.log(mean_probability(margins)) - np.log(mean_probability(-margins))
