"""Takes supports from a whole export, in any layout that training reads."""

import collections
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from fewshot_jax.errors import require
from fewshot_jax.reading import labelled, layouts
from fewshot_jax.reading.labelled import Labelled
from fewshot_jax.reading.layouts.tree import Tree
from fewshot_jax.reading.masks import Key

MOST = 64  # Pictures of one export. The pixels and features of each stay in memory.

_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")


class Export(NamedTuple):
    root: Path
    layout: str = "auto"
    stated: layouts.Stated = layouts.UNSTATED

    def files(self) -> list[Path]:
        return [*Tree(self.root).paths.values()] if self.root.is_dir() else []

    def annotations(self, mask_kind: str) -> list[Path]:
        tree = Tree(self.root)
        layout = layouts.choose(tree, self.layout, self.stated)
        found = layouts.scan(tree, layout, mask_kind, self.stated)
        return [tree.paths[item.annotation] for item in found.items]

    def read(
        self, mask_kind: str, drawn_on: str, rectangles: str, keep: Callable[[Labelled], _T]
    ) -> list[_T]:
        """Returns what `keep` makes of each picture that is chosen."""
        each = labelled.read_export(
            self.root, self.layout, mask_kind, drawn_on, self.stated, rectangles
        )
        return _shared_out(each, keep, self.root)


def _shared_out(each: Iterable[Labelled], keep: Callable[[Labelled], _T], root: Path) -> list[_T]:
    """Once `MOST` are kept, a picture of a rarer class takes the place of the most dispensable."""
    kept: list[tuple[list[Key | None], _T]] = []
    counts, total = collections.Counter[Key | None](), 0

    def rarest(keys: list[Key | None]) -> int:
        return min(counts[key] for key in keys)

    for one in each:
        total += 1
        keys: list[Key | None] = [*one.labels.keys] or [None]  # Empty masks get a share too.
        if len(kept) == MOST:
            spare = max(reversed(range(MOST)), key=lambda i: rarest(kept[i][0]))
            if rarest(keys) + 1 >= rarest(kept[spare][0]):
                require(
                    rarest(keys) or not one.labels.keys,
                    f"{root} has more classes than {MOST} of its pictures show, which is the most "
                    "that are taken as supports. Export only the classes that you need.",
                )
                continue
            counts.subtract(kept.pop(spare)[0])
        kept.append((keys, keep(one)))
        counts.update(keys)
    if total > MOST:
        _LOG.warning(
            "%s has %d labelled pictures, and %d are taken as supports, shared among the classes. "
            "To learn from them all, train on it: see docs/own-data.md.",
            *(root, total, MOST),
        )
    return [made for _, made in kept]
