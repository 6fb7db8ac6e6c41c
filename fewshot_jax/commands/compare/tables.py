"""What a comparison says, apart from how it is shown: one table for each set of test data."""

import itertools
import re
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

from fewshot_jax.commands.compare import entries as rows
from fewshot_jax.commands.compare import notes, published, seeds
from fewshot_jax.commands.compare.entries import Entry
from fewshot_jax.commands.compare.pairs import Pair, chosen_pairs
from fewshot_jax.commands.compare.runs import FOLDS, Run, same_test
from fewshot_jax.evaluation import intervals
from fewshot_jax.runtime.groups import grouped

MEASURED, PUBLISHED, DIFFERENCE = "Measured", "Published", "Paired difference"


class Line(NamedTuple):
    kind: str
    label: str
    scores: dict[int, float]  # By fold.
    mean: float | None
    interval: tuple[float, float] | None = None
    partial: bool = False  # Whether the mean lacks some of the table's folds.
    one_seed: bool = False  # Whether the interval lacks a trained method's own spread.
    # Of measured lines.
    seeds: int | None = None
    deviation: float | None = None
    dice: float | None = None
    parameters: int | None = None
    trained_parameters: int | None = None
    seconds: float | None = None  # For an episode.
    weights: frozenset[str] = frozenset()  # The digests of its models.


class Table(NamedTuple):
    benchmark: str
    title: str  # Tells it from other tables of the same benchmark.
    measure: str
    folds: list[int]  # Empty where the benchmark has none.
    lines: list[Line]
    notes: list[str]
    origins: list[str]  # Notes on which runs each line holds.
    labels: list[str]  # Of the measured lines.
    per_class: list[tuple[str, list[float | None]]]  # A class's score under each label.


def build(entries: Sequence[Entry]) -> list[Table]:
    groups: list[list[Entry]] = []
    for entry in entries:
        fitting = (g for g in groups if all(same_test(entry.first, own.first) for own in g))
        if group := next(fitting, None):
            group.append(entry)
        else:
            groups.append([entry])
    names = [(group[0].first.measure, _title(group[0].first)) for group in groups]
    numbered = (
        title + f" {names[: i + 1].count(names[i])}" * (names.count(names[i]) > 1)
        for i, (_, title) in enumerate(names)
    )
    return [*map(_table, numbered, groups)]


def _title(run: Run) -> str:
    """One's own data goes by its folders, which the report gives with their layouts."""
    protocol = run.protocol
    if protocol["benchmark"] == "custom":
        return re.sub(r" \(\w+\)(?=, |$)", "", protocol["masks"])
    return protocol["benchmark"] + " (own lists)" * bool(protocol["data_set"])


def _table(title: str, entries: Sequence[Entry]) -> Table:
    first = entries[0].first
    benchmark, ran = first.protocol["benchmark"], {f for entry in entries for f in entry.folds}
    count = FOLDS.get(benchmark, 0) if first.measure == "mIoU" else 1
    folds = sorted({*range(count if count > 1 else 0), *ran})
    distinctions, pairs = rows.distinctions(entries), chosen_pairs(entries)
    labels = [
        f"{entry.letter}: {rows.label(entry.first, distinction)}"
        for entry, distinction in zip(entries, distinctions, strict=True)
    ]
    lines = [
        *(_measured(entry, label, folds) for entry, label in zip(entries, labels, strict=True)),
        *_published(entries, folds),
        *(_difference(pair, folds) for pair in pairs),
    ]
    return Table(
        benchmark,
        title,
        first.measure,
        [] if (count, folds) == (1, [0]) else folds,
        lines,
        [*_marks(lines, len(ran), len(folds)), *notes.about(entries, pairs)],
        [*map(notes.origin, entries, distinctions)],
        labels,
        _per_class(entries),
    )


