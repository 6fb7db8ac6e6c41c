"""One run of `fewshot segment` in its folder: what it keeps of earlier runs, and what it replaces.

A result stands while its task, its picture and its files are unchanged. So carrying on after an
interruption is no special case: the same command finds less to do.
"""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from posixpath import dirname
from typing import Any, Self

from fewshot_jax import exports
from fewshot_jax.commands.segment import outputs, queries, reels, sheet
from fewshot_jax.commands.segment.clips import Clip
from fewshot_jax.commands.segment.outputs import PREDICTIONS, SHARED, Entry, Wanted
from fewshot_jax.commands.segment.queries import Query
from fewshot_jax.commands.segment.reels import Reel
from fewshot_jax.commands.segment.sheet import SHEET
from fewshot_jax.inference.classes import Legend
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.inference.supports import Supports
from fewshot_jax.runtime import files, stopping
from fewshot_jax.runtime.results import Results
from fewshot_jax.runtime.text import encodable

_UNRECORDED = "unrecorded"  # The key of what was adopted. A query's key is the name of its mask.


def task_digest(model: files.Location, supports: Supports, how: Mapping[str, Any]) -> str:
    """Identifies all that decides a result, but for the query. `how` is given to `predict`."""
    parts = [(model / name).read_bytes() for name in ("config.json", "weights.safetensors")]
    digests = [hashlib.sha256(part).hexdigest() for part in parts]
    return files.digest([digests, supports.digest, how])


