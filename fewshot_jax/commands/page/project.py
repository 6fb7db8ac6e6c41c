"""A folder's pictures, each with its labels or its prediction, and what has changed among them."""

import contextlib
import itertools
import threading
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.commands.page import classes, masks
from fewshot_jax.commands.page.classes import Named
from fewshot_jax.commands.page.labels import DESCRIPTION, HIDDEN, Conflict, Labels
from fewshot_jax.commands.page.predictions import Predictions
from fewshot_jax.errors import InputError, require
from fewshot_jax.inference.views import Picture
from fewshot_jax.reading.layouts.tree import Tree
from fewshot_jax.reading.pictures import picture_shape, read_picture
from fewshot_jax.runtime.text import encodable


class Shown(NamedTuple):
    """The mask that stands for a picture."""

    state: str
    revision: str  # Of the person's work, or else empty.
    ids: masks.Ids | None
    scores: dict[int, float]  # Only a prediction has them.


def find_pictures(folder: Path, out: Path, skipped: Collection[Path] = ()) -> dict[str, Path]:
    """Returns the pictures at any depth by their names, less any labels or results of ours."""
    require(
        not folder.is_relative_to(out),
        f"{out} holds the pictures, which are never written to. Give --out a folder of its own.",
    )
    tree, real = Tree(folder), {path.resolve() for path in skipped}
    own = [n.parent for n in tree.ending(".json") if n.name in (DESCRIPTION, "predictions.json")]
    own = [place for place in own if (folder / place / HIDDEN).is_dir()]
    names = (name for name in tree.pictures if not any(map(name.is_relative_to, own)))
    found = {str(n): tree.paths[n] for n in names if not (real and tree.paths[n].resolve() in real)}
    require(found, f"{folder} holds no pictures to label. Check the path.")
    return found


def stamp(path: Path) -> str:
    """Changes when the file does."""
    with contextlib.suppress(OSError):
        stat = path.stat()
        return f"{stat.st_size}-{stat.st_mtime_ns}"
    return ""


