"""Lists a command's queries, and gives each an output name that harms no other file."""

import collections
import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.commands.segment import outputs
from fewshot_jax.errors import require
from fewshot_jax.reading import frames, sequences
from fewshot_jax.runtime.text import encodable, folded

Digest = Callable[[Path], str | None]

_LOG = logging.getLogger(__name__)


class Query(NamedTuple):
    path: Path
    stem: str  # Of its results.

    @property
    def key(self) -> str:
        return folded(outputs.mask_name(self.stem))


def expand(paths: Sequence[Path], masks: Collection[Path]) -> list[Path]:
    """Replaces each folder by its own pictures, less the supports' `masks`, and drops repeats."""
    skipped = set(map(_place, masks))
    queries: dict[Path, Path] = {}
    for path in paths:
        for query in _pictures(path, skipped) if path.is_dir() else [path]:
            queries.setdefault(_place(query), query)
    require(
        any(frames.split(query)[0].exists() for query in queries.values()),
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


def check_outside(out: Path, export: Path) -> None:
    require(
        not lies_in(out, export),
        f"{out} lies in {export}, so a later run would take the results for supports. Give "
        "--out a folder outside it.",
    )


def lies_in(path: Path, folder: Path) -> bool:
    places = (_real(path), *_real(path).parents)
    return folder.is_dir() and any(place.is_dir() and place.samefile(folder) for place in places)


def with_stems(
    paths: Sequence[Path], earlier: Mapping[Query, str | None], digest: Digest
) -> list[Query]:
    """The first query with a stem keeps it, also across runs. Later ones get -2, -3 and so on.

    `earlier` has the queries whose results are in the folder, with their pictures' digests.
    """
    stems = _recorded(paths, earlier, digest)
    taken = {folded(query.stem) for query in earlier}
    reserved = taken | {folded(frames.stem(path)) for path in paths}
    numbers = collections.defaultdict[str, Iterator[int]](lambda: itertools.count(2))
    for path in (path for path in paths if path not in stems):
        key = folded(stem := frames.stem(path))
        if key in taken:
            stem += next(f"-{n}" for n in numbers[key] if f"{key}-{n}" not in reserved)
            if frames.split(path)[1] in (None, 1):  # Once for a whole video.
                _LOG.warning(
                    "%s shares its stem with another query, so it gets %s.png.", path, stem
                )
        taken.add(key)
        stems[path] = stem
    return [Query(path, stems[path]) for path in paths]


def _recorded(
    paths: Sequence[Path], earlier: Mapping[Query, str | None], digest: Digest
) -> dict[Path, str]:
    """Knows a query by its place, or else, since pictures move, by its name and content."""
    placed = {encodable(_place(query.path)): query for query in earlier}
    stems = {p: placed.pop(at).stem for p in paths if (at := encodable(_place(p))) in placed}
    moved = collections.defaultdict(list)
    for query in placed.values():
        moved[frames.stem(query.path), earlier[query]].append(query.stem)
    for path in (path for path in paths if placed and path not in stems):
        if found := moved[encodable(frames.stem(path)), digest(path)]:
            stems[path] = found.pop(0)
    return stems


def _pictures(folder: Path, skipped: Collection[Path]) -> list[Path]:
    if not (found := sequences.in_folder(folder)):
        _LOG.warning("%s holds no pictures. Its subfolders and videos are left out.", folder)
    return [path for path in found if _place(path) not in skipped]


def _place(path: Path) -> Path:
    """A link to a file is a query of its own, since it has its own name."""
    return _real(path.parent) / path.name


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` would raise on a loop of links.
