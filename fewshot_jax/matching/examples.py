"""From pairs to arrays: read, augment, squash to the model's input size, and pad the keypoints."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fewshot_jax.config.settings import Data, Settings
from fewshot_jax.data import augment, episodes
from fewshot_jax.matching import views
from fewshot_jax.matching.pairs import Annotation, Pair
from fewshot_jax.matching.records import MAX_POINTS, PairRecords
from fewshot_jax.matching.views import View
from fewshot_jax.protocols import Example, Keypoints

Augmentation = Callable[[View, np.random.Generator], View]


class Truth(NamedTuple):
    pair: Pair
    annotation: Annotation  # Squashed, and without padding.
    source_sides: Float[np.ndarray, " 2"]  # Before that.


@dataclasses.dataclass(frozen=True)
class PairExamples:
    """The source comes first, as the one support, and the target is the query."""

    records: PairRecords
    position: Callable[[int], int]  # In the list, of each example.
    count: int
    size: int
    augmentation: Augmentation | None = None
    seed: int = 0
    shots = 1

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < self.count:
            raise IndexError(index)
        position = self.position(index)
        pair, both = self.records.pairs[position], self.records.read(position)
        sides = both[0].sides
        if self.augmentation:
            rng = episodes.generator(self.seed, episodes.AUGMENTATION, index)
            both = [self.augmentation(views.mirror(v) if pair.flip else v, rng) for v in both]
        squashed = (views.squash(view, self.size) for view in both)
        pictures, points, boxes = map(np.stack, zip(*squashed, strict=True))
        padding = ((0, 0), (0, MAX_POINTS - points.shape[1]))
        keypoints = Keypoints(
            np.pad(points.astype(np.float32), (*padding, (0, 0))),
            np.pad(np.ones(points.shape[:2], bool), padding),
        )
        truth = Truth(pair, Annotation(points, boxes), sides)
        return Example(pictures, np.ones(pictures.shape[:3], bool), truth, keypoints=keypoints)


def for_training(settings: Settings, records: PairRecords, steps: int) -> PairExamples:
    """An epoch is one shuffled pass over the pairs."""
    total, seed = len(records.pairs), settings.seed

    @functools.lru_cache(maxsize=4)
    def order(epoch: int) -> Int[np.ndarray, " pairs"]:
        return episodes.generator(seed, episodes.EPOCHS, epoch).permutation(total)

    return PairExamples(
        records,
        lambda index: int(order(index // total)[index % total]),
        steps * settings.train.batch_size,
        settings.image_size,
        functools.partial(_augment, settings.data),
        seed,
    )


def for_scoring(settings: Settings, records: PairRecords, limit: int | None) -> PairExamples:
    """Fewer than all are drawn at random, since a list may go class by class."""
    rng = episodes.generator(settings.eval.seed, episodes.TESTING, 0)
    chosen = sorted(rng.permutation(len(records.pairs))[:limit].tolist())
    return PairExamples(records, chosen.__getitem__, len(chosen), settings.image_size)


def _augment(data: Data, view: View, rng: np.random.Generator) -> View:
    if data.photometric:
        view = view._replace(picture=augment.photometric(view.picture, rng))
    return views.random_crop(view, rng) if rng.random() < data.crop else view
