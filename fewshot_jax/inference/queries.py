"""Lists a command's queries, and gives each an output name that harms no other file."""

import itertools
import logging
import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from fewshot_jax.errors import require
from fewshot_jax.reading.pictures import SUFFIXES

_LOG = logging.getLogger(__name__)


def expand(paths: Sequence[Path], masks: Collection[Path]) -> list[Path]:
    """Replaces each folder by its own pictures, less the supports' `masks`, and drops repeats."""
    skipped = set(map(_place, masks))
    queries: dict[Path, Path] = {}
    for path in paths:
        for query in _pictures(path, skipped) if path.is_dir() else [path]:
            queries.setdefault(_place(query), query)
    require(
        any(query.exists() for query in queries.values()),
        f"There is no picture to segment at {', '.join(map(str, paths))}. Check the path: give "
        "pictures, or the folders that directly hold them.",
    )
    return list(queries.values())


def check_apart(inputs: Sequence[Path], folders: Sequence[Path]) -> None:
    """Refuses output `folders` that hold an input, by whatever link or spelling.

    Comparing file names would not do: a second run would take the first one's outputs for
    queries, and a mask that lies beside its query, unnamed in the command, would be lost.
    """
    existing = [real for folder in folders if (real := _real(folder)).is_dir()]
    for path, folder in itertools.product(inputs, existing):
        homes = (path.parent, _real(path).parent)
        require(
            not any(home.is_dir() and home.samefile(folder) for home in homes),
            f"The input {path} lies in {folder}, where results would be written and might replace "
            "it. Give --out a folder that holds no supports or queries.",
        )


def output_stems(queries: Sequence[Path]) -> list[str]:
    """The first query with a stem keeps it. Later ones get -2, -3 and so on."""
    natural, taken, stems = {folded(query.stem) for query in queries}, set(), []
    tried: dict[str, int] = {}
    for query in queries:
        stem, key = query.stem, folded(query.stem)
        if key in taken:
            numbers = itertools.count(tried.get(key, 1) + 1)
            tried[key] = next(n for n in numbers if f"{key}-{n}" not in natural)
            stem = f"{stem}-{tried[key]}"
            _LOG.warning("%s shares its stem with another query, so it gets %s.png.", query, stem)
        taken.add(key)
        stems.append(stem)
    return stems


def folded(stem: str) -> str:
    """Windows and macOS take names that differ in case, or in how an accent is spelt, for one."""
    return unicodedata.normalize("NFD", stem).casefold()


def _pictures(folder: Path, skipped: Collection[Path]) -> list[Path]:
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    found = [path for path in visible if path.suffix.lower() in SUFFIXES and not path.is_dir()]
    if not found:
        _LOG.warning("%s holds no pictures. Its subfolders are not searched.", folder)
    return [path for path in found if _place(path) not in skipped]


def _place(path: Path) -> Path:
    """A link to a file is a query of its own, since it has its own name."""
    return _real(path.parent) / path.name


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` would raise on a loop of links.
