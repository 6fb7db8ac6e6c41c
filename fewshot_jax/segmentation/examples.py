"""From episodes to arrays: read, augment, and squash to the model's input size."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import augment, episode_files, episodes
from fewshot_jax.data.episodes import Episode, Sampler
from fewshot_jax.data.records import Mask, Records
from fewshot_jax.data.splits import Split
from fewshot_jax.data.zoom import zoom
from fewshot_jax.errors import require
from fewshot_jax.evaluation.pictures import Picture
from fewshot_jax.protocols import Example
from fewshot_jax.reading.squashing import resize_mask, squash_mask, squash_picture
from fewshot_jax.runtime.files import user_path

Masks = Bool[np.ndarray, "n _h _w"]  # The class's, and in training on one's own data also void.

_BALANCED_EPISODES_PER_CLASS = 6000


class Truth(NamedTuple):
    """An episode's queries' masks, at the pictures' own sizes. Training may skip the voids."""

    episode: Episode
    masks: Sequence[Mask]
    voids: Sequence[Mask]


@dataclasses.dataclass(frozen=True)
class SegmentationExamples:
    records: Records
    sampler: Sampler
    count: int
    shots: int
    size: int
    training: Settings | None = None  # Only training augments, as its settings say.
    share: slice | None = None  # Of each episode's pictures, where other hosts read the rest.
    # The classes of data that may leave things unmarked. Its void stays out of the loss.
    partly_labelled: Collection[int] = ()
    resize: str = "opencv"

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < self.count:
            raise IndexError(index)
        episode = self.sampler(index)
        shots, ids = len(episode.supports), episode.supports + episode.queries
        own = range(len(ids))[self.share or slice(None)]
        pictures, masks, voids = zip(
            *(
                self._read(id_, episode.class_id) if i in own else _blank(self.size)
                for i, id_ in enumerate(ids)
            ),
            strict=True,
        )
        truth = Truth(episode, masks[shots:], voids[shots:])
        layers = [
            np.stack([mask, void] if self.partly_labelled else [mask])
            for mask, void in zip(masks, voids, strict=True)
        ]
        pairs = list(zip(pictures, layers, strict=True))
        if self.training:
            # A generator for each picture, so that none depends on the ones before it.
            rng = episodes.generator(self.training.seed, episodes.AUGMENTATION, index)
            rngs = rng.spawn(len(ids))
            for i in own:
                pairs[i] = _augment(self.training, *pairs[i], rngs[i])
        squashed = np.array(
            [[squash_mask(m, self.size, self.resize) for m in pair[1]] for pair in pairs]
        )
        return Example(
            np.stack([squash_picture(picture, self.size, self.resize) for picture, _ in pairs]),
            squashed[:, 0],
            truth,
            absent=self.shots - shots,
            void=squashed[:, 1] if self.partly_labelled else None,
        )

    def _read(self, id_: str, class_id: int) -> tuple[Picture, Mask, Mask]:
        with_void = not self.training or bool(self.partly_labelled)
        picture, mask, void = self.records.read(id_, class_id, with_void)
        if self.partly_labelled and not mask.any():
            # The class may be here unmarked. Only what is marked as another is known not to be it.
            others = (c for c in self.records.classes[id_] if c in self.partly_labelled)
            void = void | ~np.any([self.records.read(id_, c)[1] for c in others], axis=0)
        return picture, mask, void


def _blank(size: int) -> tuple[Picture, Mask, Mask]:
    empty = np.zeros((size, size), bool)
    return np.zeros((size, size, 3), np.uint8), empty, empty


def for_training(
    settings: Settings, split: Split, share: slice | None = None
) -> SegmentationExamples:
    train = settings.train
    if train.sampler == "lines":
        require(train.queries == 1, "Several train.queries need train.sampler=classes.")
        sampler = episodes.by_lines(split.lists, train.shots, settings.seed)
    else:
        sampler = episodes.by_classes(split.lists, train.shots, train.queries, settings.seed)
    if train.absent:
        sampler = episodes.with_absences(
            sampler, split.lists, train.absent, settings.seed, split.roots
        )
    return SegmentationExamples(
        split.records,
        sampler,
        train.steps * train.batch_size,
        train.shots,
        settings.image_size,
        settings,
        share,
        split.lists.names if is_partly_labelled(settings) else (),
    )


def is_partly_labelled(settings: Settings) -> bool:
    """Whether training batches carry void. The published protocols train on it as background."""
    # FSS-1000 marks one class in a picture, which matters only if it is asked about another.
    name = settings.data.name
    return name == "custom" or (name == "fss" and settings.train.absent > 0)


def for_testing(
    settings: Settings, split: Split, trained: Collection[str] = ()
) -> SegmentationExamples:
    scoring = settings.eval
    if not scoring.episode_file:
        return sampled(settings, split)
    listed = episode_files.read(user_path(scoring.episode_file), split, scoring.shots, trained)
    return _fixed(settings, split, listed[: scoring.episodes])


def sampled(settings: Settings, split: Split, most: int | None = None) -> SegmentationExamples:
    e, lists = settings.eval, split.lists
    if settings.data.name == "custom":  # No paper says how many.
        count = e.episodes or episodes.covering(lists, e.sampler)
    else:
        count = e.episodes or protocol_count(e.sampler, split)
    count = min(count, most or count)
    if e.sampler == "released":
        return _fixed(settings, split, episodes.released(lists, e.shots, count, e.seed))
    return _fixed(settings, split, episodes.balanced(lists, e.shots, e.queries, count, e.seed))


def protocol_count(sampler: str, split: Split) -> int:
    """Returns the number of episodes that the sampler's paper scores."""
    if sampler == "released":
        return split.lists.test_episodes
    return _BALANCED_EPISODES_PER_CLASS * len(split.lists.names)


def _fixed(settings: Settings, split: Split, chosen: list[Episode]) -> SegmentationExamples:
    return SegmentationExamples(
        split.records,
        chosen.__getitem__,
        len(chosen),
        settings.eval.shots,
        settings.image_size,
        resize=settings.eval.resize,
    )


def _augment(
    settings: Settings, picture: Picture, masks: Masks, rng: np.random.Generator
) -> tuple[Picture, Masks]:
    if settings.data.zoom:
        picture, masks = zoom(picture, masks, rng, settings.data.zoom)
    if settings.data.photometric:
        picture = augment.photometric(picture, rng)
    if settings.data.geometric:
        if masks.shape[1:] != picture.shape[:2]:  # FSS-1000 has such a pair.
            masks = np.stack([resize_mask(mask, *picture.shape[:2]) for mask in masks])
        picture, masks = augment.geometric(
            picture, masks, rng, settings.image_size, settings.data.scale_range
        )
    return picture, masks
