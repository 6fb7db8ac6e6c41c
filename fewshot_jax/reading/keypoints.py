"""A picture's keypoints, from a table, a JSON file or one of the benchmarks' MATLAB files."""

import itertools
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy  # It imports each of its parts on first use.
from jaxtyping import Float

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.reading import tables
from fewshot_jax.reading.instances import understood
from fewshot_jax.runtime import documents, files
from fewshot_jax.runtime.text import nfc

Points: TypeAlias = Float[np.ndarray, "points 2"]

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|nan?", re.IGNORECASE)
_AXES = (("x", "y"), ("col", "row"), ("column", "row"))
_NAMES = ("name", "label", "id", "keypoint")  # Of a column, in order of preference.
_VISIBILITIES = ("visible", "visibility", "v")  # The last is COCO's.
# Spreadsheets write true and false in their own language.
_SHOWN = re.compile(r"|t|true|y|yes|x|visible|wahr|ja|vrai|oui|verdadero|vero|waar")
_HIDDEN = re.compile(r"f|false|n|no|hidden|invisible|falsch|nein|faux|non|falso|onwaar")
_SUMMARIES = ("total", "totals", "subtotal", "grandtotal", "sum", "mean", "average", "median")
_MARGIN = 1  # In pixels: MATLAB counts from 1.
_PADDING = (-1, -1)
_LOG = logging.getLogger(__name__)


class NamedPoints(NamedTuple):
    names: list[str]
    xy: Points


def read_keypoints(path: Path, width: int, height: int) -> NamedPoints:
    """Returns the visible points of a picture of this size. Unnamed ones are numbered from 1."""
    require(path.is_file(), f"{path} is not a file. Check the path.")
    if path.suffix.lower() == ".mat":
        found = [("", point) for point in read_matlab(path)[0]]
    elif path.suffix.lower() == ".json":
        found = _from_json(path, width, height)
    else:
        found = _from_table(path)
    visible = [
        (nfc(name) or str(i), point)
        for i, (name, point) in enumerate(found, 1)
        if not np.isnan(point).any() and tuple(point) != _PADDING
    ]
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
        xy.max() > 1.5 or not (xy % 1).any(),  # A share may overshoot the edge too.
        f"The points of {path} look like shares of the picture's sides. Give them in pixels.",
    )
    return NamedPoints(names, xy)


def read_matlab(path: Path) -> tuple[Points, Float[np.ndarray, "2 2"] | None]:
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
    document = documents.parse_json(path.read_bytes(), path, "Save it again.")
    remedy = "Give one of those, or a table."
    with understood(path, "is neither labelme's JSON nor a list of [x, y]", remedy):
        if isinstance(document, dict):
            size = int(document.get("imageWidth", width)), int(document.get("imageHeight", height))
            shapes = filter(_marks_points, document["shapes"])
            found = [(str(s.get("label") or ""), point) for s in shapes for point in s["points"]]
        else:
            size, found = (width, height), [("", point) for point in document]
        found = [(name, np.array(point, float).reshape(2)) for name, point in found]
    require(
        size == (width, height),
        f"{path} was drawn on a picture of {size[0]} × {size[1]}, and the first picture is "
        f"{width} × {height}. Give the picture that it belongs to first.",
    )
    return found


def _marks_points(shape: dict[str, Any]) -> bool:
    """No outline has a single point, whatever a tool calls its kinds of shape."""
    kind = tables.heading(shape.get("shape_type") or "")
    return kind in ("point", "points") or len(shape["points"]) == 1


def _from_table(path: Path) -> list[tuple[str, Any]]:
    lines = tables.read(path, _axes)
    if lines:
        header, *rows = lines
        # NumPy writes its header as a comment, whose # heads no column.
        comment = header.cells[0] == "#" and all(len(r.cells) < len(header.cells) for r in rows)
        header = header._replace(cells=[*map(tables.heading, header.cells[comment:])])
        name, visible = _column(header, _NAMES), _column(header, _VISIBILITIES)
        x, y = tables.columns(header, _axes(header.cells))
        for row in rows:
            tables.check_width(row, header)
            _refuse_summary(row, name)
            require(
                len(row.cells) > 1 or not re.search(r"\d[\s,;]+\d", row.cell(0)),
                f"{row.where} is one cell. Separate its columns as the header's are.",
            )
    else:
        rows = lines = _without_header(path)
        name, visible, x, y = None, None, 0, 1
    if name is None and any(b.number > a.number + 1 for a, b in itertools.pairwise(lines)):
        _LOG.warning(
            "%s has empty lines among its points, and they take no number. For a hidden point to "
            "keep its number, write nan as its x and y.",
            path,
        )
    pairs = [row._replace(cells=[row.cell(x), row.cell(y)]) for row in rows]
    hidden = [_hidden(p, row.cell(visible)) for p, row in zip(pairs, rows, strict=True)]
    points = iter(tables.numbers([p for p, skip in zip(pairs, hidden, strict=True) if not skip]))
    return [
        (row.cell(name), (np.nan, np.nan) if skip else next(points))
        for row, skip in zip(rows, hidden, strict=True)
    ]


def _axes(cells: list[str]) -> tuple[str, ...]:
    """Returns the headings of x and y, or nothing if these cells are no header."""
    headings = {*map(tables.heading, cells)}
    return next((axes for axes in _AXES if headings.issuperset(axes)), ())


def _column(header: tables.Line, headings: tuple[str, ...]) -> int | None:
    return next((header.cells.index(h) for h in headings if h in header.cells), None)


def _hidden(xy: tables.Line, visible: str) -> bool:
    word = visible.casefold()
    if {cell.casefold() for cell in xy.cells} <= {"", "nan", "na"} or _HIDDEN.fullmatch(word):
        return True
    require(
        _SHOWN.fullmatch(word) or re.fullmatch(r"-?\d+([.,]\d*)?(e[-+]\d+)?", word),
        f"{xy.where} has {visible!r} for whether the point is visible. Write 1 or 0.",
    )
    return not _SHOWN.fullmatch(word) and float(word.replace(",", ".")) <= 0


def _refuse_summary(line: tables.Line, name: int | None) -> None:
    for label in (line.cell(0), line.cell(name)):
        require(
            tables.heading(label).rstrip(":") not in _SUMMARIES,
            f"{line.where} is named {label!r}, like a summary of the others. Delete it, or rename "
            "it if it is a point.",
        )


def _without_header(path: Path) -> list[tables.Line]:
    """Every line must be x and y: a third number could come before them or after."""
    found = tables.read(path, lambda cells: len(cells) == 2 and all(map(_NUMBER.fullmatch, cells)))
    lines = [line for line in found if not tables.is_comment(line.cells)]
    points = {line.number for line in lines if len(line.cells) == 2}
    for number, text in enumerate(files.read_text(path).split("\n"), 1):
        require(
            number in points or re.fullmatch(r'[\s,;"]*(#(\s.*)?)?', text),
            f"Line {number} of {path} is not a point. Give x and y alone on each line, or a header "
            "that names the columns x and y.",
        )
    require(
        not lines or lines[0].cells != ["0", "1"],
        f"{path} starts with 0 and 1, which could be a point or pandas' header. Add a header "
        "that names the columns x and y.",
    )
    return lines
