"""Episodes as text: a line is `query class support…`. docs/data.md gives the rules."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from fewshot_jax.data.episodes import Episode
from fewshot_jax.data.names import spelling
from fewshot_jax.data.splits import Split
from fewshot_jax.errors import listing, require
from fewshot_jax.reading.layouts.tree import as_name
from fewshot_jax.reading.pictures import SUFFIXES
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped

_WORD = re.compile(r'"([^"]+)"|(\S+)')  # Not a shell's rules: FSS-1000 has `abe's_flyingfish`.


def to_text(episodes: Iterable[Episode]) -> str:
    return "".join(f"{' '.join(e.queries)} {e.class_id} {' '.join(e.supports)}\n" for e in episodes)


def read(path: Path, split: Split, shots: int, trained: Collection[str] = ()) -> list[Episode]:
    """Returns the file's episodes of this split's classes, each with up to `shots` supports.

    Of the pictures that the split does not list, it refuses those whose digests are in `trained`.
    """
    require(path.is_file(), f"eval.episode_file {path} does not exist. Check the path.")
    reader, episodes, faults, others = _Reader(split, trained), [], [], 0
    for number, line in files.read_lines(path).items():
        match [quoted or plain for quoted, plain in _WORD.findall(line)]:
            case [query, word, *supports] if supports:
                if (class_id := reader.class_id(word)) is None:
                    faults.append(f"line {number}: no fold has the class {word}")
                elif class_id in split.lists.names:
                    ids = tuple(map(reader.id, supports[:shots]))
                    episodes.append(Episode(class_id, ids, (reader.id(query),)))
                    found = reader.faults(class_id, query, supports, shots)
                    faults += [f"line {number}: {fault}" for fault in found]
                else:
                    others += 1
            case _:
                faults.append(f"line {number}: not `query class` and a support")
    require(not faults, f"{path} cannot be scored:{listing(faults)}\nCorrect it. {reader.hint()}")
    require(episodes, f"{path} has no episode of this fold's test classes. Check it, and fold.")
    log = logging.getLogger(__name__)
    if others:
        log.info("Skipped %d episodes of %s, whose classes are in other folds.", others, path)
    if short := sum(len(episode.supports) < shots for episode in episodes):
        log.warning(
            "%d episodes of %s have under %d supports, and use those they have.", short, path, shots
        )
    return episodes


class _Reader:
    """Finds the class or the picture that a word of the file means."""

    def __init__(self, split: Split, trained: Collection[str]) -> None:
        self._lists, self._records = lists, records = split.lists, split.records
        self._names = split.all_classes or lists.names
        self._numbers = {c: split.file_numbers.get(c, c) for c in self._names}
        self._classes = {spelling(name): c for c, name in self._names.items()}
        self._classes |= {str(number): c for c, number in self._numbers.items()}
        self._pools = {c: {*lists.pools.get(c, ())} for c in lists.names}
        unlisted = records.classes.keys() - {line.id for line in lists.lines}
        self._barred = {id_ for id_ in unlisted if records.picture_digest(id_) in trained}
        paths = {id_: as_name(id_).parts for id_ in records.classes}
        self._endings = grouped((p[i:], id_) for id_, p in paths.items() for i in range(len(p)))
        self._endings |= {parts: [id_] for id_, parts in paths.items()}

    def class_id(self, word: str) -> int | None:
        return self._classes.get(
            re.sub(r"^0+(?=\d+$)", "", word), self._classes.get(spelling(word))
        )

    def id(self, word: str) -> str:
        """Returns the word itself where it does not name one picture."""
        return found[0] if len(found := self._candidates(word)) == 1 else word

    def faults(self, class_id: int, query: str, supports: list[str], shots: int) -> Iterator[str]:
        shown = self._records.classes
        for word in (query, *supports[:shots]):
            if len(found := self._candidates(word)) > 1:
                yield f"{word} may be {' or '.join(found[:3])}: give its folder too"
            elif not found:
                yield f"no test picture is called {word}"
            elif found[0] in self._barred:
                yield f"{word} is a training picture"
        wanted = (
            f"{self._names[class_id]}, which is class {self._numbers[class_id]} counting from 0"
        )
        for word in supports[:shots]:  # Classes counted from 1 would be scored on empty masks.
            excused = (id_ := self.id(word)) in self._pools[class_id] or id_ in self._barred
            if id_ in shown and not excused and class_id not in shown[id_]:
                yield f"support {word} does not show {wanted}"
        for word in supports:
            if self._picture(word) == self._picture(query):  # It would give the answer away.
                same = self.id(word) == self.id(query)
                what = "the query itself" if same else f"a copy of the query {query}"
                yield f"support {word} is {what}"

    def hint(self) -> str:
        order = sorted(self._names, key=self._numbers.__getitem__)
        classes = [f"{self._numbers[c]} {self._names[c]}" for c in order]
        listed = ", ".join(classes[:20]) + ", …" * (len(classes) > 20)
        return (
            "Separate the words with spaces or tabs, and put a name that has spaces in double "
            "quotes. Name a picture by its file's stem. "
            f"Give a class by its number or its name: {listed}."
        )

    def _candidates(self, word: str) -> list[str]:
        name = as_name(word)
        bare = name.with_suffix("") if name.suffix.lower() in SUFFIXES else name
        return self._endings.get(name.parts) or self._endings.get(bare.parts, [])

    def _picture(self, word: str) -> str:
        known = (id_ := self.id(word)) in self._records.classes
        return self._records.picture_digest(self._lists.original(id_)) if known else word
