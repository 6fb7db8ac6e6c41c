"""An `--out` folder that loses nothing: it knows which files a command wrote, by their content.

Files are stored in groups, such as one query's. The record has a line of JSON for each group, which
is appended before the files appear. So whenever a run is killed, all that it wrote is on record.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

import filelock

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.runtime import documents, files, stopping
from fewshot_jax.runtime.files import Content, content_digest

FORMAT_VERSION = 1
OVERWRITE_HELP = "goes on where files in --out would be lost, such as edited ones"
_HIDDEN = ".fewshot"
_SHOWN = 10  # Of the files that a message lists.


class Group(NamedTuple):
    files: dict[str, str]  # Each one's digest, by its path in the folder.
    note: dict[str, Any]  # What the command wants to know of them in a later run.


class Results(contextlib.AbstractContextManager["Results"]):
    """One command's files in `out` and its `subfolders`. Nothing is written before `claim`."""

    def __init__(
        self, out: Path, command: str, overwrite: bool, subfolders: Sequence[str] = ()
    ) -> None:
        require(out.is_dir() or not out.exists(), f"{out} is a file. Pass a folder as --out.")
        self.out, self.overwrite, self._subfolders = out, overwrite, subfolders
        self.groups: dict[str, Group] = {}
        self._record = out / _HIDDEN / f"{command}.jsonl"
        self._lock = filelock.FileLock(out / _HIDDEN / "lock")
        self._busy = f"Another command is using {out}. Wait for it, or give another --out."
        self._written: set[tuple[str, str]] = set()

    def __enter__(self) -> Self:
        if self._record.exists():
            with contextlib.ExitStack() as on_error:
                self._acquire()
                on_error.callback(self._lock.release)
                self._read()
                on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def exists(self, name: str) -> bool:
        return os.path.lexists(self.out / name)

    def is_ours(self, name: str) -> bool:
        """Whether the file is as a run left it. A link is a person's doing."""
        path = self.out / name
        return (name, content_digest(path)) in self._written and not path.is_symlink()

    def holds(self, name: object) -> bool:
        """Whether a name, which may come from a file, lies where this command writes."""
        return isinstance(name, str) and str(PurePath(name).parent) in (".", *self._subfolders)

    def claim(self, names: Iterable[str], stale: Sequence[str] = ()) -> None:
        """Takes the folder for a run that replaces `names` and removes `stale`, or refuses."""
        self._check(names, stale)
        if not self._lock.is_locked:
            self._acquire()
            require(not self._record.exists(), self._busy)
        for folder in ("", _HIDDEN, *self._subfolders):
            for partial in (self.out / folder).glob(f"{files.PARTIAL}*"):
                partial.unlink()

    def store(self, key: str, contents: Mapping[str, Content], note: dict[str, Any]) -> None:
        """Replaces a group. Its files appear in order, and only once all of them are whole."""
        with files.staged({self.out / name: c for name, c in contents.items()}) as partials:
            staged = dict(zip(contents, partials, strict=True))
            digests = {name: str(content_digest(partial)) for name, partial in staged.items()}
            self._check(contents)  # Again, for what was saved here while the command ran.
            with stopping.deferred():
                # The first is replaced in one step. No old file outlasts it.
                old = self.groups[key].files if key in self.groups else {}
                self._remove(old.keys() - list(contents)[:1])
                self._append(key, Group(digests, note))
                try:
                    for name, partial in staged.items():
                        partial.replace(self.out / name)
                except OSError:
                    self.discard(key)
                    raise

    def adopt(self, key: str, names: Iterable[str]) -> None:
        """Puts files on record as they are now, as if a run had written them."""
        found = {name: digest for name in names if (digest := content_digest(self.out / name))}
        self._append(key, Group(found, {}))

    def discard(self, key: str) -> None:
        """Removes a group, but for the files that were edited."""
        if key in self.groups:
            self._remove(self.groups[key].files)
            self._append(key, Group({}, {}))

    def tidy(self, order: Iterable[str] = ()) -> None:
        """Leaves the record and the subfolders the same, however many runs it took."""
        keys = dict.fromkeys([*order, *self.groups])
        lines = (_line(key, self.groups[key]) for key in keys if key in self.groups)
        files.write(self._record, b"".join(lines))
        for folder in self._subfolders:
            with contextlib.suppress(OSError):  # It holds something.
                (self.out / folder).rmdir()

    def _check(self, names: Iterable[str], stale: Sequence[str] = ()) -> None:
        if self.overwrite:
            return
        edited = [n for n in dict.fromkeys(names) if self.exists(n) and not self.is_ours(n)]
        causes = {
            "They were edited, or there is no record that this command wrote them": edited,
            "They come from other settings, and this run would contradict them": stale,
        }
        found = "".join(f"\n{cause}:{_some(lost)}" for cause, lost in causes.items() if lost)
        require(
            not found,
            f"Files in {self.out} would be lost.{found}\n"
            "Give another --out, move them, or pass --overwrite to replace or remove them.",
        )

    def _remove(self, names: Iterable[str]) -> None:
        for name in filter(self.is_ours, names):
            (self.out / name).unlink()

    def _acquire(self) -> None:
        try:
            self._record.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(self._busy) from None
        except OSError as error:
            raise InputError(f"Cannot write in {self.out} ({error}). Give another --out.") from None

    def _read(self) -> None:
        """A line that was cut short or damaged is left out. Its files then count as a person's."""
        with self._record.open(encoding="ascii", errors="replace") as lines:
            for text in lines:
                try:
                    line = documents.parse_json(text, str(self._record), "")
                except InputError:
                    continue
                match line:
                    case {"format_version": int(version)} if version > FORMAT_VERSION:
                        raise InputError(
                            f"{self._record} has format version {version}, and this release reads "
                            f"up to {FORMAT_VERSION}. Upgrade fewshot-jax."
                        )
                    case {"key": str(key), "files": dict(digests), "note": dict(note)}:
                        inside = {name: str(d) for name, d in digests.items() if self.holds(name)}
                        self._remember(key, Group(inside, note))

    def _append(self, key: str, group: Group) -> None:
        with self._record.open("ab") as file:
            file.write(b"\n" + _line(key, group))  # Apart from a line that was cut short.
        self._remember(key, group)

    def _remember(self, key: str, group: Group) -> None:
        self._written.update(group.files.items())
        self.groups.pop(key, None)
        if group.files:
            self.groups[key] = group


def _some(names: Sequence[str]) -> str:
    """Returns indented lines to end a message with, of the first few."""
    more = [f"and {len(names) - _SHOWN:,} more"] * (len(names) > _SHOWN)
    return listing([*map(repr, names[:_SHOWN]), *more])


def _line(key: str, group: Group) -> bytes:
    line = {"format_version": FORMAT_VERSION, "key": key, **group._asdict()}
    return json.dumps(line).encode() + b"\n"
