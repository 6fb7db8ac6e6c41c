"""The contact sheet: the results that are most worth correcting, side by side."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from fewshot_jax.commands.segment.outputs import Entry, overlay_name
from fewshot_jax.errors import InputError
from fewshot_jax.inference import drawing
from fewshot_jax.reading import pictures
from fewshot_jax.runtime.text import printable

SHEET = "uncertain.jpg"
_MOST, _COLUMNS, _CELL, _CAPTION, _GAP = 24, 6, 256, 22, 4


def ranked(entries: Sequence[Entry]) -> list[Entry]:
    """Puts the most uncertain first. Among equals, a class is likelier to be in the earlier."""
    return sorted(
        entries, key=lambda e: (-e["uncertainty"], -max(c["presence"] for c in e["classes"]))
    )


def draw(out: Path, entries: Sequence[Entry]) -> bytes:
    """Works from the overlays in `out`, so that it covers the results of earlier runs too."""
    shown = ranked(entries)[:_MOST]
    width, height = _CELL + _GAP, _CELL + _CAPTION
    size = width * min(len(shown), _COLUMNS), height * math.ceil(len(shown) / _COLUMNS)
    sheet = Image.new("RGB", size, "white")
    for number, entry in enumerate(shown):
        row, column = divmod(number, _COLUMNS)
        sheet.paste(_cell(out, entry), (column * width + _GAP // 2, row * height))
    return drawing.encode(sheet, "JPEG")


def _cell(out: Path, entry: Entry) -> Image.Image:
    cell = Image.new("RGB", (_CELL, _CELL + _CAPTION), "white")
    caption = printable(f"{entry['uncertainty']:.2f}  {entry['labels']}")
    ImageDraw.Draw(cell).text((0, 3), caption, "black", font_size=14)
    path = out / overlay_name(entry["labels"].removesuffix(".png"))
    with contextlib.suppress(InputError), pictures.opened(path, "") as overlay:  # It may be gone.
        overlay.thumbnail((_CELL, _CELL))
        cell.paste(overlay, (0, _CAPTION))
    return cell
