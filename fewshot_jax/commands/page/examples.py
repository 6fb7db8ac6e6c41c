"""Chooses which of the confirmed pictures the model learns from."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from fewshot_jax.commands.page import classes, masks
from fewshot_jax.commands.page.labels import Work
from fewshot_jax.commands.page.project import Project
from fewshot_jax.runtime.groups import grouped

MOST = 32  # Or one for each class. A round's wait grows with them.


def choose(confirmed: Mapping[str, Work]) -> list[str]:
    """Returns names in the order of their confirmation, or none if no mask has a class.

    The classes take turns, and so do the empty masks. The latest corrections teach the most. Of
    the accepted masks the first are taken, so that accepting more starts no new round.
    """

    def rank(name: str) -> tuple[bool, float]:
        work = confirmed[name]
        return work.accepted, work.time if work.accepted else -work.time

    shown = {
        name: {*confirmed[name].classes} - {classes.VOID} for name in sorted(confirmed, key=rank)
    }
    pools = grouped((id_, name) for name, ids in shown.items() for id_ in sorted(ids) or [0])
    turns = itertools.chain.from_iterable(itertools.zip_longest(*pools.values()))
    chosen = [*dict.fromkeys(filter(None, turns))][: max(MOST, len(pools))]
    return sorted(chosen, key=lambda name: (confirmed[name].time, name)) if any(pools) else []


def read(project: Project, names: Sequence[str]) -> Iterator[tuple[Path, Image.Image]]:
    """Yields the confirmed masks with their pictures. A damaged mask is noted, and raises."""
    legend = classes.legend(project.labels.classes)
    for name in names:
        state, _, ids, _ = project.shown(name, confirmed=True)
        if ids is not None and state == "confirmed":
            yield project.path(name), masks.as_support(ids, f"The mask of {name}", legend)
