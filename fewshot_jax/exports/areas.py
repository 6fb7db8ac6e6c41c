"""A table of each class's area in each picture."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fewshot_jax.exports.regions import Classes, Picture, Region
from fewshot_jax.runtime import spreadsheets
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.spreadsheets import Cell


def table(classes: Classes, pictures: Iterable[Picture], counted: bool = False) -> Iterator[bytes]:
    """Has a row for an absent class too. If each region is one object, they can be `counted`."""

    def rows() -> Iterator[Sequence[Cell]]:
        yield ["picture", "class_id", "class", "pixels", "percent", *["objects"] * counted]
        for picture in pictures:
            found = grouped((region.class_id, region) for region in picture.shown)
            for id_, name in classes.items():
                regions = found.get(id_, [])
                pixels = _covered(regions, picture.size)
                percent = f"{100 * pixels / np.prod(picture.size):.4f}"
                yield [picture.name, id_, name, pixels, percent, *[len(regions)] * counted]

    return spreadsheets.lines(rows())


def _covered(regions: Sequence[Region], size: Sequence[int]) -> int:
    """Counts a pixel once where regions overlap."""
    if len(regions) < 2:
        return sum(int(np.count_nonzero(region.inside)) for region in regions)
    canvas = np.zeros(size, bool)
    for region in regions:
        left, top, width, height = region.box
        canvas[top : top + height, left : left + width] |= region.inside
    return int(np.count_nonzero(canvas))
