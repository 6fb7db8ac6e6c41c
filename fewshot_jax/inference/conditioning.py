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

_NEGATIVES = 32  # Shared out among the classes. Each gets at least one.
_LOG = logging.getLogger(__name__)


class Encoded(NamedTuple):
    features: Tree
    look: looks.Look


class Choice(NamedTuple):
    """All that decides a class's state. A further support leaves the shots' numbers as they are."""

    shots: tuple[tuple[int, tuple[Key, ...]], ...]  # With the class's keys. A negative has none.
    slots: int  # How many shots there are with the padding.


class Conditioned(NamedTuple):
    """All that a query needs of the supports, for one class."""

    choice: Choice
    state: Tree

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
        return Conditioned(choice, jax.block_until_ready(state))  # One class in memory at a time.

    def closer(self, channel: int) -> Closer | None:
        """Conditions a class again on the middles of its windows, if it is small even in those."""
        channel %= len(self.supports.legend.classes[1:])  # A tracker asks about each class twice.
        if (choice := self.classes[channel].choice) not in self._closer:
            self._closer[choice] = self._zoomed(choice)
        return self._closer[choice]

    def _zoomed(self, choice: Choice) -> Closer | None:
        shots, given = self.supports.shots, self.supports.given
        masks = {
            i: np.logical_or.reduce([shots[i].view.masks[key] for key in keys])
            for i, keys in choice.shots
            if keys and shots[i].view.side < max(given[shots[i].support].shape)
        }
        if not masks or not (zoom := closer.zoom([*masks.values()])):
            return None
        near = [
            shots[i]._replace(view=closer.cropped(shots[i].view, m, zoom)) for i, m in masks.items()
        ]
        further = [(shot, encode(self.model, shot.view.picture)) for shot in near]
        moved = dict(zip(masks, itertools.count(len(shots))))
        chosen = tuple((moved.get(i, i), keys) for i, keys in choice.shots)
        return Closer(self.condition(choice._replace(shots=chosen), further), zoom)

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
