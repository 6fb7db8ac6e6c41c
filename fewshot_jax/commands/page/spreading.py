"""Predicts the pictures that nobody has labelled, in the background, those on screen first."""

import contextlib
import contextvars
import itertools
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fewshot_jax.commands.page import classes, examples, faults, masks
from fewshot_jax.commands.page.clicking import Clicks
from fewshot_jax.commands.page.predictions import Predicted
from fewshot_jax.commands.page.project import Project, stamp
from fewshot_jax.commands.page.work import Models
from fewshot_jax.errors import InputError, require
from fewshot_jax.models import locating
from fewshot_jax.runtime import files

if TYPE_CHECKING:
    from fewshot_jax.inference.segmenter import SegmentationTask, Segmenter

Examples = list[tuple[str, str]]  # The names, each with its mask's revision.

# Pictures on screen. Most of a large one's time is spent outside the model, on a single core. The
# others go one by one, which leaves more of the processor for clicks.
_AT_ONCE = 2
_LOG = logging.getLogger(__name__)


class _Stop(BaseException):
    """Ends the thread, from between two steps of the model."""


class Spreader(contextlib.AbstractContextManager["Spreader"]):
    """One thread drives the model. It takes one small step at a time, and then looks again."""

    def __init__(self, project: Project, models: Models, clicks: Clicks) -> None:
        self._project, self._models, self._clicks = project, models, clicks
        self._on_screen: Sequence[str] = ()
        self._phase, self._fault, self._stopping = "idle", "", False
        self._examples: Examples = []
        self._task: SegmentationTask | None = None
        self._identity = self._digest = self._scored = ""
        self._score: dict[str, Any] | None = None
        self._saves: list[tuple[Path, Future[None]]] = []
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=[self._run], daemon=True)

    def __enter__(self) -> Self:
        self._project.changed.set()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._project.changed.set()
        self._thread.join(2)  # A download or a compilation may take much longer.

    def look_at(self, names: Sequence[str]) -> None:
        self._on_screen = [name for name in names if name in self._project.paths]

    def retry(self) -> None:
        self._fault = ""
        self._project.changed.set()

    def save_task(self, folder: Path) -> list[str]:
        """Returns the flags with which `fewshot segment` then does what the page does."""
        self._saves.append((folder, done := Future[None]()))
        self.retry()
        done.result()
        model = self._models.folder
        return ["--task", str(folder), *["--model", str(model)] * (model != locating.bundled())]

    def status(self) -> dict[str, Any]:
        wanted, open_ = self._wanted(), [*self._open(self._project.paths)]
        digest = self._digest_of(wanted)
        left = sum(self._is_due(name, digest) for name in open_)
        phase = "learning" if self._phase == "idle" and wanted != self._examples else self._phase
        return {
            "phase": "failed" if self._fault else phase,
            "paused": self._clicks.warming,
            "fault": self._fault,
            "task": digest,
            "examples": len(wanted),
            "done": len(open_) - left,
            "total": len(open_),
            "score": self._score,
            "scores": self._project.predictions.scores,
        }

    def _run(self) -> None:
        with contextlib.suppress(_Stop), contextlib.ExitStack() as loaded:
            segmenter = None
            while self._project.changed.wait() and not self._stopping:
                self._project.changed.clear()
                try:
                    # The clicks' model goes first, since nothing else can be done without labels.
                    if not (segmenter or self._fault) and (self._wanted() or self._saves):
                        self._phase = "loading"
                        opened = self._models.segmenter(self._wait)
                        segmenter, self._identity = loaded.enter_context(opened)
                    while segmenter and not self._fault and self._step(segmenter):
                        self._wait()
                except Exception as error:
                    if not isinstance(error, faults.EXPECTED):
                        _LOG.exception("The predictions stopped.")
                    self._fault = faults.explain(error)
                    while self._saves:
                        self._saves.pop()[1].set_exception(error)
                self._phase = "idle"

    def _wait(self) -> None:
        while self._clicks.warming and not self._stopping:
            time.sleep(0.02)
        if self._stopping:
            raise _Stop

    def _step(self, segmenter: "Segmenter") -> bool:
        """Returns whether there was anything to do."""
        if self._saves:
            self._save(segmenter, *self._saves.pop())
        elif (wanted := self._wanted()) != self._examples:
            self._phase = "learning" if self._task else "compiling"
            self._learn(segmenter, wanted)
        elif not self._task:
            return False
        elif names := self._next(self._on_screen, _AT_ONCE):
            self._predict(self._task, names)
        elif self._scored != self._digest:
            self._phase = "scoring"
            self._check(self._task)
        elif names := self._next(sorted(self._project.paths, key=self._urgency), 1):
            self._predict(self._task, names)
        else:
            return False
        return True

    def _wanted(self) -> Examples:
        unreadable, confirmed = self._project.faults, self._project.labels.confirmed
        usable = {name: work for name, work in confirmed.items() if name not in unreadable}
        return [(name, usable[name].revision) for name in examples.choose(usable)]

    def _digest_of(self, chosen: Examples) -> str:
        return files.digest([self._identity, self._project.bands, chosen])[:16]

    def _learn(self, segmenter: "Segmenter", wanted: Examples) -> None:
        task, names = self._task, [name for name, _ in wanted]
        try:
            # `add` would leave out a copy of a support, and the outlier's number would then shift.
            known = dict(self._examples).values()
            if task and wanted[:-1] == self._examples and wanted[-1][1] not in known:
                for pair in examples.read(self._project, names[-1:]):
                    task = task.add(*pair)
            else:
                task = self._condition(segmenter, names) if names else None
        except InputError:
            if all(map(self._is_readable, names)) and self._wanted() == wanted:
                raise
        else:
            self._task, self._examples, self._digest = task, wanted, self._digest_of(wanted)
            self._score = self._score if task else None

    def _condition(self, segmenter: "Segmenter", names: Sequence[str]) -> "SegmentationTask":
        called = classes.names(self._project.labels.classes)
        pairs = examples.read(self._project, names)
        return segmenter.condition(pairs, names=called, mask_kind="ids", bands=self._project.bands)

    def _is_readable(self, name: str) -> bool:
        """Tells a damaged picture, which is then left out, from a fault of the model's."""
        with contextlib.suppress(InputError):
            self._project.pixels(name)
        return name not in self._project.faults

    def _save(self, segmenter: "Segmenter", folder: Path, done: Future[None]) -> None:
        """Conditions anew, since the classes may have been renamed."""
        try:
            names = [name for name, _ in self._wanted()]
            require(names, "Confirm a picture that shows a class first.")
            self._condition(segmenter, names).save(folder)
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    def _check(self, task: "SegmentationTask") -> None:
        found, self._score = task.leave_one_out, None
        if found:
            odd = None if found.outlier is None else self._examples[found.outlier][0]
            self._score = {"iou": found.iou, "classes": found.per_class, "outlier": odd}
            self._project.predictions.add_score(len(self._project.labels.confirmed), found.iou)
        self._scored = self._digest

    def _open(self, names: Iterable[str]) -> Iterator[str]:
        project = self._project
        return (n for n in names if not project.labels.latest(n) and n not in project.faults)

    def _is_due(self, name: str, digest: str) -> bool:
        known = self._project.predictions.known.get(name)
        return not known or known.task != digest

    def _next(self, names: Sequence[str], most: int) -> list[str]:
        due = (name for name in self._open(names) if self._is_due(name, self._digest))
        return [*itertools.islice(due, most)]

    def _urgency(self, name: str) -> float:
        """Pictures without any prediction go first, and then those that the gallery shows first."""
        known = self._project.predictions.known.get(name)
        return -known.uncertainty if known else -2

    def _predict(self, task: "SegmentationTask", names: Sequence[str]) -> None:
        self._phase = "predicting"
        with ThreadPoolExecutor(len(names)) as pool:
            jobs = [
                pool.submit(contextvars.copy_context().run, self._predict_one, task, name)
                for name in names
            ]
        for job in jobs:
            job.result()

    def _predict_one(self, task: "SegmentationTask", name: str) -> None:
        project = self._project
        version = stamp(path := project.paths[name])
        try:
            prediction = task.predict(path)
        except InputError:
            if self._is_readable(name) and version == stamp(path):
                raise
            return
        held = masks.present(prediction.labels)
        about = Predicted(
            files.digest([name, version, self._digest])[:16],
            *(self._digest, version, prediction.uncertainty),
            *(held, [prediction.presence[id_] for id_ in held]),
        )
        png = masks.to_png(prediction.labels, classes.legend(project.labels.classes))
        project.predictions.put(name, about, png)
        project.touch(name)
