"""A picture's keypoints, from a table, a JSON file or one of the benchmarks' MATLAB files."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from jaxtyping import Float

from fewshot_jax import files
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.reading import tables

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|nan", re.IGNORECASE)
_OUTLINES = ("polygon", "rectangle", "circle", "line", "linestrip", "mask")  # Of labelme.
_NAMES = ("name", "label", "id")  # Of a column, in order of preference.
_SUMMARIES = ("total", "totals", "subtotal", "grandtotal", "sum", "mean", "average", "median")
_MARGIN = 1  # In pixels: MATLAB counts from 1.


class NamedPoints(NamedTuple):
    names: list[str]
    xy: Float[np.ndarray, "points 2"]


def read_keypoints(path: Path, width: int, height: int) -> NamedPoints:
    """Returns the visible points of a picture of this size. Unnamed ones are numbered from 1."""
    require(path.is_file(), f"{path} is not a file. Check the path.")
    if path.suffix.lower() == ".mat":
        found = [("", point) for point in read_matlab(path)[0]]
    elif path.suffix.lower() == ".json":
        found = _from_json(path, width, height)
    else:
        found = _from_table(path)
    visible = [(n or str(i), p) for i, (n, p) in enumerate(found, 1) if not np.isnan(p).any()]
    require(visible, f"{path} has no visible point. Mark at least one.")
    names, xy = [name for name, _ in visible], np.array([point for _, point in visible], float)
    outside = [
        f"{name}: ({x:g}, {y:g})"
        for name, (x, y) in visible
        if not (-_MARGIN <= x <= width + _MARGIN and -_MARGIN <= y <= height + _MARGIN)
    ]
    require(
        not outside,
        f"{path} has points outside the picture, which is {width} × {height}:{listing(outside)}\n"
        "Give x and then y, in the pixels of the first picture.",
    )
    require(
        xy.max() > 1 or not (xy % 1).any(),
        f"The points of {path} look like shares of the picture's sides. Give them in pixels.",
    )
    return NamedPoints(names, xy)


def read_matlab(
    path: Path,
) -> tuple[Float[np.ndarray, "points 2"], Float[np.ndarray, "2 2"] | None]:
    """Returns PF-PASCAL's or PF-WILLOW's points, NaN where hidden, and the box if there is one."""
    with path.open("rb") as file:
        try:
            saved = scipy.io.loadmat(file)
            points = np.array(saved["kps"] if "kps" in saved else saved["pts_coord"].T, float)
            box = np.array(saved["bbox"].flat[:4], float).reshape(2, 2) if "bbox" in saved else None
            return points.reshape(len(points), 2), box
        except Exception:  # SciPy has no one error for a damaged file.
            raise InputError(
                f"{path} is damaged, or has neither kps (n × 2) nor pts_coord (2 × n). "
                "Save it again, with -v7 in MATLAB."
            ) from None


def _from_json(path: Path, width: int, height: int) -> list[tuple[str, Any]]:
    text = files.read_text(path)
    try:
        document = json.loads(text)
        if isinstance(document, dict):
            size = int(document.get("imageWidth", width)), int(document.get("imageHeight", height))
            shapes = [
                s for s in document["shapes"] if (s.get("shape_type") or "polygon") not in _OUTLINES
            ]
            found = [(str(s.get("label") or ""), point) for s in shapes for point in s["points"]]
        else:
            size, found = (width, height), [("", point) for point in document]
        found = [(name, np.array(point, float).reshape(2)) for name, point in found]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"{path} is neither labelme's JSON nor a list of [x, y] ({error!r}). Save it again."
        ) from None
    require(
        size == (width, height),
        f"{path} was drawn on a picture of {size[0]} × {size[1]}, and the first picture is "
        f"{width} × {height}. Give the picture that it belongs to first.",
    )
    return found


def _from_table(path: Path) -> list[tuple[str, Any]]:
    lines = tables.read(path, lambda cells: {"x", "y"} <= {*map(tables.heading, cells)}, ",;\t ")
    if lines:
        where, cells = lines.pop(0)
        # NumPy writes its header as a comment, whose # heads no column.
        comment = cells[0] == "#" and all(len(line.cells) < len(cells) for line in lines)
        header = tables.Line(where, [*map(tables.heading, cells[comment:])])
        name = next((header.cells.index(h) for h in _NAMES if h in header.cells), None)
        x, y = tables.columns(header, ("x", "y"))
        for line in lines:
            tables.check_width(line, header)
            _refuse_summary(line, name)
    else:
        lines, name, x, y = _without_header(path), None, 0, 1
    pairs = [line._replace(cells=[line.cell(x), line.cell(y)]) for line in lines]
    hidden = [{cell.casefold() for cell in pair.cells} <= {"", "nan"} for pair in pairs]
    points = iter(tables.numbers([p for p, skip in zip(pairs, hidden, strict=True) if not skip]))
    return [
        (line.cell(name), (np.nan, np.nan) if skip else next(points))
        for line, skip in zip(lines, hidden, strict=True)
    ]


def _refuse_summary(line: tables.Line, name: int | None) -> None:
    for label in (line.cell(0), line.cell(name)):
        require(
            tables.heading(label).rstrip(":") not in _SUMMARIES,
            f"{line.where} is named {label!r}, like a summary of the others. Delete it, or rename "
            "it if it is a point.",
        )


def _without_header(path: Path) -> list[tables.Line]:
    """Every line must be x and y: a third number could come before them or after."""
    remedy = "Give x and y alone on each line, or a header that names the columns x and y."
    for separator in ";\t, ":
        lines = [x for x in tables.read(path, bool, separator) if not tables.is_comment(x.cells)]
        if all(len(x.cells) == 2 and all(map(_NUMBER.fullmatch, x.cells)) for x in lines[:1]):
            for line in lines:
                require(len(line.cells) == 2, f"{line.where} is not a point. {remedy}")
            return lines
    raise InputError(f"{lines[0].where} is not a point. {remedy}")
