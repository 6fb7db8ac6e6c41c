"""What a comparison says, apart from how it is shown: one table for each benchmark."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.commands.compare import published
from fewshot_jax.commands.compare.runs import Entry, Run, alike
from fewshot_jax.evaluation import intervals
from fewshot_jax.runtime.groups import grouped

MEASURED, PUBLISHED, DIFFERENCE = "Measured", "Published", "Paired difference"
# Folds are the columns, and other notes tell the rest.
_TOLD_ELSEWHERE = ("fold", "published", "deviations", "seen_classes", "seen_pictures")


class Line(NamedTuple):
    kind: str
    label: str
    scores: dict[int, float]  # By fold.
    mean: float | None
    interval: tuple[float, float] | None = None
    partial: bool = False  # Whether the mean lacks some of the table's folds.


class Table(NamedTuple):
    benchmark: str
    folds: list[int]  # Empty where the benchmark has none.
    lines: list[Line]
    notes: list[str]
    labels: list[str]  # Of the measured lines.
    per_class: list[tuple[str, list[float | None]]]  # A class's IoU under each label.


def build(entries: Sequence[Entry]) -> list[Table]:
    by_benchmark = grouped((entry.first.protocol["benchmark"], entry) for entry in entries)
    tables = [_table(benchmark, group) for benchmark, group in by_benchmark.items()]
    if len(tables) > 1:
        tables[0].notes.append("Protocols differ between benchmarks, so each has its own table.")
    return tables


def _table(benchmark: str, entries: Sequence[Entry]) -> Table:
    count = published.FOLDS.get(benchmark, 0)
    folds = sorted({*range(count), *(fold for entry in entries for fold in entry.runs)})
    measured = [_measured(entry, folds) for entry in entries]
    lines = [*measured, *_published(entries, folds), *_differences(entries, folds)]
    notes = [*map(_origin, entries)]
    if any(line.partial for line in lines):
        notes.append(
            f"The * marks a mean over only some of the {len(folds)} folds. It is not "
            "comparable with a mean over all."
        )
    if any(line.interval is None for line in lines if line.kind != PUBLISHED):
        notes.append(f"A score on under {intervals.MIN_QUERIES} query pictures has no interval.")
    notes += [*_protocol_notes(entries), *_published_notes(entries), *_pair_notes(entries)]
    labels = [line.label for line in measured]
    columns = [] if count == len(folds) == 1 else folds
    return Table(benchmark, columns, lines, notes, labels, _per_class(entries))


def _measured(entry: Entry, folds: Sequence[int]) -> Line:
    scores = {fold: run.miou for fold, run in entry.runs.items()}
    estimates = [run.estimate for run in entry.runs.values()]
    return _line(MEASURED, f"{entry.letter}: {_label(entry.first)}", scores, estimates, folds)


def _differences(entries: Sequence[Entry], folds: Sequence[int]) -> Iterator[Line]:
    for a, b in itertools.combinations(entries, 2):
        if paired := _paired_folds(a, b):
            scores = {fold: b.runs[fold].miou - a.runs[fold].miou for fold in paired}
            estimates = [
                intervals.difference(b.runs[f].estimate, a.runs[f].estimate) for f in paired
            ]
            yield _line(DIFFERENCE, f"{b.letter} − {a.letter}", scores, estimates, folds)


def _line(
    kind: str,
    label: str,
    scores: dict[int, float],
    estimates: Sequence[intervals.Estimate],
    folds: Sequence[int],
) -> Line:
    interval = intervals.interval(intervals.mean(estimates))
    mean = float(np.mean([*scores.values()]))
    return Line(kind, label, scores, mean, interval, partial=len(scores) < len(folds))


def _paired_folds(a: Entry, b: Entry) -> list[int]:
    return [f for f in a.runs if f in b.runs and not _difference(a.runs[f], b.runs[f])]


def _difference(a: Run, b: Run) -> str | None:
    """Says what keeps two runs of one fold from being paired."""
    if a.episodes != b.episodes:
        return "different episodes"
    if a.data and b.data:
        return None if a.data == b.data else "other pictures or masks"
    return None if a.areas == b.areas else "masks of other areas"


def _published(entries: Sequence[Entry], folds: Sequence[int]) -> Iterator[Line]:
    """Gives only what has a measured counterpart: the folds run, and the mean once all are."""
    for label, figure, group in _figures(entries):
        ran = {fold for entry in group for fold in entry.runs}
        scores = {fold: score for fold, score in enumerate(figure.folds) if fold in ran}
        is_whole = any(len(entry.runs) == len(folds) for entry in group)
        yield Line(PUBLISHED, label, scores, figure.mean if is_whole else None)


def _figures(entries: Sequence[Entry]) -> list[tuple[str, published.Figure, list[Entry]]]:
    """Returns each published figure that applies, with its label and the entries it applies to."""
    found: dict[str, tuple[str, published.Figure, list[Entry]]] = {}
    for entry in entries:
        if figure := published.find(entry.first):
            label = _label(entry.first)
            found.setdefault(label, (label, figure, []))[2].append(entry)
    return [*found.values()]


def _per_class(entries: Sequence[Entry]) -> list[tuple[str, list[float | None]]]:
    ious = [
        {(f, name): iou for f, run in entry.runs.items() for name, iou in run.per_class.items()}
        for entry in entries
    ]
    classes = sorted(dict.fromkeys(itertools.chain(*ious)), key=lambda key: key[0])
    return [(name, [of_entry.get((f, name)) for of_entry in ious]) for f, name in classes]


def _label(run: Run) -> str:
    return f"{run.method} {run.backbone} {run.protocol['shots']}-shot"


def _origin(entry: Entry) -> str:
    runs = [run for _, run in sorted(entry.runs.items())]
    names = [
        f"{run.name} ({f'step {run.step}' if run.step else f'weights {run.weights}'})"
        for run in runs
    ]
    return f"{entry.letter} is {', '.join(names)}."


def _protocol_notes(entries: Sequence[Entry]) -> Iterator[str]:
    keys = dict.fromkeys(key for entry in entries for key in entry.first.protocol)
    runs = [(entry.letter, run) for entry in entries for run in entry.runs.values()]
    for key in keys:
        letters = grouped((_text(run.protocol.get(key)), letter) for letter, run in runs)
        if len(letters) > 1 and key not in _TOLD_ELSEWHERE:
            values = (f"{text} in {', '.join(dict.fromkeys(who))}" for text, who in letters.items())
            yield f"Protocols differ in {key}: {'; '.join(values)}."
    for entry in entries:
        deviations = [d for run in entry.runs.values() for d in run.protocol["deviations"]]
        if deviations:
            reasons = "; ".join(dict.fromkeys(deviations))
            yield f"{entry.letter} is not on the published protocol: {reasons}."
        if seen := sum(run.protocol["seen_pictures"] for run in entry.runs.values()):
            yield f"{entry.letter} was scored on pictures that it trained on ({seen})."


def _published_notes(entries: Sequence[Entry]) -> Iterator[str]:
    for label, figure, group in _figures(entries):
        letters = ", ".join(entry.letter for entry in group)
        yield f"The published {label}, for {letters}, is the authors' own: {figure.source}."
        for entry in group:
            if entry.first.protocol["arithmetic"] == "unknown":
                yield f"{entry.letter} does not record its device, which may not have used float32."
        for entry, (key, theirs) in itertools.product(group, figure.conditions.items()):
            if (ours := entry.first.protocol.get(key)) != theirs:
                values = f"{_text(ours)} here, {_text(theirs)} there"
                yield f"{entry.letter} differs from the published figure in {key}: {values}."


def _pair_notes(entries: Sequence[Entry]) -> Iterator[str]:
    for a, b in itertools.combinations(entries, 2):
        both = f"{a.letter} and {b.letter}"
        if alike(a.first, b.first):
            yield f"{both} have the same settings. Their folds are shared out in the order given."
        causes = {f: _difference(a.runs[f], b.runs[f]) for f in sorted({*a.runs} & {*b.runs})}
        for cause in dict.fromkeys(filter(None, causes.values())):
            folds = [str(f) for f in causes if causes[f] == cause]
            where = f" in fold {', '.join(folds)}" if len(folds) < len(causes) else ""
            yield f"{both} met {cause}{where}, which cannot be paired."
        if any(not (a.runs[f].data and b.runs[f].data) for f in _paired_folds(a, b)):
            yield f"{both} are paired by names and mask areas: a report has no digest of its data."


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
