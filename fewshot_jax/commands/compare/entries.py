"""A table's rows: the folds and seeds of one experiment, and the label that tells it apart."""

import collections
import dataclasses
import json
import string
from collections.abc import Sequence
from typing import Any

from fewshot_jax.commands.compare.runs import BY_FOLD, Run, alike, unpaired

_LABEL_KEYS = 3  # At most. A note has the rest.
# The table's title or the label's first words say these, or they follow from other keys.
_UNLABELLED = {
    *BY_FOLD,
    *("benchmark", "data_set", "lists", "masks", "published", "classes", "shots"),
    *("drop_test_classes", "backbone.name", "adjusted"),
}


@dataclasses.dataclass(frozen=True)
class Entry:
    """Runs that differ only in fold and seed."""

    letter: str
    runs: list[Run]

    @property
    def first(self) -> Run:
        return min(self.runs, key=lambda run: run.fold)

    @property
    def folds(self) -> list[int]:
        return sorted({run.fold for run in self.runs})

    @property
    def seeds(self) -> list[int | None]:
        return sorted({run.seed for run in self.runs}, key=lambda seed: seed or 0)

    @property
    def varies(self) -> bool:
        """Whether another seed could score otherwise. Without training, it cannot."""
        return self.first.step != 0 or len(self.seeds) > 1

    def of(self, fold: int) -> list[Run]:
        return [run for run in self.runs if run.fold == fold]


def gather(runs: Sequence[Run]) -> list[Entry]:
    """Puts each run in the first entry that has its settings, and lacks its seed in its fold."""
    entries: list[Entry] = []
    for run in runs:
        for entry in entries:
            if all(_joins(run, own) for own in entry.runs):
                entry.runs.append(run)
                break
        else:
            lap, letter = divmod(len(entries), len(string.ascii_uppercase))
            entries.append(Entry(f"{string.ascii_uppercase[letter]}{lap or ''}", [run]))
    return entries


def title(run: Run) -> str:
    shots = f" {run.protocol['shots']}-shot" if run.measure == "mIoU" else ""
    return f"{run.method} {run.backbone}{shots}"


def distinctions(entries: Sequence[Entry]) -> list[list[str]]:
    """Returns for each the `key=value`s that set it apart from others of its method."""
    described = [_keys(entry.first) for entry in entries]
    # Lengths and episode counts vary with the fold, so they count only where nothing else does.
    keys = [
        own | _lengths(entry.first) if described.count(own) > 1 else own
        for entry, own in zip(entries, described, strict=True)
    ]
    return [
        _unusual(own, [other for other in keys if other["method"] == own["method"]]) for own in keys
    ]


def label(run: Run, distinction: Sequence[str]) -> str:
    more = [f"and {len(distinction) - _LABEL_KEYS} more"] * is_cut(distinction)
    return ", ".join([title(run), *distinction[:_LABEL_KEYS], *more])


def is_cut(distinction: Sequence[str]) -> bool:
    return len(distinction) > _LABEL_KEYS


def text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _joins(a: Run, b: Run) -> bool:
    """Two seeds of a fold must also have trained for as long, and met the same episodes."""
    if a.fold != b.fold:
        return alike(a, b)
    last = a.protocol.get("checkpoint", "").startswith("last")
    as_long = a.step == b.step or not last  # The best is anywhere.
    return alike(a, b) and a.seed != b.seed and as_long and not unpaired(a, b)


def _keys(run: Run) -> dict[str, str]:
    scoring = {
        f"eval.{'protocol' if key == 'name' else key}": value
        for key, value in run.protocol.items()
        if key not in _UNLABELLED
    }
    values = run.settings | run.protocol["adjusted"] | scoring
    known = {key: text(value) for key, value in values.items() if value != "unknown"}
    shown = {key: value for key, value in known.items() if key not in _UNLABELLED}
    return shown | {"method": run.method, "title": title(run)}


def _lengths(run: Run) -> dict[str, str]:
    step = {"step": text(run.step)} if run.step else {}
    return step | {"eval.episodes": text(run.protocol["episodes"])}


def _unusual(own: dict[str, str], group: Sequence[dict[str, str]]) -> list[str]:
    """Leaves out a value that most of the group have, so that an ablation names only its own key.

    The keys with the most different values come first.
    """
    counts = {k: collections.Counter(keys[k] for keys in group if k in keys) for k in own}
    rare = [k for k in own if k != "title" and 2 * counts[k][own[k]] <= counts[k].total()]
    repeats = {f"eval.{key}" for key in rare if own.get(f"eval.{key}") == own[key]}
    rare = [key for key in rare if key not in repeats]
    return [f"{key}={own[key]}" for key in sorted(rare, key=lambda key: -len(counts[key]))]