class Project(contextlib.AbstractContextManager["Project"]):
    def __init__(
        self, title: str, pictures: dict[str, Path], labels: Labels, bands: tuple[int, ...] = ()
    ) -> None:
        self.title, self.labels, self.bands = encodable(title), labels, bands
        if not labels.classes:
            labels.set_classes([classes.new(1, "object")], [])
        # A labelled picture that is not in the folder is shown from its copy.
        copies = {name: labels.copy_path(name) for name in labels.stems if name not in pictures}
        self.paths = pictures | {name: path for name, path in copies.items() if path.exists()}
        self.predictions = Predictions(labels.folder / HIDDEN)
        self.faults: dict[str, str] = {}
        self.changed = threading.Event()  # Wakes the predictions.
        self._boot, self._clock = uuid.uuid4().hex, itertools.count(1)
        self._touched, self._touching = dict.fromkeys(self.paths, 0), threading.Lock()
        for name, known in [*self.predictions.known.items()]:
            if name not in self.paths or known.stamp != stamp(self.paths[name]):
                self.predictions.forget(name)

    def __exit__(self, *_: object) -> None:
        self.predictions.close()

    def touch(self, name: str) -> None:
        with self._touching:
            self._touched[name] = next(self._clock)

    def news(self, cursor: str) -> tuple[str, list[dict[str, Any]]]:
        """Returns a new cursor, and the pictures that changed since this one was given out."""
        boot, _, time = cursor.partition(":")
        since = int(time) if boot == self._boot and time.isdecimal() else -1
        with self._touching:
            names, now = [n for n, at in self._touched.items() if at > since], next(self._clock)
        return f"{self._boot}:{now}", [*map(self.entry, names)]

    def entry(self, name: str) -> dict[str, Any]:
        work, predicted = self.labels.latest(name), self.predictions.known.get(name)
        mask = work or predicted
        state = work.state if work else "predicted" if predicted else "unlabelled"
        return {
            "name": name,
            "state": "unreadable" if name in self.faults else state,
            "fault": self.faults.get(name),
            "revision": mask.revision if mask else "",
            "classes": mask.classes if mask else [],
            "uncertainty": predicted.uncertainty if predicted and not work else None,
            "task": predicted.task if predicted and not work else None,
            "confirmed": name in self.labels.confirmed,  # A draft may lie over such a mask.
        }

    def path(self, name: str) -> Path:
        """A confirmed mask stays with the picture that it was drawn on, whatever the folder has."""
        if not (self.labels.latest(name) and (copy := self.labels.copy_path(name)).exists()):
            return self.paths[name]
        return copy if name in self.labels.confirmed or self._stranded(name) else self.paths[name]

    def _stranded(self, name: str) -> bool:
        """Whether the folder's picture has gone, or no longer fits the draft."""
        draft = self.labels.mask_path(name, "draft")
        with contextlib.suppress(InputError):
            return picture_shape(self.paths[name]) != picture_shape(draft)
        return True

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Gives the picture's path, and notes why the block could not read it or its mask."""
        try:
            yield self.path(name)
        except InputError as error:
            if self.faults.get(name) != encodable(error):
                self.faults[name] = encodable(error)
                self.touch(name)
                self.changed.set()
            raise

    def retry(self, name: str) -> None:
        if self.faults.pop(name, None):
            self.touch(name)
            self.changed.set()

    def pixels(self, name: str) -> Picture:
        with self.reading(name) as path:
            return read_picture(path, self.bands)

    def shape(self, name: str) -> tuple[int, int]:
        with self.reading(name) as path:
            return picture_shape(path)

    def shown(self, name: str, revision: str | None = None, confirmed: bool = False) -> Shown:
        """A person's work goes before any prediction. `revision` asks for an earlier prediction."""
        if saved := self.labels.read(name, confirmed):
            work, png = saved
            path = self.labels.mask_path(name, work.state)
            with self.reading(name):
                ids = masks.from_png(png, str(path))
                require(
                    ids.shape == self.shape(name),
                    f"{name} is no longer of its mask's size. Restore the picture, or delete "
                    f"{path} and start the command again.",
                )
            return Shown(work.state, work.revision, ids, {})
        self.review(name)
        if found := self.predictions.read(name, revision):
            known, png = found
            scores = dict(zip(known.classes, known.presence, strict=True))
            return Shown("predicted", "", masks.from_png(png, "The prediction"), scores)
        return Shown("unlabelled", "", None, {})

    def review(self, name: str) -> None:
        """Has a picture predicted again if its file has changed."""
        if (known := self.predictions.known.get(name)) and known.stamp != stamp(self.paths[name]):
            with self.editing(name):
                self.predictions.forget(name)

    def save(
        self, name: str, ids: masks.Ids, seen: str, confirm: bool, accepted: bool = False
    ) -> str:
        picture = self.path(name).read_bytes() if confirm else None
        with self.editing(name):
            return self.labels.save(name, ids, seen, picture, accepted)

    def accept(self, name: str, seen: str) -> str:
        """Confirms the very mask that the page showed, whether a prediction or a draft."""
        state, revision, ids, _ = self.shown(name, seen)
        if ids is None or revision not in ("", seen):
            raise Conflict(f"The mask of {name} has just changed. Look at it again.")
        if state == "confirmed":
            return revision
        return self.save(name, ids, revision, confirm=True, accepted=state == "predicted")

    def set_classes(self, new: Sequence[Named], seen: Sequence[Named]) -> None:
        self.labels.set_classes(new, seen)
        for name, known in [*self.predictions.known.items()]:
            if not {*known.classes} <= {*classes.names(new)}:
                self.predictions.forget(name)
                self.touch(name)
        self.changed.set()

    @contextlib.contextmanager
    def editing(self, name: str) -> Iterator[None]:
        try:
            yield
        finally:
            self.touch(name)
            self.changed.set()
