"""What PATNet's cross-domain benchmarks share: their masks, and the order of their episodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import roots, splits
from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.records import Record, Records, Source
from fewshot_jax.data.splits import Split
from fewshot_jax.errors import require

_EPISODES = 600
_SHARD_SIZE = 32  # A picture may have 30 million pixels.


class Pair(NamedTuple):
    picture: Path
    mask: Path
    class_id: int


def locate(settings: Settings, folder: str, *patterns: str) -> Path:
    """Returns the first match of the first pattern that has one, in the root or just under it."""
    name, fold = settings.data.name, settings.fold
    require(fold == 0, f"fold is {fold}, and {name} has no folds. Leave it at 0.")
    root = roots.of_benchmark(settings.data.root, folder)
    # An archive unpacks into a folder of its own.
    found = [path for p in patterns for at in ("", "[!._]*/") for path in sorted(root.glob(at + p))]
    require(
        found,
        f"{root} has no {' or '.join(patterns)}. Set data.root to the folder that you unpacked "
        f"{name} into. See docs/cross-domain.md.",
    )
    return found[0]


def prepare(settings: Settings, pairs: Mapping[str, Pair]) -> Records:
    def paths(id_: str) -> tuple[Path, Path]:
        return pairs[id_][:2]

    def read(id_: str) -> Record:
        picture, path, class_id = pairs[id_]
        mask = np.asarray(Image.open(path).convert("L")) >= 128
        return Record(picture.read_bytes(), {class_id: mask}, np.zeros_like(mask))

    classes = [pair.class_id for pair in pairs.values()]
    stamp = f"{fingerprint(path for id_ in pairs for path in paths(id_))} {classes}"
    # The released code squashes a picture and its mask separately.
    source = Source(
        settings.data.name, [*pairs], read, stamp, paths, same_size=False, shard_size=_SHARD_SIZE
    )
    return splits.prepare(settings, source)


def split(records: Records, classes: Sequence[str], masks: str, whole: bool) -> Split:
    """The records must be in the order of their files' names. `whole` if no file is missing."""
    lists = splits.lists_from_masks(records, dict(enumerate(classes)))
    lists = dataclasses.replace(lists, published=whole, test_episodes=_EPISODES, in_turn=True)
    return Split(lists, records, masks)


def is_whole(folder: Path, count: int, *counts: int) -> bool:
    if count not in counts:
        splits.announce_own_lists(
            folder, f"the benchmark ({count} pictures, not {counts[0]})", "test"
        )
    return count in counts
