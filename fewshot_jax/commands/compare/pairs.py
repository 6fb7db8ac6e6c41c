"""Which rows of a table are subtracted from which."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fewshot_jax.commands.compare.entries import Entry
from fewshot_jax.commands.compare.runs import unpaired

ALL_PAIRS = 4  # The most rows that are each compared with each.


class Pair(NamedTuple):
    a: Entry
    b: Entry
    folds: list[int]  # In which both met the same episodes.


def chosen_pairs(entries: Sequence[Entry]) -> list[Pair]:
    """In a longer table, each row is compared only with the first that met its episodes."""
    pairs = [Pair(a, b, _paired_folds(a, b)) for a, b in itertools.combinations(entries, 2)]
    pairs = [pair for pair in pairs if pair.folds]
    if len(entries) <= ALL_PAIRS:
        return pairs
    firsts = {pair.b.letter: pair for pair in reversed(pairs)}
    return [firsts[entry.letter] for entry in entries if entry.letter in firsts]


def _paired_folds(a: Entry, b: Entry) -> list[int]:
    return [f for f in a.folds if f in b.folds and not unpaired(a.of(f)[0], b.of(f)[0])]
