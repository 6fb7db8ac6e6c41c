"""Tables of each class's area in each picture, and of each object's."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fewshot_jax.exports.regions import Classes, Picture, Region
from fewshot_jax.runtime import spreadsheets
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.spreadsheets import Cell


def table(classes: Classes, pictures: Iterable[Picture], counted: bool = False) -> Iterator[bytes]:
    """Has a row for an absent class too. If each region is one object, they can be `counted`."""

    def rows() -> Iterator[Sequence[Cell]]:
        yield [
            "picture",
            "class_id",
            "class",
            "pixels",
            "percent",
            *["objects", "object_pixels"] * counted,
        ]
        for picture in pictures:
            found = grouped((region.class_id, region) for region in picture.shown)
            for id_, name in classes.items():
                regions = found.get(id_, [])
                pixels = _covered(regions, picture.size)
                percent = f"{100 * pixels / np.prod(picture.size):.4f}"
                each: list[Cell] = []
                if counted:
                    each = [len(regions), " ".join(str(_area(region)) for region in regions)]
                yield [picture.name, id_, name, pixels, percent, *each]

    return spreadsheets.lines(rows())


def objects(classes: Classes, pictures: Iterable[Picture]) -> Iterator[bytes]:
    def rows() -> Iterator[Sequence[Cell]]:
        box = "left", "top", "width", "height"
        yield ["picture", "object", "class_id", "class", "pixels", *box, "score"]
        for picture in pictures:
            for number, one in enumerate(picture.shown, 1):
                score = "" if one.score is None else f"{one.score:.4f}"
                name = classes[one.class_id]
                yield [picture.name, number, one.class_id, name, _area(one), *one.box, score]

    return spreadsheets.lines(rows())


def _area(region: Region) -> int:
    return int(np.count_nonzero(region.inside))


def _covered(regions: Sequence[Region], size: Sequence[int]) -> int:
    """Counts a pixel once where regions overlap."""
    if len(regions) < 2:
        return sum(map(_area, regions))
    canvas = np.zeros(size, bool)
    for region in regions:
        left, top, width, height = region.box
        canvas[top : top + height, left : left + width] |= region.inside
    return int(np.count_nonzero(canvas))
