"""From each class's votes at the model's resolution to probabilities at the query's."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

# The foreground's logit less the background's.
Margins = Float[np.ndarray, "votes rows columns"]

_STRIP = 2**19  # Values at a time. A large query's classes would fill the memory if held whole.
_SURE = 80  # The exponential of a larger margin would overflow float32.


def presence(probability: Float[np.ndarray, "rows columns"]) -> float:
    """Scores whether a class is in the picture at all: the mean of its highest 1% of values."""
    count = math.ceil(probability.size / 100)
    return float(np.partition(probability, -count, axis=None)[-count:].mean())


def mean_probability(margins: Margins) -> Float[np.ndarray, "rows columns"]:
    return (1 / (1 + np.exp(-margins.clip(-_SURE, _SURE)))).mean(0)


def strips(
    margins: Sequence[Margins], height: int, width: int
) -> Iterator[Float[np.ndarray, "strip w channels"]]:
    """Yields the probabilities from the top down, background first.

    The classes compete by their odds against the background. So one class keeps its (1 − p, p),
    and a pixel goes to the likeliest class if that one's own probability is over a half.
    """
    _, rows, columns = margins[0].shape
    down, across = np.linspace(0, rows - 1, height), np.linspace(0, columns - 1, width)
    step = max(_STRIP // (max(width, columns) * (len(margins) + max(map(len, margins)))), 1)
    for top in range(0, height, step):
        part = down[top : top + step]
        logits = np.zeros((1 + len(margins), len(part), width), np.float32)
        for channel, votes in enumerate(margins, 1):
            logits[channel] = _log_odds(_sample(_sample(votes, part, axis=1), across, axis=2))
        odds = np.exp(logits - logits.max(0))
        yield np.moveaxis(odds / odds.sum(0), 0, -1)


def _log_odds(margins: Margins) -> Float[np.ndarray, "rows columns"]:
    """Of the mean probability. Taking 1 − p would round sure classes to a tie."""
    if len(margins) == 1:
        return margins[0]
    return np.log(mean_probability(margins)) - np.log(mean_probability(-margins))


def _sample(x: Margins, positions: Float[np.ndarray, " new"], axis: int) -> Margins:
    """Interpolates as the evaluator's matrices do, at two reads a value whatever the sizes."""
    low = positions.astype(np.intp)
    share = (positions - low).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    before = x.take(low, axis)
    return before + share * (x.take(low + 1, axis, mode="clip") - before)