class Run(contextlib.AbstractContextManager["Run"]):
    """Refuses a folder where work would be lost, and changes none before its first result."""

    def __init__(
        self,
        results: Results,
        task: str,
        legend: Legend,
        paths: Sequence[Path],
        wanted: Wanted,
        clips: Sequence[Clip] = (),
    ) -> None:
        self._results, self._task, self._legend = results, task, legend
        self.out = results.out
        self._frames = {path: digest for clip in clips for path, digest in clip.digests().items()}
        self.queries = queries.with_stems(paths, self._earlier(), self.digest)
        self.reels = reels.named(clips, self.queries, results.groups)
        self._queries = {query.key: query for query in self.queries}
        # An export of the same task would otherwise fall behind the masks.
        formats = wanted.formats.union(filter(self._is_exported, exports.FORMATS))
        self._wanted = wanted._replace(formats=formats)
        self._version = metadata.version("fewshot-jax")
        self._summaries = [PREDICTIONS, *(SHARED[f] for f in SHARED if f in formats), SHEET]
        self._done = {key for key, query in self._queries.items() if self._stands(query)}
        self._joined = {reel.key for reel in self.reels if self._is_joined(reel)}
        self._kept = [key for key in self._others() if self._same_task(key) and self._has_mask(key)]
        self._unrecorded = [] if PREDICTIONS in results.groups else self._listed()
        self._failed: list[dict[str, str]] = []
        self._begun, self._summarised = False, 0

    def __enter__(self) -> Self:
        results = self._results
        due = [query for key, query in self._queries.items() if key not in self._done]
        names = [name for query in due for name in self._names(query)]
        names += [name for reel in self.reels for name in reel.names]
        others = [results.groups[key] for key in self._others() if not self._same_task(key)]
        stale = [name for group in others for name in group.files if results.is_ours(name)]
        results.claim([*names, *self._summaries, *self._unrecorded], stale)
        return self

    def __exit__(self, *_: object) -> None:
        if self._begun or not self.remaining:
            self._begin()
            self._summarise()
            if entries := self.entries:
                self._results.store(SHEET, {SHEET: sheet.draw(self._results.out, entries)}, {})
            self._results.tidy([*self._kept, *self._queries, *self._summaries])

    @property
    def remaining(self) -> int:
        return len(self._queries) - len(self._done) - len(self._failed)

    @property
    def entries(self) -> list[Entry]:
        """What is listed of all the task's results in the folder."""
        keys = [*self._kept, *(key for key in self._queries if key in self._done)]
        return list(map(self._entry, keys))

    def entry(self, query: Query) -> Entry | None:
        """Returns what is listed of a query that is done."""
        return self._entry(query.key) if query.key in self._done else None

    def digest(self, path: Path) -> str | None:
        return self._frames.get(path) or files.content_digest(path)

    def add(
        self, query: Query, picture: str | None, prediction: Prediction, trusted: list[int] | None
    ) -> None:
        """`picture` is the query's `digest`, from before it was read. `trusted` is a tracker's."""
        entry = outputs.entry(query.path, query.stem, prediction, self._wanted.counted)
        entry |= {} if trusted is None else {"trusted": trusted}
        contents = outputs.contents(query.stem, query.path, prediction, entry, self._wanted)
        note = {"task": self._task, "picture": picture, "version": self._version, "entry": entry}
        with stopping.deferred():
            self._begin()
            self._results.store(query.key, contents, note)
            self._done.add(query.key)

    def join(self, reel: Reel) -> list[str]:
        """Writes the files that are about a whole clip, unless they stand. Returns their names."""
        done = [query for query in reel.queries if query.key in self._done]
        if reel.key in self._joined or not done:
            return []
        self._begin()
        contents = reel.contents(self.out, done)
        self._results.store(reel.key, contents, self._reel_note(reel))
        return [*contents]

    def add_failure(self, query: Query, error: Exception) -> None:
        self._failed.append({"query": encodable(query.path), "error": encodable(error)})

    def keep_up(self) -> None:
        """Rewrites the summaries each time that they grow by a tenth, which takes linear time."""
        if self._begun and self._count() > 1.1 * self._summarised:
            self._summarise()

    def _begin(self) -> None:
        """Takes what does not stand off the lists, and then off the disk."""
        if self._begun:
            return
        results = self._results
        if self._unrecorded:
            results.adopt(_UNRECORDED, set(self._unrecorded) - set(self._summaries))
        for key in self._done:  # The picture may have moved.
            self._entry(key)["query"] = encodable(self._queries[key].path)
        self._summarise()
        outdated = [key for key in self._queries if key not in self._done]
        outdated += [reel.key for reel in self.reels if reel.key not in self._joined]
        stale = [key for key in self._others() if not self._same_task(key)]
        unwanted = [name for name in SHARED.values() if name not in self._summaries]
        for key in [SHEET, *unwanted, *stale, *outdated]:
            results.discard(key)
        self._begun = True

    def _summarise(self) -> None:
        entries, note = self.entries, {"task": self._task}
        for name, content in outputs.shared(self._legend, entries, self._wanted).items():
            self._results.store(name, {name: content}, note)
        listed = outputs.predictions(self._legend, entries, self._failed, self.remaining)
        self._results.store(PREDICTIONS, {PREDICTIONS: listed}, note)
        self._summarised = self._count()

    def _count(self) -> int:
        return len(self._kept) + len(self._queries) - self.remaining

    def _entry(self, key: str) -> Entry:
        return self._results.groups[key].note["entry"]

    def _earlier(self) -> dict[Query, str | None]:
        """Returns the queries whose results a new one may not replace, with their digests."""
        return {
            Query(Path(entry["query"]), entry["labels"].removesuffix(".png")): note["picture"]
            for key, (_, note) in self._results.groups.items()
            if (entry := note.get("entry")) and self._has_mask(key)
            if self._same_task(key) or not self._results.overwrite
        }

    def _others(self) -> list[str]:
        """Returns the keys of earlier results that this run has no query for."""
        own = {PREDICTIONS, SHEET, *SHARED.values(), *self._queries, *(r.key for r in self.reels)}
        return [key for key in self._results.groups if key not in own]

    def _same_task(self, key: str) -> bool:
        group = self._results.groups.get(key)
        return group is not None and group.note.get("task") == self._task

    def _is_exported(self, format_: str) -> bool:
        """Whether an earlier run of this task wrote the format, and left something unedited."""
        groups = self._results.groups
        written = (name for key in groups if self._same_task(key) for name in groups[key].files)
        own = (name for name in written if SHARED.get(format_, format_) in (name, dirname(name)))
        return any(map(self._results.is_ours, own))

    def _names(self, query: Query) -> list[str]:
        return outputs.names(query.stem, query.path, self._wanted)

    def _has_mask(self, key: str) -> bool:
        entry = self._results.groups[key].note.get("entry")
        return bool(entry and self._results.exists(entry["labels"]))

    def _reel_note(self, reel: Reel) -> dict[str, Any]:
        frames = files.digest([(query.key, self.digest(query.path)) for query in reel.queries])
        return {"task": self._task, "first": reel.queries[0].key, "frames": frames}

    def _is_joined(self, reel: Reel) -> bool:
        return (
            self._same_task(reel.key)
            and self._results.groups[reel.key].note == self._reel_note(reel)
            and all(query.key in self._done for query in reel.queries)
            and all(map(self._results.is_ours, reel.names))
        )

    def _stands(self, query: Query) -> bool:
        if not self._same_task(query.key):
            return False
        written, note = self._results.groups[query.key]
        return (
            note["version"] == self._version
            and written.keys() >= set(self._names(query))
            and note["picture"] is not None
            and note["picture"] == self.digest(query.path)
            and all(map(self._results.is_ours, written))
        )

    def _listed(self) -> list[str]:
        """Without a record, `predictions.json` names the results. Any may have been edited."""
        names = outputs.listed_in(self._results.out)
        return [name for name in names if self._results.holds(name) and self._results.exists(name)]
