"""Lets SAM redraw the model's outlines, for the classes whose supports show that this helps."""

import copy
import statistics
from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import Bool, Float

from fewshot_jax.inference import checking, conditioning, prompting, voting
from fewshot_jax.inference.conditioning import Conditioned, Conditioning
from fewshot_jax.inference.views import Picture
from fewshot_jax.models.margins import Margins, resize
from fewshot_jax.reading.prompts import Prompt

Cells = Bool[np.ndarray, "rows columns"]

LEAST_GAIN = 0.005  # In IoU. Less is not worth seconds for each query.
_MOST_PARTS, _FEWEST_CELLS = 16, 16  # Each part is a call of SAM's decoder.
_POINTS = 3
_GROUPS = 5  # In which a class's supports are held out.
_RIM = np.ones((5, 5), np.uint8)


def sharpen(picture: Picture, votes: Margins) -> Margins:
    """SAM is clicked on each part of the mask, and its log odds are added to the model's there."""
    odds = voting.log_odds(votes)
    _, numbers, stats, _ = cv2.connectedComponentsWithStats((odds > 0).view(np.uint8))
    largest = 1 + np.argsort(-stats[1:, 4], kind="stable")[:_MOST_PARTS]
    redrawn = np.full_like(odds, np.nan)
    for number in largest[stats[largest, 4] >= _FEWEST_CELLS]:
        part = numbers == number
        others = (numbers > 0) & ~part
        logits = max(_readings(picture, part), key=lambda x: _iou((x > 0) & ~others, part))
        near = cv2.dilate((part | (logits > 0)).view(np.uint8), _RIM).view(bool) & ~others
        # SAM is sure of whatever is clicked, which says nothing of whether that is the class.
        surest = np.maximum(odds, np.median(odds[part]))
        np.fmax(redrawn, np.minimum(odds + logits, surest), out=redrawn, where=near)
    return np.where(np.isnan(redrawn), odds, redrawn)[None]


def checked(task: Conditioning) -> Conditioning:
    """Returns the task with what sharpening gains on each class's supports."""
    ids, new = [id_ for id_, _ in task.supports.legend.classes[1:]], copy.copy(task)
    gains = (statistics.mean(_gains(task, each)) for each in task.classes)
    new.sharpening = dict(zip(ids, gains, strict=True))
    return new


def applied(task: Conditioning, channel: int, picture: Picture, votes: Margins) -> Margins:
    """A tracker asks about each class twice, so its channels go round."""
    gains = [*task.sharpening.values()] or [0]
    return sharpen(picture, votes) if gains[channel % len(gains)] >= LEAST_GAIN else votes


def _gains(task: Conditioning, own: Conditioned) -> Iterator[float]:
    """Each support is predicted from the others. A lone one has to be predicted from itself."""
    answers = [*checking.held_out(task, own.choice, _GROUPS)] or [
        (i, keys, conditioning.votes(task.model, own, task.encoded[i].features)[0])
        for i, keys in own.choice.shots
        if keys
    ]
    for i, keys, votes in (answer for answer in answers if answer[1]):
        shot, size = task.supports.shots[i], task.model.size
        before, after = (
            _iou(voting.log_odds(resize(each, size, size)) > 0, shot.mask(keys, size))
            for each in (votes, sharpen(shot.view.picture, votes))
        )
        yield after - before


def _readings(picture: Picture, part: Cells) -> list[Float[np.ndarray, "rows columns"]]:
    model = prompting.outliner()
    encoded = model.encode(picture)._replace(shape=part.shape)
    found = model.candidates(encoded, Prompt(points=[*_clicks(part)]))
    return [cv2.resize(logits, part.shape[::-1]) for logits in np.asarray(found.logits)]


def _clicks(part: Cells) -> Iterator[tuple[int, int]]:
    """Yields points that are deep inside the part, and far from each other."""
    depth = cv2.distanceTransform(np.pad(part, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    rows, columns = np.nonzero(part)
    apart = np.full(len(rows), max(np.ptp(rows), np.ptp(columns)) / 2)
    for _ in range(_POINTS):
        best = (depth[part] * apart).argmax()
        yield int(columns[best]), int(rows[best])
        apart = np.minimum(apart, np.hypot(rows - rows[best], columns - columns[best]))


def _iou(one: Cells, other: Cells) -> float:
    return float((one & other).sum() / max((one | other).sum(), 1))
