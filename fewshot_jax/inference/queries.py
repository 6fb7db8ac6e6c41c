"""Runs a conditioned model on queries: whole or in tiles, and in batches where that helps."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.inference import closer, conditioning, scales, sharpening, tiles
from fewshot_jax.inference.conditioning import Conditioned, Conditioning, Encoded
from fewshot_jax.inference.looks import Look
from fewshot_jax.inference.pairs import as_source
from fewshot_jax.inference.tiles import Canvas, Tiles, Window
from fewshot_jax.inference.views import Picture
from fewshot_jax.inference.voting import Found
from fewshot_jax.reading.pictures import Bands, read_picture
from fewshot_jax.reading.squashing import squash_picture
from fewshot_jax.runtime import devices

_BATCH = 8


class _Pass(NamedTuple):
    """One picture at one scale, for the classes that need that scale."""

    picture: Picture
    zoom: int  # Its count of tiles.
    channels: list[int]
    canvas: Canvas
    probed: Encoded | None  # The whole picture, if choosing the scale has encoded it.


_Job = tuple[_Pass, Window]


def batch_size() -> int:
    """One picture already keeps a CPU busy."""
    return 1 if devices.platform() == "cpu" else _BATCH


def read(query: Any, bands: Bands) -> Picture:
    return read_picture(as_source(query), bands)


def read_ahead(queries: Iterable[Any], batch: int, bands: Bands) -> Iterator[list[Picture]]:
    """Yields batches, while the next is decoded. A fault is raised after the pictures before it."""
    with futures.ThreadPoolExecutor(1) as pool:

        def start(query: Any) -> futures.Future[Picture]:
            future = pool.submit(read, query, bands)
            if not isinstance(query, str | os.PathLike):  # Its owner may reuse it for the next.
                futures.wait([future])
            return future

        started = map(start, queries)
        ahead = [*itertools.islice(started, batch)]
        while due := ahead:
            ahead = [*itertools.islice(started, batch)]
            good = [*itertools.takewhile(lambda future: not future.exception(), due)]
            yield [future.result() for future in good]
            for future in due[len(good) :]:
                future.result()


def find(
    task: Conditioning, pictures: Sequence[Picture], tiling: Tiles, whole: Encoded | None = None
) -> list[list[Found]]:
    """Returns what the model makes of each class in each picture. A lone one may come encoded."""
    plans = [_plan(task, picture, tiling, [whole] if whole else []) for picture in pictures]
    jobs = [
        (each, window)
        for plan in plans
        for each in plan
        for window in tiles.windows(each.picture.shape[:2], each.zoom)
    ]
    _run(task, dict(enumerate(task.classes)), jobs)
    found = [
        {
            channel: _closely(task, channel, p, each) if tiling == "auto" and p.zoom > 1 else each
            for p in plan
            for channel, each in zip(p.channels, p.canvas.found(), strict=True)
        }
        for plan in plans
    ]
    return [[each[channel] for channel in sorted(each)] for each in found]


def _closely(task: Conditioning, channel: int, tiled: _Pass, found: Found) -> Found:
    """Looks at no more places than there were tiles."""
    if not (near := task.closer(task.classes[channel])):
        return found
    shape, count = tiled.picture.shape[:2], round(tiled.zoom * near.zoom)
    most = len(tiles.windows(shape, tiled.zoom))
    windows = closer.windows(found.margins[0], shape, max(shape) / count, most)
    again = _Pass(tiled.picture, count, [channel], Canvas(shape, count, found), None)
    _run(task, {channel: near.conditioned}, [(again, window) for window in windows])
    return again.canvas.found()[0]


def _run(task: Conditioning, classes: Mapping[int, Conditioned], jobs: Sequence[_Job]) -> None:
    batch = batch_size() if len(jobs) > 1 else 1
    for start in range(0, len(jobs), batch):
        _run_batch(task, classes, jobs[start : start + batch], batch)


def _run_batch(
    task: Conditioning, classes: Mapping[int, Conditioned], jobs: Sequence[_Job], batch: int
) -> None:
    model, first = task.model, jobs[0][0]
    if batch == first.zoom == 1 and first.probed:
        features = first.probed.features
    else:
        squares = [squash_picture(each.picture[window], model.size) for each, window in jobs]
        features = model.encode(np.resize(squares, (1, batch, *squares[0].shape)))  # One shape.
    channels = {channel for each, _ in jobs for channel in each.channels}
    votes = {c: conditioning.votes(model, classes[c], features) for c in channels}
    for i, (each, window) in enumerate(jobs):
        seen = each.picture[window]
        final = [sharpening.applied(task, c, seen, votes[c][i]) for c in each.channels]
        each.canvas.add(window, final)


def _plan(
    task: Conditioning, picture: Picture, tiling: Tiles, probed: list[Encoded]
) -> list[_Pass]:
    if tiling == "auto":
        # A tracker asks about each class twice.
        counts = np.resize(_counts(task, picture, probed), len(task.classes)).tolist()
    else:
        counts = [1 if tiling == "off" else int(tiling)] * len(task.classes)
    channels = collections.defaultdict(list)
    for channel, count in enumerate(counts):
        channels[count].append(channel)
    shape, whole = picture.shape[:2], probed[0] if probed else None
    return [_Pass(picture, n, each, Canvas(shape, n), whole) for n, each in channels.items()]


def _counts(task: Conditioning, picture: Picture, probed: list[Encoded]) -> list[int]:
    """Returns each class's count of tiles. Small classes share one, and so do undecided ones."""
    supports, shape = task.supports, picture.shape[:2]
    framings = [
        [scales.Framing(supports.given[s.support].shape, s.view.side) for s in supports.showing(i)]
        for i, _ in supports.legend.classes[1:]
    ]
    counts = [scales.from_sizes(shape, each, task.model.size) for each in framings]

    def look_at(window: Window) -> Look:
        encoded = conditioning.encode(task.model, picture[window])
        if picture[window].shape == picture.shape:
            probed.append(encoded)
        return encoded.look

    chosen = 1
    if undecided := [f for fs, n in zip(framings, counts, strict=True) if not n for f in fs]:
        looks = [encoded.look for encoded in task.encoded.values()]
        chosen = scales.from_looks(shape, undecided, looks, look_at)
    finest = max(count or 1 for count in counts)
    return [chosen if count is None else finest if count > 1 else 1 for count in counts]