def _measured(entry: Entry, label: str, folds: Sequence[int]) -> Line:
    scores = {fold: _score(entry, fold) for fold in entry.folds}
    estimates = [_estimate(entry, fold) for fold in entry.folds]
    reports = [run.report for run in entry.runs]
    dice = [[run.report["dice"] for run in entry.of(fold)] for fold in entry.folds]
    sizes = next((report["parameters"] for report in reports if report["parameters"]), None)
    times = [report["timing"]["seconds_per_episode"] for report in reports if report["timing"]]
    return _line(MEASURED, label, scores, estimates, [entry], folds)._replace(
        seeds=len(entry.seeds) if entry.varies else None,
        deviation=seeds.deviation(_by_seed(entry, entry.folds)),
        dice=None if any(None in d for d in dice) else fmean([*map(fmean, dice)]),
        parameters=sizes and sizes["trained"] + sizes["frozen"],
        trained_parameters=sizes and sizes["trained"],
        seconds=median(times) if times else None,
        weights=frozenset(run.weights for run in entry.runs),
    )


def _difference(pair: Pair, folds: Sequence[int]) -> Line:
    a, b, paired = pair
    scores = {fold: _score(b, fold) - _score(a, fold) for fold in paired}
    estimates = [intervals.difference(_estimate(b, f), _estimate(a, f)) for f in paired]
    return _line(DIFFERENCE, f"{b.letter} − {a.letter}", scores, estimates, [a, b], folds)


def _line(
    kind: str,
    label: str,
    scores: dict[int, float],
    estimates: Sequence[intervals.Estimate],
    entries: Sequence[Entry],
    folds: Sequence[int],
) -> Line:
    by_seed = [_by_seed(entry, [*scores]) for entry in entries if entry.varies]
    interval = seeds.interval(intervals.mean(estimates), *by_seed)
    one_seed = any(len(x) < 2 for x in by_seed)
    mean = fmean([*scores.values()])
    return Line(kind, label, scores, mean, interval, len(scores) < len(folds), one_seed)


def _score(entry: Entry, fold: int) -> float:
    return fmean([run.score for run in entry.of(fold)])


def _estimate(entry: Entry, fold: int) -> intervals.Estimate:
    return intervals.mean([run.estimate for run in entry.of(fold)])


def _by_seed(entry: Entry, folds: Sequence[int]) -> list[float]:
    """Returns the mean over these folds of each seed that has them all."""
    scores = grouped((run.seed, run.score) for run in entry.runs if run.fold in folds)
    return [fmean(x) for x in scores.values() if len(x) == len(folds)]


def _published(entries: Sequence[Entry], folds: Sequence[int]) -> Iterator[Line]:
    """Gives only what has a measured counterpart: the folds run, and the mean once all are."""
    for label, figure, group in published.beside(entries):
        ran = {fold for entry in group for fold in entry.folds}
        scores = {fold: score for fold, score in enumerate(figure.folds) if fold in ran}
        is_whole = any(len(entry.folds) == len(folds) for entry in group)
        yield Line(PUBLISHED, label, scores, figure.mean if is_whole else None)


def _marks(lines: Sequence[Line], ran: int, folds: int) -> Iterator[str]:
    if any(line.deviation is not None for line in lines):
        yield "After ± is the standard deviation over seeds. Intervals count seeds and pictures."
    if any(line.one_seed and line.interval for line in lines):
        yield (
            "The † marks an interval that rests on a single seed of a trained method. It holds "
            "for that model, and another seed may fall outside it."
        )
    if ran > 1 and any(line.partial for line in lines):
        yield (
            f"The * marks a mean over only some of the {folds} folds. It is not comparable with "
            "a mean over all."
        )
    if any(line.interval is None for line in lines if line.kind != PUBLISHED):
        yield f"A score on under {intervals.MIN_QUERIES} query pictures has no interval."


def _per_class(entries: Sequence[Entry]) -> list[tuple[str, list[float | None]]]:
    scores = [
        grouped(((r.fold, name), x) for r in entry.runs for name, x in r.per_class.items())
        for entry in entries
    ]
    classes = sorted(dict.fromkeys(itertools.chain(*scores)), key=lambda key: key[0])

    def mean(by_seed: Sequence[float | None]) -> float | None:
        scored = [score for score in by_seed if score is not None]
        return fmean(scored) if scored else None

    return [(key[1], [mean(of_entry.get(key, [])) for of_entry in scores]) for key in classes]
