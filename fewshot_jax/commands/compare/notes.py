"""What a reader must know about a table's rows. Each note is made once, for all that it fits."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from fewshot_jax.commands.compare import published
from fewshot_jax.commands.compare.entries import Entry, is_cut, text
from fewshot_jax.commands.compare.pairs import ALL_PAIRS, Pair
from fewshot_jax.commands.compare.runs import Run, alike, unpaired
from fewshot_jax.runtime.groups import grouped

# Folds are the columns, and other notes tell the rest.
_TOLD_ELSEWHERE = ("fold", "published", "deviations", "seen_classes", "seen_pictures")


def about(entries: Sequence[Entry], pairs: Sequence[Pair]) -> list[str]:
    return [
        *_protocols(entries),
        *_joined((entry, note) for entry in entries for note in _of_entry(entry)),
        *_published(entries),
        *_pairing(entries, pairs),
        *_timing(entries),
    ]


def origin(entry: Entry, distinction: Sequence[str]) -> str:
    runs = sorted({r.name: r for r in entry.runs}.values(), key=lambda r: (r.fold, r.seed or 0))
    states = itertools.groupby(
        runs, lambda r: f"step {r.step}" if r.step else f"weights {r.weights}"
    )
    names = ", ".join(f"{', '.join(run.name for run in some)} ({state})" for state, some in states)
    return f"{entry.letter} is {names}." + f" It has {', '.join(distinction)}." * is_cut(
        distinction
    )


def _letters(entries: Iterable[Entry]) -> str:
    return ", ".join(dict.fromkeys(entry.letter for entry in entries))


def _joined(notes: Iterable[tuple[Entry, str]]) -> Iterator[str]:
    for note, group in grouped((note, entry) for entry, note in notes).items():
        yield f"{_letters(group)}: {note}."


def _protocols(entries: Sequence[Entry]) -> Iterator[str]:
    for key in dict.fromkeys(key for entry in entries for key in entry.first.protocol):
        stated = ((r.protocol[key], e) for e in entries for r in e.runs if key in r.protocol)
        groups = grouped((text(value), entry) for value, entry in stated)
        if len(groups) > 1 and key not in _TOLD_ELSEWHERE:
            values = (f"{value} in {_letters(group)}" for value, group in groups.items())
            yield f"Protocols differ in {key}: {'; '.join(values)}."


def _of_entry(entry: Entry) -> Iterator[str]:
    if deviations := dict.fromkeys(d for run in entry.runs for d in run.protocol["deviations"]):
        yield f"not on the published protocol: {'; '.join(deviations)}"
    if seen := sum(entry.of(fold)[0].protocol["seen_pictures"] for fold in entry.folds):
        yield f"scored on pictures that it trained on ({seen})"
    if short := [str(f) for f in entry.folds if len(entry.of(f)) < len(entry.seeds)]:
        yield (
            f"a seed is missing in fold {', '.join(short)}. The spread is that of the seeds that "
            "have every fold"
        )


def _published(entries: Sequence[Entry]) -> Iterator[str]:
    for label, figure, group in published.beside(entries):
        yield f"The published {label}, for {_letters(group)}, is the authors' own: {figure.source}."
        yield from _joined((e, note) for e in group for note in _conditions(e.first, figure))


def _conditions(run: Run, figure: published.Figure) -> Iterator[str]:
    if run.protocol["arithmetic"] == "unknown":
        yield "the device is not recorded, and may not have used float32"
    for key, theirs in figure.conditions.items():
        if (ours := run.protocol.get(key)) != theirs:
            yield f"unlike the published figure in {key}: {text(ours)} here, {text(theirs)} there"


def _pairing(entries: Sequence[Entry], pairs: Sequence[Pair]) -> Iterator[str]:
    if len(entries) > ALL_PAIRS and pairs:
        yield "Each row is compared with the first that met the same episodes."
    yield from _joined(
        (entry, note) for i, entry in enumerate(entries) for note in _against(entry, entries[:i])
    )
    undigested = (e for a, b, _ in pairs for e in (a, b) if not all(run.data for run in e.runs))
    yield from _joined(
        (e, "paired by names and label sizes, for lack of a digest") for e in undigested
    )


def _against(entry: Entry, earlier: Sequence[Entry]) -> Iterator[str]:
    """Holds it only to the first that it could be mistaken for, and the first with its folds."""
    if twin := next((other for other in earlier if alike(other.first, entry.first)), None):
        yield f"the same settings as {twin.letter}. Runs are shared out in the order given"
    if first := next((other for other in earlier if {*other.folds} & {*entry.folds}), None):
        shared = [fold for fold in entry.folds if fold in first.folds]
        causes = grouped((unpaired(first.of(f)[0], entry.of(f)[0]), str(f)) for f in shared)
        for cause, folds in causes.items():
            where = f" in fold {', '.join(folds)}" if len(folds) < len(shared) else ""
            if cause:
                yield f"not paired with {first.letter}{where}, which met {cause}"


def _timing(entries: Sequence[Entry]) -> Iterator[str]:
    timed = ((entry, run.report["timing"]) for entry in entries for run in entry.runs)
    form = "timed on {devices} × {device}, at a batch size of {batch_size}"
    yield from _joined((entry, form.format(**timing)) for entry, timing in timed if timing)
