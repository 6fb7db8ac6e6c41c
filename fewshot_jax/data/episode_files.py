"""Episodes as text: a line is `query class support…`, with classes counted from 0."""

import logging
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from fewshot_jax.data.episodes import Episode
from fewshot_jax.data.splits import Split
from fewshot_jax.errors import listing, require
from fewshot_jax.runtime import files


def to_text(episodes: Iterable[Episode]) -> str:
    return "".join(f"{' '.join(e.queries)} {e.class_id} {' '.join(e.supports)}\n" for e in episodes)


def read(path: Path, split: Split, shots: int, trained: Collection[str] = ()) -> list[Episode]:
    """Returns the file's episodes of this split's classes, each with up to `shots` supports.

    Of the pictures that the split does not list, it refuses those whose digests are in `trained`.
    """
    require(path.is_file(), f"eval.episode_file {path} does not exist. Check the path.")
    episodes, faults = [], []
    pools = {c: {*split.lists.pools.get(c, ())} for c in split.lists.names}
    unlisted = split.records.classes.keys() - {line.id for line in split.lists.lines}
    barred = {id_ for id_ in unlisted if split.records.picture_digest(id_) in trained}
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        match line.split():
            case []:
                pass
            case [query, class_id, *supports] if class_id.isdecimal() and supports:
                if int(class_id) in split.lists.names:
                    episodes.append(Episode(int(class_id), tuple(supports[:shots]), (query,)))
                    found = _faults(episodes[-1], supports, split, pools[int(class_id)], barred)
                    faults += [f"line {number}: {fault}" for fault in found]
            case _:
                faults.append(f"line {number}: not `query class` and a support")
    require(not faults, f"{path} cannot be scored:{listing(faults)}\nCorrect it.")
    require(episodes, f"{path} has no episode of this fold's test classes. Check it, and fold.")
    if short := sum(len(episode.supports) < shots for episode in episodes):
        logging.getLogger(__name__).warning(
            "%d episodes of %s have under %d supports, and use those they have.", short, path, shots
        )
    return episodes


def _faults(
    episode: Episode, listed: list[str], split: Split, pool: set[str], barred: set[str]
) -> Iterator[str]:
    """`listed` has all of the line's supports, including those beyond the episode's shots."""
    (class_id, supports, (query,)), known = episode, split.records.classes
    yield from (f"no test picture {i}" for i in (query, *supports) if i not in known)
    yield from (f"{i} is a training picture" for i in (query, *supports) if i in barred)
    name = split.lists.names[class_id]
    for i in supports:  # Classes counted from 1 would otherwise be scored against empty masks.
        if i in known and i not in pool and i not in barred and class_id not in known[i]:
            yield f"support {i} does not show {name}, which is class {class_id} counting from 0"

    def picture(id_: str) -> str:
        return split.records.picture_digest(split.lists.original(id_)) if id_ in known else id_

    for i in listed:
        if picture(i) == picture(query):  # Such a support would give the answer away.
            what = "the query itself" if i == query else f"a copy of the query {query}"
            yield f"support {i} is {what}"
