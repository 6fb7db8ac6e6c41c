"""What a benchmark provides: records, and lists of which pictures show which class."""

import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import sharing
from fewshot_jax.data.records import Records, Source
from fewshot_jax.errors import require
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped

SplitName = Literal["train", "val", "test"]


class Line(NamedTuple):
    id: str
    class_id: int


@dataclasses.dataclass(frozen=True)
class Lists:
    """All that sampling needs. Order matters, since the published episodes depend on it."""

    names: Mapping[int, str]  # This split's classes, with or without pictures.
    lines: list[Line]  # The possible queries.
    pools: Mapping[int, list[str]]  # Each class's possible supports.
    published: bool = False
    test_episodes: int = 1000  # As many as the released code scores.
    class_first: bool = False  # Whether it draws a class and then a query, or walks the lines.
    in_turn: bool = False  # Whether it takes the classes in turn instead, and draws a query.
    # The first picture of which each id is a copy, also where that one is in another split.
    originals: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The numbers by which a version 1 run knows its classes, where they are not today's.
    numbers: Mapping[int, int] = dataclasses.field(default_factory=dict)
    remedy: str = "Use another fold or more data."  # If no class has the pictures for an episode.

    def original(self, id_: str) -> str:
        """Is the same for all copies of one picture."""
        return self.originals.get(id_, id_)

    def size(self, class_id: int) -> int:
        """The number of different pictures that show a class."""
        return len({*map(self.original, self.pools.get(class_id, ()))})

    def keeping(self, lines: Iterable[Line]) -> "Lists":
        kept = list(lines)
        return dataclasses.replace(self, lines=kept, pools=pools(kept))

    @property
    def epoch(self) -> int:
        """The number of episodes that the released code calls an epoch."""
        return len({line.id for line in self.lines} if self.class_first else self.lines)


class Split(NamedTuple):
    lists: Lists
    records: Records
    masks: str  # Where the masks come from, for the report.
    former: Lists | None = None  # The training lists of a version 1 run, where they differ.
    all_classes: Mapping[int, str] = {}  # Those of every fold, where there are several.
    # The rest is of one's own data, whose splits share their records.
    file_numbers: Mapping[int, int] = {}  # Each class's in an episode file, where they differ.
    roots: Mapping[str, int] = {}  # The root that each picture comes from.
    # The classes that are merely called after their root, with the digests of their pictures.
    unnamed: Mapping[str, Collection[str]] = {}


def pools(lines: Iterable[Line]) -> dict[int, list[str]]:
    return dict(sorted(grouped((class_id, id_) for id_, class_id in lines).items()))


def lists_from_masks(
    records: Records, names: Mapping[int, str], class_first: bool = False
) -> Lists:
    """Lists every picture under each of these classes that its mask shows."""
    lines = [
        Line(id_, c) for id_, classes in records.classes.items() for c in classes if c in names
    ]
    return Lists(names, lines, pools(lines), class_first=class_first)


def announce_own_lists(root: Path, benchmark: str, split: SplitName) -> None:
    if split == "test":  # Every run opens this split, and only once.
        logging.getLogger(__name__).warning(
            "%s is not the whole of %s, so its lists are made from its masks. Scores will not be "
            "comparable with published ones.",
            root,
            benchmark,
        )


def check_fold(fold: int, folds: int) -> None:
    require(0 <= fold < folds, f"fold is {fold}. This benchmark's folds go from 0 to {folds - 1}.")


def prepare(settings: Settings, source: Source) -> Records:
    return sharing.prepare(source, files.location(settings.data.prepared or sharing.local_folder()))
