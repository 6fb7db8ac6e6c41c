"""What the model made of each picture. It is kept apart from the labels, and can be made again."""

import collections
import contextlib
import json
import sqlite3
import threading
from pathlib import Path
from typing import NamedTuple

_REPLACED = 200  # Masks that stay at hand after a newer one came, as a page may still show them.
_TABLES = """
pragma synchronous = off;
create table if not exists masks (name text primary key, about text, png blob);
create table if not exists scores (confirmed integer primary key, iou real);
"""


class Predicted(NamedTuple):
    revision: str  # Stands for the task and the picture's file.
    task: str
    stamp: str
    uncertainty: float
    classes: list[int]
    presence: list[float]  # Of those classes.


class Predictions:
    def __init__(self, folder: Path) -> None:
        self._lock, path = threading.Lock(), folder / "predictions-1.sqlite"
        self._replaced = collections.OrderedDict[str, bytes]()
        try:
            self._open(path)
        except (sqlite3.DatabaseError, ValueError, TypeError):  # It is damaged.
            self.close()
            path.unlink()
            self._open(path)

    def _open(self, path: Path) -> None:
        self._base = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._base.executescript(_TABLES)
        rows = self._base.execute("select name, about from masks")
        self.known = {name: Predicted(*json.loads(about)) for name, about in rows}
        self.scores: list[tuple[int, float]] = self._scores()

    def close(self) -> None:
        with self._lock:
            self._base.close()

    def read(self, name: str, revision: str | None = None) -> tuple[Predicted, bytes] | None:
        """Returns what is known now, with the PNG of that `revision`, or else of the latest."""
        with self._lock:
            if not (known := self.known.get(name)):
                return None
            if revision in (None, known.revision):
                return known, self._png(name)
            return (known, self._replaced[revision]) if revision in self._replaced else None

    def put(self, name: str, predicted: Predicted, png: bytes) -> None:
        with self._lock:
            if old := self.known.get(name):
                self._replaced[old.revision] = self._png(name)
                if len(self._replaced) > _REPLACED:
                    self._replaced.popitem(last=False)
            row = name, json.dumps(predicted), png
            self._base.execute("replace into masks values (?, ?, ?)", row)
            self.known[name] = predicted

    def forget(self, name: str) -> None:
        with self._lock:
            self.known.pop(name, None)
            with contextlib.suppress(sqlite3.OperationalError):  # A full disk. It is stale anyway.
                self._base.execute("delete from masks where name = ?", (name,))

    def add_score(self, confirmed: int, iou: float) -> None:
        with self._lock:
            self._base.execute("delete from scores where confirmed >= ?", (confirmed,))
            self._base.execute("insert into scores values (?, ?)", (confirmed, iou))
            self.scores = self._scores()

    def _scores(self) -> list[tuple[int, float]]:
        return self._base.execute("select * from scores order by confirmed").fetchall()

    def _png(self, name: str) -> bytes:
        return self._base.execute("select png from masks where name = ?", (name,)).fetchone()[0]
