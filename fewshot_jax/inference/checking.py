"""Says how good a task is, by predicting each support's mask from the others."""

import collections
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from fewshot_jax.inference import conditioning, voting
from fewshot_jax.inference.conditioning import Choice, Conditioning
from fewshot_jax.models.margins import Margins, resize
from fewshot_jax.reading.masks import Key

_MOST_GROUPS, _ALL_GROUPS = 5, 20  # For one class, and shared out among all. Each gets two.
_AGREED = 0.3  # Where the others' IoU is lower, the model is at fault, and no one support.


class LeaveOneOut(NamedTuple):
    """Scores from 0 to 1. Supports are counted from 0, in the order in which they were given."""

    iou: float  # The mean over the classes.
    per_class: dict[int, float]  # By id, for the classes that two supports or more show.
    per_support: dict[int, float]  # How well each agrees with the others.
    outlier: int | None  # The support that disagrees with the rest, if one does.


def leave_one_out(task: Conditioning) -> LeaveOneOut | None:
    per_class, scores = {}, collections.defaultdict(list)
    groups = min(max(_ALL_GROUPS // len(task.classes), 2), _MOST_GROUPS)
    for (id_, _), (choice, *_) in zip(task.supports.legend.classes[1:], task.classes, strict=True):
        counts = collections.defaultdict(list)
        for support, *pixels in _counts(task, choice, groups):
            counts[support].append(pixels)
        sums = {s: [*map(sum, zip(*each, strict=True))] for s, each in counts.items()}
        if ious := {s: both / either for s, (both, either, true) in sums.items() if true}:
            per_class[id_] = statistics.mean(ious.values())
            usual = statistics.median(true for *_, true in sums.values() if true)
            for support, (_, either, _) in sums.items():
                # An empty mask has no IoU. It disagrees wholly if a usual object is found in it.
                scores[support].append(ious.get(support, max(1 - either / usual, 0.0)))
    if not per_class:
        return None
    per_support = {support: statistics.mean(scores[support]) for support in sorted(scores)}
    iou = statistics.mean(per_class.values())
    return LeaveOneOut(iou, per_class, per_support, _outlier(per_support))


def _counts(task: Conditioning, choice: Choice, groups: int) -> Iterator[tuple[int, ...]]:
    """Yields each shot's support, and the pixels in both masks, in either, and in the true one."""
    shots, size = task.supports.shots, task.model.size
    for i, keys, votes in held_out(task, choice, groups):
        found, true = voting.log_odds(resize(votes, size, size)) > 0, shots[i].mask(keys, size)
        yield shots[i].support, *(int(x.sum()) for x in (found & true, found | true, true))


def held_out(
    task: Conditioning, choice: Choice, groups: int
) -> Iterator[tuple[int, tuple[Key, ...], Margins]]:
    """Yields each shot's number and keys, and what the other supports make of it.

    The views of one support are held out together, and so is a picture that was given twice.
    """
    shots = task.supports.shots
    source = {i: task.supports.given[shots[i].support].picture_digest for i, _ in choice.shots}
    showing = dict.fromkeys(source[i] for i, keys in choice.shots if keys)
    if len(showing) < 2:
        return
    scored = [(i, keys) for i, keys in choice.shots if keys or not shots[i].keys]
    order = [*showing | dict.fromkeys(source[i] for i, _ in scored)]
    for held in (order[start::groups] for start in range(min(groups, len(order)))):
        rest = tuple(shot for shot in choice.shots if source[shot[0]] not in held)
        conditioned = task.condition(choice._replace(shots=rest))  # The same slots: no compilation.
        for i, keys in (shot for shot in scored if source[shot[0]] in held):
            (votes,) = conditioning.votes(task.model, conditioned, task.encoded[i].features)
            yield i, keys, votes


def _outlier(scores: dict[int, float]) -> int | None:
    """Of two that disagree, nothing says which is wrong."""
    worst, *others = sorted(scores, key=scores.__getitem__)
    usual = statistics.median(scores[support] for support in others)
    return worst if len(others) > 1 and usual >= _AGREED and scores[worst] < usual / 2 else None
