"""Goes through a run's queries: the still pictures, and then each clip's frames in order."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from fewshot_jax.commands.segment.queries import Query
from fewshot_jax.commands.segment.reels import Reel
from fewshot_jax.commands.segment.run import Run
from fewshot_jax.errors import InputError
from fewshot_jax.inference.supports import Supports
from fewshot_jax.inference.views import Picture
from fewshot_jax.reading import sequences
from fewshot_jax.reading.pictures import picture_shape
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.text import printable

if TYPE_CHECKING:
    from fewshot_jax.inference.segmenter import SegmentationTask
    from fewshot_jax.inference.tracking import Tracker

_LOG = logging.getLogger(__name__)


class Loop:
    """The model loads at the first query that needs it. `how` is given to `predict`."""

    def __init__(
        self, run: Run, model: Location, read: Supports, how: Mapping[str, Any], sharpen: bool
    ) -> None:
        self._sharpen = sharpen
        self._run, self._model, self._read, self._how = run, model, read, how
        self._reader = sequences.Reader(read.reading.bands)

    def segment_all(self) -> int:
        """Returns how many queries have a result."""
        run = self._run
        if earlier := len(run.queries) - run.remaining:
            _LOG.info("An earlier run has done %d of the %d queries.", earlier, len(run.queries))
        framed = {query for reel in run.reels for query in reel.queries}
        with self._reader:
            for query in (query for query in run.queries if query not in framed):
                self._segment(query)
            for reel in run.reels:
                self._follow(reel)
        return sum(bool(run.entry(query)) for query in run.queries)

    @functools.cached_property
    def _task(self) -> "SegmentationTask":
        from fewshot_jax.commands.segment import work

        return work.condition(self._model, self._read, self._sharpen)

    def _follow(self, reel: Reel) -> None:
        run, name = self._run, printable(reel.stem)
        due = [query for query in reel.queries if not run.entry(query)]
        tracker = self._task._tracker(**self._how) if due and reel.clip.tracked else None
        count, left = len(reel.queries), len(due)
        with tqdm(desc=name, total=count, initial=count - left, unit="frame", disable=None) as bar:
            for query in reel.queries:
                if not (entry := run.entry(query)):
                    left -= 1
                    bar.update()
                elif tracker and left:  # Carries on just as if it had never stopped.
                    with Image.open(run.out / entry["labels"]) as mask:
                        picture = self._reader.read(query.path)
                        tracker.remember(picture, np.asarray(mask), entry["trusted"])
                self._segment(query, tracker)
        if written := run.join(reel):
            _LOG.info("Wrote %s.", " and ".join(str(run.out / name) for name in written))

    def _segment(self, query: Query, tracker: "Tracker | None" = None) -> None:
        run = self._run
        if not run.entry(query):
            digest = picture = None
            with self._skipped_on_fault(query):
                if query.path.is_file():  # Refuses a huge one before it is hashed.
                    picture_shape(query.path)
                digest = run.digest(query.path)
                picture = self._reader.read(query.path)
            if picture is not None:
                predict = tracker.predict if tracker else self._predictor()
                with self._skipped_on_fault(query):
                    run.add(query, digest, predict(picture), tracker.trusted if tracker else None)
            run.keep_up()
        if entry := run.entry(query):
            names = dict(self._read.legend.classes)
            scores = (f"{names[c['id']]} {c['presence']:.2f}" for c in entry["classes"])
            line = f"{query.path}: presence of {', '.join(scores)}"
            counts = [
                f"{names[c['id']]} {c['objects']}" for c in entry["classes"] if "objects" in c
            ]
            tqdm.write(printable(line + f"; count of {', '.join(counts)}" * bool(counts)))
            sys.stdout.flush()

    def _predictor(self) -> Callable[[Picture], Any]:
        return functools.partial(self._task.predict, **self._how)

    @contextlib.contextmanager
    def _skipped_on_fault(self, query: Query) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            _LOG.error("%s", printable(f"Skipped {query.path}: {error}"))
            self._run.add_failure(query, error)
