"""The files under a data root, by names that are the same on every system."""

import heapq
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TypeVar

from fewshot_jax.errors import InputError
from fewshot_jax.reading.pictures import SUFFIXES
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.text import nfc

# A file's place under its root, in NFC. Readers reach files only through the names that a `Tree`
# lists, so a path in an annotation cannot lead elsewhere.
Name = PurePosixPath

_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_READ = (*SUFFIXES, ".json", ".txt", ".csv", ".yaml", ".yml", ".xml")  # What layouts look for.
_UNKNOWN = "%s lists pictures that are missing, unlabelled or ambiguous (%d), such as %s."
_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")


def as_name(written: str) -> Name:
    return Name(nfc(written.strip()).replace("\\", "/"))


def stem(name: Name) -> Name:
    return name.with_suffix("")


def part(text: str) -> str | None:
    """Returns the side of a tool's division that a name such as `valid` or `train2017` is on."""
    match = re.fullmatch(r"(train)(ing)?\d*|(val|valid|validation|test|testing)\d*", text.lower())
    return match and ("train" if match[1] else "test")


def part_of(folder: Name) -> str | None:
    return next(filter(None, map(part, reversed(folder.parts))), None)


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = nfc(Path(os.path.normpath(root.absolute())).name)
        entries = [*_walk(root)]
        self.paths = dict(sorted((name, path) for name, path, _ in entries))
        self._real = {name: real for name, _, real in entries}
        self._order = {name: i for i, name in enumerate(self._real)}
        self._caseless = {str(name).lower(): name for name in self.paths}
        self.pictures = self.ending(*SUFFIXES)
        photos_first = sorted(self.pictures, key=lambda name: SUFFIXES.index(name.suffix.lower()))
        self.stems = grouped((stem(name), name) for name in photos_first)

    def distinct(self, things: Iterable[_T], names: Callable[[_T], Iterable[Name]]) -> list[_T]:
        """Of things that are the same files under other names, keeps the most direct."""
        own = [(thing, [*names(thing)]) for thing in things]
        ranked = sorted(range(len(own)), key=lambda i: [self._order[name] for name in own[i][1]])
        first = {tuple(self._real[name] for name in own[i][1]): i for i in reversed(ranked)}
        return [own[i][0] for i in sorted(first.values())]

    def aliases(self, names: Iterable[Name]) -> list[Name]:
        """Returns these names, and all others that linked folders give their files."""
        real = {self._real[name] for name in names}
        return [name for name in self.paths if self._real[name] in real]

    def ending(self, *suffixes: str) -> list[Name]:
        return [name for name in self.paths if name.suffix.lower() in suffixes]

    def called(self, file_name: str) -> list[Name]:
        return [name for name in self.paths if name.name.lower() == file_name]

    def under(self, folder: Name) -> list[Name]:
        return [name for name in self.pictures if name.is_relative_to(folder)]

    def pictures_at(self, without_suffix: Name) -> list[Name]:
        return self.stems.get(without_suffix, [])

    def find(self, wanted: Name) -> Name | None:
        """Ignores case where it must, since annotations made on Windows and macOS do."""
        name = Name(posixpath.normpath(wanted))
        return name if name in self.paths else self._caseless.get(str(name).lower())

    def locate(self, written: str, folders: Iterable[Name]) -> Name | None:
        """Finds a path from the labeller's machine by its longest ending that is in a folder."""
        parts, folders = as_name(written).parts, list(folders)
        tried = (folder.joinpath(*parts[i:]) for i in range(len(parts)) for folder in folders)
        found = (self.find(name) or next(iter(self.pictures_at(name)), None) for name in tried)
        return next(filter(None, found), None)

    def listed(self, listing: Name, pictures: list[Name]) -> Iterator[Name]:
        """Yields the pictures around a list that it names in its lines, or in their first words."""
        around = ([n for n in pictures if n.is_relative_to(f)] for f in listing.parents)
        find, missing = by_ending((name, name) for name in next(filter(None, around), [])), []
        for line in files.read_lines(self.paths[listing]).values():
            named = find(line.strip("\"',;")) or find(re.split(r"[\s,;]", line)[0].strip("\"'"))
            if len(named) == 1:
                yield named[0]
            else:
                missing.append(line)
        if missing:
            _LOG.warning(_UNKNOWN, self.paths[listing], len(missing), missing[0])


def by_ending(named: Iterable[tuple[Name, _T]]) -> Callable[[str], list[_T]]:
    """Returns a search by the longest ending that two paths share, and then the shortest path."""
    index = grouped((end, (len(name.parts), x)) for name, x in named for end in _endings(name))

    def find(written: str) -> list[_T]:
        found = next(filter(None, map(index.get, _endings(as_name(written)))), [])
        least = min((depth for depth, _ in found), default=0)
        return [*dict.fromkeys(x for depth, x in found if depth == least)]

    return find


def _endings(name: Name) -> Iterator[str]:
    """Tools change a picture's format, and Windows and macOS ignore case."""
    for ending in ("/".join(name.parts[i:]) for i in range(len(name.parts))):
        bare = posixpath.splitext(ending)[0]
        yield from (ending, bare, ending.casefold(), bare.casefold())


def _walk(root: Path) -> Iterator[tuple[Name, Path, Path]]:
    """Yields each file's name, path and place in its real folder, behind the fewest links first.

    People assemble data sets from links, so these are followed unless they lead up. One folder may
    get two names, as `images` and `JPEGImages`, unless it holds links too: those would multiply.
    """
    queue, seen = [((0, 0), Name(), root, root.resolve(), tuple[Path, ...]())], set()
    while queue:
        _, above, folder, real, route = heapq.heappop(queue)
        paths = _contents(folder)
        if real in seen and any(path.is_symlink() and path.is_dir() for path in paths):
            continue
        seen.add(real)
        for path in paths:
            # A name that is not UTF-8 could not be stored as an id.
            name = above / nfc(os.fsencode(path.name).decode(errors="backslashreplace"))
            place = real / path.name
            if not path.is_dir():
                yield name, path, place
            elif not path.is_symlink():
                heapq.heappush(queue, ((len(route), len(name.parts)), name, path, place, route))
            elif not any(link.is_relative_to(path.resolve()) for link in (*route, place)):
                rank = len(route) + 1, len(name.parts)
                heapq.heappush(queue, (rank, name, path, path.resolve(), (*route, place)))


def _contents(folder: Path) -> list[Path]:
    try:
        paths = [p for p in sorted(folder.iterdir()) if p.name[0] != "." and p.name not in _LITTER]
        lost = [path for path in paths if not path.exists() and path.suffix.lower() not in _READ]
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be read ({error.strerror}), so pictures would be "
            "missing. Give yourself access, or move it out of data.root."
        ) from None
    for path in lost:
        raise InputError(f"{path} links to something that is not there. Restore or remove it.")
    return paths
