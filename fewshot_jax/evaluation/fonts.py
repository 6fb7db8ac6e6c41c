"""Finds an installed font for a user's text, so that no picture shows empty boxes for a name."""

import functools
import unicodedata
from typing import NamedTuple


class Font(NamedTuple):
    family: str
    path: str


@functools.cache
def find(text: str) -> Font | None:
    """Returns None where no font has every character, or where letters change order or shape.

    Whether Matplotlib and Pillow can do the latter depends on how they were built.
    """
    if any(_needs_shaping(char) for char in text):
        return None
    return next((font for font in _installed() if {*map(ord, text)} <= _characters(font)), None)


def _needs_shaping(char: str) -> bool:
    return unicodedata.bidirectional(char) in ("R", "AL") or unicodedata.category(char)[0] == "M"


@functools.cache
def _installed() -> list[Font]:
    """Matplotlib's own default comes first. Its fonts for TeX and missing signs do not count."""
    import matplotlib
    from matplotlib.font_manager import fontManager  # It is slow to import.

    fonts = [
        Font(entry.name, entry.fname)
        for entry in sorted(fontManager.ttflist, key=lambda entry: (entry.name, entry.fname))
        if entry.style == entry.stretch == "normal" and entry.weight in range(350, 550)
        if entry.name == "DejaVu Sans" or not entry.fname.startswith(matplotlib.get_data_path())
    ]
    return sorted(fonts, key=lambda font: font.family != "DejaVu Sans")


@functools.cache
def _characters(font: Font) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        return frozenset(FT2Font(font.path).get_charmap())
    except (OSError, RuntimeError):  # It was removed after Matplotlib listed it.
        return frozenset()
