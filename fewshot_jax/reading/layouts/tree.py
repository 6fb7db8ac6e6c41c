"""The files under a data root, by names that are the same on every system."""

import collections
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.pictures import SUFFIXES
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.text import nfc

# A file's place under its root, in NFC. Readers reach files only through the names that a `Tree`
# lists, so a path in an annotation cannot lead elsewhere.
Name = PurePosixPath

_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_READ = (*SUFFIXES, ".json", ".txt", ".csv", ".yaml", ".yml", ".xml")  # What layouts look for.
_T = TypeVar("_T")


class _Entry(NamedTuple):
    name: Name
    path: Path
    real: Path  # In its real folder. A link to a file is a file of its own.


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
        self.paths = dict(sorted((entry.name, entry.path) for entry in entries))
        self._real = {entry.name: entry.real for entry in entries}
        self._order = {entry.name: i for i, entry in enumerate(entries)}
        self._caseless = {str(name).lower(): name for name in self.paths}
        self.pictures = self.ending(*SUFFIXES)
        photos_first = sorted(self.pictures, key=lambda name: SUFFIXES.index(name.suffix.lower()))
        self.stems = grouped((stem(name), name) for name in photos_first)

    def distinct(self, things: Iterable[_T], names: Callable[[_T], Iterable[Name]]) -> list[_T]:
        """Of things that are the same files under other names, keeps the most direct."""
        things, first = list(things), dict[tuple[Path, ...], int]()
        for i in sorted(
            range(len(things)), key=lambda i: [self._order[n] for n in names(things[i])]
        ):
            first.setdefault(tuple(self._real[name] for name in names(things[i])), i)
        return [things[i] for i in sorted(first.values())]

    def aliases(self, names: Iterable[Name]) -> list[Name]:
        """Returns these names, and all others that linked folders give their files."""
        real = {self._real[name] for name in names}
        return [name for name in self.paths if self._real[name] in real]

    def ending(self, *suffixes: str) -> list[Name]:
        return [name for name in self.paths if name.suffix.lower() in suffixes]

    def called(self, file_name: str) -> list[Name]:
        return [name for name in self.paths if name.name.lower() == file_name]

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

    def listed(self, listing: Name, folders: list[Name]) -> Iterator[Name]:
        """Yields the pictures that a list names in its lines, or in their first words."""
        inside = (n for n in self.pictures if any(map(n.is_relative_to, folders)))
        stems, missing = grouped((name.stem, name) for name in inside), []
        for line in files.read_lines(self.paths[listing]).values():
            for written in (line.strip("\"',;"), re.split(r"[\s,;]", line)[0].strip("\"'")):
                alike = stems.get(as_name(written).stem, [])  # In any folder, or any format.
                if found := self.locate(written, folders) or (len(alike) == 1 and alike[0]):
                    yield found
                    break
            else:
                missing.append(line)
        if missing:
            message = "%s lists pictures that are not there (%d), such as %s."
            logging.getLogger(__name__).warning(
                message, self.paths[listing], len(missing), missing[0]
            )


def _walk(root: Path) -> Iterator[_Entry]:
    """Yields the files, those behind the fewest links first.

    People assemble data sets from links, so these are followed. One folder may get two names,
    as `images` and `JPEGImages`, unless it holds links too: those would multiply without end.
    """
    queue = collections.deque([(_Entry(Name(), root, root.resolve()), tuple[Path, ...]())])
    seen: set[Path] = set()
    while queue:
        top, route = queue.popleft()
        entries, folders, links = _contents(top)
        if links and top.real in seen:
            continue
        seen.update(folders)
        yield from entries
        for link in links:
            target, behind = link.path.resolve(), (*route, link.real)
            if not any(place.is_relative_to(target) for place in behind):  # It would lead up.
                queue.append((link._replace(real=target), behind))


def _contents(top: _Entry) -> tuple[list[_Entry], list[Path], list[_Entry]]:
    """Returns the files, the real folders and the links to folders, following no link."""
    links: list[_Entry] = []
    entries, folders = [], [top]
    for folder in folders:  # It grows.
        try:
            for path in sorted(folder.path.iterdir()):
                if path.name.startswith(".") or path.name in _LITTER:
                    continue
                # A name that is not UTF-8 could not be stored as an id.
                name = nfc(os.fsencode(path.name).decode(errors="backslashreplace"))
                entry = _Entry(folder.name / name, path, folder.real / path.name)
                if path.is_dir():
                    (links if path.is_symlink() else folders).append(entry)
                    continue
                require(
                    path.suffix.lower() in _READ or path.exists(),
                    f"{path} links to something that is not there. Restore it, or remove the link.",
                )
                entries.append(entry)
        except OSError as error:
            raise InputError(
                f"{error.filename} cannot be read ({error.strerror}), so pictures would be "
                "missing. Give yourself access, or move it out of data.root."
            ) from None
    return entries, [folder.real for folder in folders], links
