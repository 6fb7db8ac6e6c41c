"""A run's `metrics.jsonl` and TensorBoard events, with one whole line for each logged step."""

import contextlib
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location

_METRICS = "metrics.jsonl"
_PUBLISH_SECONDS = 60


class Logbook:
    """Nothing can be appended to in a bucket, so its files are written locally and copied there."""

    def __init__(self, workdir: Location, start: int) -> None:
        self._workdir, self._start = workdir, start
        self.folder = workdir if isinstance(workdir, Path) else Path(tempfile.mkdtemp())
        self._events: EventsWriter | None = None
        self._copied: dict[Path, int] = {}  # Each file's size when it was last copied.
        self._published = time.monotonic()
        if (workdir / _METRICS).exists():  # A resumed run logs the later steps again.
            self._rewrite([line for line in _read(workdir / _METRICS) if line["step"] <= start])

    def append(self, step: int, values: dict[str, float]) -> None:
        with (self.folder / _METRICS).open("a") as lines:
            lines.write(json.dumps({"step": step, **values}) + "\n")
        self._plot(step, values)
        if time.monotonic() - self._published > _PUBLISH_SECONDS:
            self.publish()

    def amend(self, step: int, values: dict[str, float]) -> None:
        """Adds values to the last line, which is this step's."""
        lines = {line["step"]: line for line in _read(self.folder / _METRICS)}
        lines[step] = lines.get(step, {"step": step}) | values
        self._rewrite([*lines.values()])
        self._plot(step, values)

    def publish(self) -> None:
        if self.folder != self._workdir:
            for path in filter(Path.is_file, self.folder.rglob("*")):
                if self._copied.get(path) != (size := path.stat().st_size):
                    target = self._workdir / path.relative_to(self.folder).as_posix()
                    files.write(target, path.read_bytes())
                    self._copied[path] = size
        self._published = time.monotonic()

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):  # It is flushed, or the flush has raised this.
                self._events.close()
        if self.folder != self._workdir:
            self.publish()
            shutil.rmtree(self.folder)

    def _rewrite(self, lines: list[dict[str, Any]]) -> None:
        files.write(self.folder / _METRICS, "".join(f"{json.dumps(line)}\n" for line in lines))

    def _plot(self, step: int, values: dict[str, float]) -> None:
        """Writes in this thread: a full disk would end `SummaryWriter`'s own, and hang the run."""
        if not self._events:
            self._events = EventsWriter(str(self.folder / "events"))
            restart = SessionLog(status=SessionLog.START)  # TensorBoard drops what came later.
            self._events.write_event(Event(step=self._start + 1, session_log=restart))
        for name, value in values.items():
            self._events.write_event(
                Event(wall_time=time.time(), step=step, summary=scalar(name, value))
            )
        self._events.flush()


def _read(path: Location) -> list[dict[str, Any]]:
    """Leaves out any line that a crash tore."""
    lines = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            lines.append(json.loads(line))
    return lines
