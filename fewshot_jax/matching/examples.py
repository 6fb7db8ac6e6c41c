"""From pairs to arrays: read, augment, squash to the model's input size, and pad the keypoints."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fewshot_jax.config.settings import Data, Settings
from fewshot_jax.data import augment, episodes
from fewshot_jax.matching import views
from fewshot_jax.matching.pairs import Annotation, Pair
from fewshot_jax.matching.records import MAX_POINTS, PairRecords
from fewshot_jax.matching.views import View
from fewshot_jax.protocols import Example, Keypoints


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
    training: Settings | None = None  # Only training augments, as its settings say.
    shots = 1

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < self.count:
            raise IndexError(index)
        position = self.position(index)
        pair, both = self.records.pairs[position], self.records.read(position)
        sides = both[0].sides
        if self.training:
            rng = episodes.generator(self.training.seed, episodes.AUGMENTATION, index)
            both = [_augment(self.training.data, view, pair.flip, rng) for view in both]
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
    position = episodes.shuffled(range(len(records.pairs)), settings.seed)
    count = steps * settings.train.batch_size
    return PairExamples(records, position, count, settings.image_size, training=settings)


def for_scoring(settings: Settings, records: PairRecords, limit: int | None) -> PairExamples:
    """Fewer than all are drawn at random, since a list may go class by class."""
    rng = episodes.generator(settings.eval.seed, episodes.TESTING, 0)
    chosen = sorted(rng.permutation(len(records.pairs))[:limit].tolist())
    return PairExamples(records, chosen.__getitem__, len(chosen), settings.image_size)


def _augment(data: Data, view: View, flip: bool, rng: np.random.Generator) -> View:
    if flip:
        view = views.mirror(view)
    if data.photometric:
        view = view._replace(picture=augment.photometric(view.picture, rng))
    return views.random_crop(view, rng) if rng.random() < data.crop else view
