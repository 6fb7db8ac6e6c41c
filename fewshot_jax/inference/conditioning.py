"""Runs the model on a task's supports, at a cost that grows with their sum with the classes."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8

from fewshot_jax.inference import closer, looks, objects
from fewshot_jax.inference.supports import Shot, Supports
from fewshot_jax.models import margins
from fewshot_jax.models.margins import Margins
from fewshot_jax.models.predictor import Predictor, finite
from fewshot_jax.protocols import Tree
from fewshot_jax.reading.masks import Key
from fewshot_jax.reading.squashing import squash_picture

Keys = tuple[Key, ...]

_NEGATIVES = 32  # Shared out among the classes. Each gets at least one.
_LOG = logging.getLogger(__name__)


class Encoded(NamedTuple):
    features: Tree
    look: looks.Look


class Choice(NamedTuple):
    """All that decides a class's state. A further support leaves the shots' numbers as they are."""

    shots: tuple[tuple[int, Keys], ...]  # With the class's keys. A negative has none.
    slots: int  # How many shots there are with the padding.


class Conditioned(NamedTuple):
    """All that a query needs of the supports, for one class."""

    choice: Choice
    state: Tree
    further: Sequence[Shot]  # Those of its shots that are not the supports' own.

    def counted(self, votes: Margins) -> Margins:
        """Only shots that show the class count. A method that pools casts one vote."""
        voters = [i for i, (_, keys) in enumerate(self.choice.shots) if keys]
        return votes if len(votes) == 1 else votes[voters]


class Closer(NamedTuple):
    conditioned: Conditioned
    zoom: float  # Beside the tiles.


class Conditioning:
    """Each shot is encoded once. Whatever still holds of `earlier` is shared with it."""

    def __init__(
        self, model: Predictor, supports: Supports, earlier: "Conditioning | None" = None
    ) -> None:
        self.model, self.supports = model, supports
        self.examples = objects.Examples(supports)
        self.sharpening: dict[int, float] = {}  # What `sharpening.checked` found, by class.
        self.encoded: dict[int, Encoded] = dict(earlier.encoded) if earlier else {}
        self._closer: dict[Choice, Closer | None] = {}
        self._crops: dict[tuple[int, Keys], tuple[Shot, Encoded]] = (
            dict(earlier._crops) if earlier else {}
        )
        ids, shots = [id_ for id_, _ in supports.legend.classes[1:]], supports.shots
        most = max(_NEGATIVES // len(ids), 1) if model.takes_negatives else 0
        shown = {id_: [i for i, shot in enumerate(shots) if id_ in shot.subjects] for id_ in ids}
        lacking = supports.lacking()
        slots = {id_: self._slots(len(shown[id_]) + min(len(lacking[id_]), most)) for id_ in ids}
        for count in sorted({*slots.values()}, reverse=True):
            model.check_memory(count)
        self._encode(range(len(earlier.supports.shots) if earlier else 0, len(shots)))

        known = {each.choice: each for each in earlier.classes} if earlier else {}
        self.classes: list[Conditioned] = []
        for id_ in ids:
            chosen = sorted([*shown[id_], *self._telling(lacking[id_], shown[id_], most)])
            choice = Choice(tuple((i, shots[i].keys.get(id_, ())) for i in chosen), slots[id_])
            self.classes.append(known.get(choice) or self.condition(choice))

    def condition(
        self, choice: Choice, further: Sequence[tuple[Shot, Encoded]] = ()
    ) -> Conditioned:
        """Any `further` shots are numbered after the supports' own."""
        size, padded = self.model.size, np.resize([i for i, _ in choice.shots], choice.slots)
        shots = [*self.supports.shots, *(shot for shot, _ in further)]
        encoded = self.encoded | dict(enumerate((e for _, e in further), len(self.supports.shots)))
        masks = np.zeros((1, choice.slots, size, size), bool)
        for slot, (i, keys) in enumerate(choice.shots):
            masks[0, slot] = shots[i].mask(keys, size)
        valid = np.arange(choice.slots)[None] < len(choice.shots)
        state = self.model.condition([encoded[i].features for i in padded], masks, valid)
        jax.block_until_ready(state)  # One class in memory at a time.
        return Conditioned(choice, state, shots[len(self.supports.shots) :])

    def closer(self, far: Conditioned) -> Closer | None:
        """Conditions a class again on its objects alone, if they are small even in its windows."""
        if far.further:  # A tracker's frames, which do not come again.
            return self._zoomed(far)
        if far.choice not in self._closer:
            self._closer[far.choice] = self._zoomed(far)
        return self._closer[far.choice]

    def _zoomed(self, far: Conditioned) -> Closer | None:
        own, shown = self.supports.shots, [(i, keys) for i, keys in far.choice.shots if keys]
        zooms = {own[i].support: self._zoom(own[i], keys) for i, keys in shown if i < len(own)}
        if not (zoom := closer.usual_zoom(zooms.values())):
            return None
        shots = [*own, *far.further]
        near = [self._crops.get(each) or self._crop(shots[each[0]], each[1]) for each in shown]
        self._crops |= {each: x for each, x in zip(shown, near, strict=True) if each[0] < len(own)}
        numbers = itertools.count(len(own))
        chosen = tuple((next(numbers) if keys else i, keys) for i, keys in far.choice.shots)
        return Closer(self.condition(far.choice._replace(shots=chosen), near), zoom)

    def _zoom(self, shot: Shot, keys: Keys) -> float:
        """A support that is seen whole says that the class is large enough."""
        whole = shot.view.side == max(self.supports.given[shot.support].shape)
        return 1.0 if whole else closer.zoom(shot.view.mask(keys))

    def _crop(self, shot: Shot, keys: Keys) -> tuple[Shot, Encoded]:
        view = closer.cropped(shot.view, shot.view.mask(keys))
        return shot._replace(view=view), encode(self.model, view.picture)

    def _encode(self, numbers: Iterable[int]) -> None:
        for i in numbers:
            shot = self.supports.shots[i]
            if shot.keys or self.model.takes_negatives:
                self.encoded[i] = encode(self.model, shot.view.picture)
            else:
                _LOG.warning(
                    "%s is empty, and this model takes no negative examples: left out.",
                    self.supports.given[shot.support].mask_name,
                )

    def _telling(self, lacking: list[int], shown: list[int], most: int) -> list[int]:
        """Returns the best negatives: the empty masks, and then what looks most like the class."""

        def rank(i: int) -> tuple[bool, float]:
            likeness = max(self.encoded[i].look.likeness(self.encoded[j].look) for j in shown)
            return bool(self.supports.shots[i].keys), -likeness

        return sorted(lacking, key=rank)[:most] if most else []

    def _slots(self, shots: int) -> int:
        """Each number of slots is a compilation. Padding costs most where each shot votes."""
        if self.model.takes_negatives:
            return 2 if shots <= 2 else max(8, 2 ** math.ceil(math.log2(shots)))
        steps = itertools.accumulate(itertools.repeat(1), lambda n, _: math.ceil(1.5 * n))
        return next(n for n in steps if n >= shots)


def encode(model: Predictor, picture: UInt8[np.ndarray, "h w 3"]) -> Encoded:
    square = squash_picture(picture, model.size)
    features = model.encode(square[None, None])
    return Encoded(features, looks.of(features, square))


def votes(model: Predictor, conditioned: Conditioned, features: Tree) -> Sequence[Margins]:
    """Returns one class's votes on each of the pictures in `features`."""
    ((logits,),) = jax.device_get(model.predict(conditioned.state, features))
    return finite([conditioned.counted(margins.of(each)) for each in logits])
