"""Which pictures make up each episode. Every sampler is a pure function of (seed, index)."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from fewshot_jax.data.splits import Lists
from fewshot_jax.errors import require
from fewshot_jax.runtime.groups import grouped


class Episode(NamedTuple):
    class_id: int
    supports: tuple[str, ...]
    queries: tuple[str, ...]


Sampler = Callable[[int], Episode]
T = TypeVar("T")

# Separate random streams, so that none of these uses affects another.
EPOCHS, TRAINING, TESTING, AUGMENTATION, ABSENCE = range(5)
_USUAL_COUNT = 500


def generator(seed: int, stream: int, index: int) -> np.random.Generator:
    return np.random.default_rng([stream, seed, index])


def shuffled(items: Sequence[T], seed: int) -> Callable[[int], T]:
    """Repeats the items without end. An epoch is one shuffled pass over them."""

    @functools.lru_cache(maxsize=4)
    def order(epoch: int) -> Int[np.ndarray, " items"]:
        return generator(seed, EPOCHS, epoch).permutation(len(items))

    return lambda index: items[order(index // len(items))[index % len(items)]]


def with_enough_pictures(lists: Lists, needed: int) -> Lists:
    """Leaves out, by name, the classes that have fewer pictures than an episode needs."""
    counts = {c: lists.size(c) for c in lists.names}
    short = ", ".join(f"{lists.names[c]} ({n})" for c, n in counts.items() if n < needed)
    pools = {c: pool for c, pool in lists.pools.items() if counts[c] >= needed}
    fewer = " Or use fewer shots." if max(counts.values(), default=0) > 1 else ""
    require(
        pools,
        f"An episode needs {needed} pictures of a class, and every class has fewer: {short}. "
        f"{lists.remedy}{fewer}",
    )
    if short:
        logging.getLogger(__name__).warning("Left out, with under %d pictures: %s", needed, short)
    lines = [line for line in lists.lines if line.class_id in pools]
    return dataclasses.replace(lists, lines=lines, pools=pools)


def _with_other_pictures(lists: Lists, shots: int) -> Lists:
    """The released samplers need only one picture besides the query, which they then repeat."""
    lists = with_enough_pictures(lists, 2)
    counts = {lists.names[c]: lists.size(c) for c in lists.pools}
    if short := ", ".join(f"{name} ({n})" for name, n in counts.items() if n <= shots):
        logging.getLogger(__name__).warning(
            "Supports must repeat, with under %d pictures: %s", shots + 1, short
        )
    return lists


def by_lines(lists: Lists, shots: int, seed: int) -> Sampler:
    """The released training sampler, which takes its queries from the lines."""
    lists = _with_other_pictures(lists, shots)
    line = shuffled(lists.lines, seed)

    def episode(index: int) -> Episode:
        query, class_id = line(index)
        rng, pool = generator(seed, TRAINING, index), lists.pools[class_id]
        supports = _others(lists, lambda: pool[rng.integers(len(pool))], query, shots)
        return Episode(class_id, supports, (query,))

    return episode


def by_classes(lists: Lists, shots: int, queries: int, seed: int) -> Sampler:
    """Draws a class uniformly, and then its pictures without replacement."""
    pools = _pools_of_copies(with_enough_pictures(lists, shots + 1))

    def episode(index: int) -> Episode:
        rng = generator(seed, TRAINING, index)
        return _without_replacement(*pools[rng.integers(len(pools))], shots, queries, rng)

    return episode


def with_absences(
    sampler: Sampler, lists: Lists, share: float, seed: int, roots: Mapping[str, int] = {}
) -> Sampler:
    """Replaces this share of the queries by pictures that do not show the episode's class.

    They come from the query's own root, since another may know the class by another name.
    """
    by_root = grouped((roots.get(i), i) for i in dict.fromkeys(line.id for line in lists.lines))
    choices = {root: {*map(lists.original, ids)} for root, ids in by_root.items()}
    pools = {c: {*map(lists.original, pool)} for c, pool in lists.pools.items()}

    def episode(index: int) -> Episode:
        drawn, rng = sampler(index), generator(seed, ABSENCE, index)
        pool = pools[drawn.class_id]

        def replace(query: str) -> str:
            root = roots.get(query)
            absent = rng.random() < share and not choices[root] <= pool
            while absent and lists.original(query) in pool:
                query = by_root[root][rng.integers(len(by_root[root]))]
            return query

        return drawn._replace(queries=tuple(map(replace, drawn.queries)))

    return episode


def balanced(lists: Lists, shots: int, queries: int, count: int, seed: int) -> list[Episode]:
    """TAFT's test episodes: the classes in turn, each with random pictures."""
    pools = _pools_of_copies(with_enough_pictures(lists, shots + 1))
    return [
        _without_replacement(*pools[i % len(pools)], shots, queries, generator(seed, TESTING, i))
        for i in range(count)
    ]


def covering(lists: Lists, sampler: str) -> int:
    """Returns a number of test episodes that leaves no class out."""
    return max(_USUAL_COUNT, len(lists.pools if sampler == "balanced" else lists.lines))


def released(lists: Lists, shots: int, count: int, seed: int) -> list[Episode]:
    """The released code's test episodes, draw for draw. Seed 0 gives the published ones."""
    lists = _with_other_pictures(lists, shots)
    rng = np.random.RandomState(seed)

    def draw(items: list[T]) -> T:
        return items[rng.choice(len(items), 1, replace=False)[0]]

    episodes, classes = [], [*lists.pools]
    for i in range(count):
        if lists.class_first or lists.in_turn:
            class_id = classes[i % len(classes)] if lists.in_turn else draw(classes)
            query = draw(lists.pools[class_id])
        else:
            query, class_id = lists.lines[i % len(lists.lines)]
        supports = _others(lists, functools.partial(draw, lists.pools[class_id]), query, shots)
        episodes.append(Episode(class_id, supports, (query,)))
    return episodes


def _others(lists: Lists, draw: Callable[[], str], query: str, count: int) -> tuple[str, ...]:
    """Draws until `count` differ from the query. As in the released code, they may repeat."""
    supports: list[str] = []
    while len(supports) < count:
        if lists.original(support := draw()) != lists.original(query):
            supports.append(support)
    return tuple(supports)


def _pools_of_copies(lists: Lists) -> list[tuple[int, list[list[str]]]]:
    """Returns each class with its different pictures, each as the list of its copies."""
    copies = {c: grouped((lists.original(i), i) for i in pool) for c, pool in lists.pools.items()}
    return [(c, [*pool.values()]) for c, pool in copies.items()]


def _without_replacement(
    class_id: int, pool: list[list[str]], shots: int, queries: int, rng: np.random.Generator
) -> Episode:
    """Takes queries and supports from opposite ends of one shuffle.

    More shots then add to the same supports and leave the queries alone. A small class repeats
    queries, never a support.
    """
    order = rng.permutation(len(pool))
    supports, rest = order[::-1][:shots], np.resize(order[:-shots], queries)
    copy = rng.integers(2**31)
    chosen = [pool[i][copy % len(pool[i])] for i in (*supports, *rest)]
    return Episode(class_id, tuple(chosen[:shots]), tuple(chosen[shots:]))
