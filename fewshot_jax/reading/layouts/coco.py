"""COCO's instance JSON, as COCO, CVAT, Roboflow, Label Studio, FiftyOne and labelme write it."""

import functools
from pathlib import Path

import numpy as np

from fewshot_jax.errors import require
from fewshot_jax.reading import instances
from fewshot_jax.reading.layouts import sheets
from fewshot_jax.reading.layouts.items import join
from fewshot_jax.reading.masks import WRITER, Frame, Labels

_UPRIGHT = ("Label Studio", WRITER)  # The contributors known to apply an EXIF orientation.


def read(path: Path) -> list[sheets.Sheet]:
    content = instances.load(path, boxes=True)
    draw = functools.partial(_draw, path, content)
    return [sheets.Sheet([p.file_name], functools.partial(draw, p)) for p in content.pictures]


def _draw(
    path: Path, content: instances.Instances, entry: instances.Picture, frame: Frame
) -> Labels:
    if not entry.shapes:
        return Labels({}, np.zeros(frame.shape, bool))
    where = f"{entry.file_name} in {path}"
    drawn = sheets.draw([entry.shapes], entry.size, where, frame.prompted)
    if content.contributor in _UPRIGHT:
        require(
            frame.orientation < 5 or entry.size == frame.shape,
            f"{where} is not the size of its picture, which an EXIF orientation turns. "
            "Label Studio distorts the outlines of such pictures: export as JSON instead.",
        )
        frame = frame._replace(drawn_on="upright")
    masks = join((name, drawn.masks[c]) for c, name in enumerate(content.names) if c in drawn.masks)
    with instances.understood(where):
        void = functools.reduce(lambda a, b: a & ~b, masks.values(), instances.unplaced(entry))
    prompts = tuple((content.names[c], prompt) for c, prompt in drawn.prompts)
    return frame.fit(Labels(masks, void, prompts=prompts), where)
