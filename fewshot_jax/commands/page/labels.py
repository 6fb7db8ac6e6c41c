"""The labels folder: a person's work, and nothing that the model made alone.

What is confirmed lies in VOC's layout, so that training reads it. A mask's state is the folder that
it is in, so each change is one rename.
"""

import contextlib
import hashlib
import itertools
import os
import re
import threading
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

import filelock

from fewshot_jax.commands.page import classes, masks
from fewshot_jax.commands.page.classes import Named
from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.pictures import SUFFIXES, opened
from fewshot_jax.runtime import files
from fewshot_jax.runtime.text import folded

FORMAT_VERSION = 1
DESCRIPTION, HIDDEN = "labels.json", ".fewshot"
# Not in a file's name on Windows, where a backslash in an export could lead out of its folder.
_UNSAFE = re.compile(r'[\x00-\x1f\\<>:"|?*]')
_FOLDERS = {"draft": f"{HIDDEN}/drafts", "confirmed": "SegmentationClass"}


class Conflict(InputError):
    """A change that was made without having seen an earlier one."""


class Work(NamedTuple):
    """One mask on disk."""

    state: str
    revision: str
    classes: tuple[int, ...]
    accepted: bool  # Whether it is a prediction that was confirmed unchanged.
    time: float


class Labels(contextlib.AbstractContextManager["Labels"]):
    """Its dicts are replaced and never changed, so that any thread may read them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.classes: list[Named] = []
        self.stems: dict[str, str] = {}  # Of the files, by the picture's name.
        self.drafts: dict[str, Work] = {}
        self.confirmed: dict[str, Work] = {}
        self._changing = threading.RLock()
        self._lock = filelock.FileLock(folder / HIDDEN / "lock", thread_local=False)

    def __enter__(self) -> Self:
        described = self.folder / DESCRIPTION
        require(
            described.exists() or not any(self.folder.glob("[!.]*")),
            f"{self.folder} holds other files, and is no labels folder. Give a new --out. To start "
            "from labels that you have, pass them as --supports.",
        )
        with contextlib.ExitStack() as on_error:
            try:
                (self.folder / HIDDEN).mkdir(parents=True, exist_ok=True)
                on_error.enter_context(self._lock.acquire(blocking=False))
                self._read() if described.exists() else self._describe([], {})
            except filelock.Timeout:
                raise InputError(
                    f"Another command is using {self.folder}. Use its page, or stop it first."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot use {self.folder} ({error}). Check --out.") from None
            on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changing:
            self._lock.release()

    def latest(self, name: str) -> Work | None:
        return self.drafts.get(name) or self.confirmed.get(name)

    def revision(self, name: str) -> str:
        return work.revision if (work := self.latest(name)) else ""

    def mask_path(self, name: str, state: str) -> Path:
        return self.folder / _FOLDERS[state] / f"{self.stems[name]}.png"

    def copy_path(self, name: str) -> Path:
        return self.folder / "JPEGImages" / f"{self.stems[name]}{PurePosixPath(name).suffix}"

    def read(self, name: str, confirmed: bool = False) -> tuple[Work, bytes] | None:
        """Returns the latest mask, or the confirmed one, as a PNG."""
        with self._changing:
            work = self.confirmed.get(name) if confirmed else self.latest(name)
            return work and (work, self.mask_path(name, work.state).read_bytes())

    def save(
        self,
        name: str,
        ids: masks.Ids,
        seen: str,
        picture: bytes | None = None,
        accepted: bool = False,
    ) -> str:
        """Replaces the revision `seen`, and returns the new one. The `picture` file confirms it."""
        held = masks.present(ids)
        notes = {"Classes": " ".join(map(str, held)), "Source": "accepted" if accepted else "drawn"}
        png = masks.to_png(ids, classes.legend(self.classes), **notes)
        with self._changing:
            # A save that is tried again may have come through before.
            self._check(name, [seen, _revision("draft", png), _revision("confirmed", png)])
            require(
                {*held} <= {*classes.names(self.classes), classes.VOID},
                "The mask has a class that was removed. Undo what you drew with it.",
            )
            if name not in self.stems:
                self._describe(self.classes, with_stems(self.stems, [name]))
            if picture is not None:
                _write(self.copy_path(name), picture)
            _write(self.mask_path(name, "draft"), png)
            try:
                if picture is not None:
                    _move(self.mask_path(name, "draft"), self.mask_path(name, "confirmed"))
            finally:
                self._refresh([name])
            return self.revision(name)

    def discard(self, name: str, seen: str) -> str:
        """Removes the draft. What was confirmed before it stays."""
        with self._changing:
            self._check(name, [seen])
            if name in self.drafts:
                self.mask_path(name, "draft").unlink()
                self._refresh([name])
            return self.revision(name)

    def unconfirm(self, name: str, seen: str) -> str:
        """Makes a drawn mask a draft again, and removes one that was only accepted."""
        with self._changing:
            self._check(name, [seen])
            if work := self.confirmed.get(name):
                require(name not in self.drafts, "Confirm or discard your changes first.")
                path = self.mask_path(name, "confirmed")
                path.unlink() if work.accepted else _move(path, self.mask_path(name, "draft"))
                self._refresh([name])
            return self.revision(name)

    def set_classes(self, new: Sequence[Named], seen: Sequence[Named]) -> None:
        with self._changing:
            require(
                self.classes in ([*seen], [*new]),
                "The classes were changed in another tab. Make your change again.",
                Conflict,
            )
            work = [*self.drafts.values(), *self.confirmed.values()]
            for id_, name, _ in self.classes:
                require(
                    id_ in classes.names(new) or not any(id_ in each.classes for each in work),
                    f"“{name}” is in masks that you made. Erase it there first, or rename it.",
                )
            self._describe(new, self.stems)

    def _check(self, name: str, allowed: Collection[str]) -> None:
        require(self.revision(name) in allowed, f"{name} was changed in another tab.", Conflict)

    def _describe(self, named: Sequence[Named], stems: dict[str, str]) -> None:
        content = {"classes": classes.as_json(named), "pictures": stems}
        _write(self.folder / DESCRIPTION, files.json_bytes("labels", FORMAT_VERSION, content))
        self.classes, self.stems = [*named], stems
        self._list_classes()

    def _list_classes(self) -> None:
        path, text = self.folder / "class_names.txt", classes.listing(self.classes).encode()
        if not (path.exists() and path.read_bytes() == text):
            _write(path, text)

    def _read(self) -> None:
        saved = files.read_json(self.folder / DESCRIPTION, "labels", FORMAT_VERSION)
        try:
            self.classes, self.stems = classes.parse(saved["classes"]), dict(saved["pictures"])
            for name, stem in self.stems.items():
                plain = Path(stem).name == stem and PurePosixPath(name).suffix.lower() in SUFFIXES
                require(plain, f"{name!r} and {stem!r} are no picture and file name")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.folder / DESCRIPTION} is damaged ({error}). Restore it from a copy."
            ) from None
        self._list_classes()  # A kill may have come between the two files.
        self._refresh(self.stems)

    def _refresh(self, names: Collection[str]) -> None:
        def found(state: str, known: dict[str, Work]) -> dict[str, Work]:
            paths = {name: self.mask_path(name, state) for name in names}
            now = {name: _work(path, state) for name, path in paths.items() if path.exists()}
            return {name: work for name, work in known.items() if name not in paths} | now

        self.confirmed = found("confirmed", self.confirmed)
        self.drafts = found("draft", self.drafts)


def with_stems(stems: dict[str, str], names: Collection[str]) -> dict[str, str]:
    """Gives each name a stem. Pictures that share one, on any file system, get -2, -3 and so on."""
    stems, taken = dict(stems), {*map(folded, stems.values())}
    for name in (name for name in names if name not in stems):
        stem = _UNSAFE.sub("_", PurePosixPath(name).stem).encode()[:240].decode(errors="ignore")
        tried = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
        stems[name] = next(each for each in tried if folded(each) not in taken)
        taken.add(folded(stems[name]))
    return stems


def _revision(state: str, png: bytes) -> str:
    return f"{state}-{hashlib.sha256(png).hexdigest()[:16]}"


def _work(path: Path, state: str) -> Work:
    """The notes spare decoding each mask at the start. Another program's edit drops them."""
    png, held, accepted = path.read_bytes(), list[int](), False
    with contextlib.suppress(ValueError), opened(png, str(path)) as image:  # Shown as damaged.
        accepted, noted = image.info.get("Source") == "accepted", image.info.get("Classes")
        held = masks.present(masks.from_png(png, str(path))) if noted is None else noted.split()
    return Work(state, _revision(state, png), (*map(int, held),), accepted, path.stat().st_mtime)


def _write(path: Path, content: bytes) -> None:
    with files.staged({path: content}) as (partial,):
        with partial.open("rb+") as file:  # Or a power cut could leave an empty file in its place.
            os.fsync(file.fileno())
        partial.replace(path)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    source.replace(target)
