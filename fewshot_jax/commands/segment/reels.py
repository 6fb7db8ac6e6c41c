"""Joins a clip's results: its overlays into a video, and a stack's masks into a stack."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import tifffile
from PIL import Image

from fewshot_jax.commands.segment import outputs
from fewshot_jax.commands.segment.clips import Clip
from fewshot_jax.commands.segment.queries import Query
from fewshot_jax.errors import require
from fewshot_jax.runtime.files import Content
from fewshot_jax.runtime.results import Group
from fewshot_jax.runtime.text import folded

_RATE, _FASTEST = 10, 240  # Frames a second: where the source gives none, and the most believed.
_LONGEST = 1920  # Pixels along the video's side.
_CHUNK = 2**20


class Reel(NamedTuple):
    clip: Clip
    queries: list[Query]
    stem: str

    @property
    def key(self) -> str:
        return folded(self.names[0])

    @property
    def names(self) -> list[str]:
        return [f"{self.stem}.webm", *[f"{self.stem}.tif"] * self.clip.is_stack]

    def contents(self, out: Path, done: Sequence[Query]) -> dict[str, Content]:
        """A stack ends before a page that failed, so that no page has another's number."""
        overlays = [out / outputs.overlay_name(query.stem) for query in done]
        unbroken = [*itertools.takewhile(set(done).__contains__, self.queries)]
        masks = [out / outputs.mask_name(query.stem) for query in unbroken]
        made = [_video(overlays, self.clip.rate), *[_stack(masks)] * bool(masks)]
        return dict(zip(self.names, made, strict=False))


def named(clips: Sequence[Clip], every: Sequence[Query], groups: Mapping[str, Group]) -> list[Reel]:
    """A clip never takes the name of another, also of one from an earlier run."""
    by_path, reels = {query.path: query for query in every}, []
    owners = {key: note["first"] for key, (_, note) in groups.items() if "first" in note}
    for clip in clips:
        own = [by_path[path] for path in clip.frames]
        keys = {query.key for query in own}
        stems = itertools.chain([clip.name], (f"{clip.name}-{n}" for n in itertools.count(2)))
        tried = (Reel(clip, own, stem) for stem in stems)
        reels.append(next(reel for reel in tried if owners.get(reel.key, own[0].key) in keys))
        owners[reels[-1].key] = own[0].key
    return reels


def _video(overlays: Sequence[Path], rate: float) -> Iterator[bytes]:
    """VP8 in WebM: browsers play it, and OpenCV's wheels cannot write H.264."""
    with Image.open(overlays[0]) as first:
        shrink = min(_LONGEST / max(first.size), 1)
        size = [max(round(side * shrink / 2), 1) * 2 for side in first.size]  # It takes even ones.
    with _streamed("overlay.webm") as (path, chunks):
        with _muted():
            code, rate = cv2.VideoWriter.fourcc(*"VP80"), rate if 0 < rate <= _FASTEST else _RATE
            writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, code, rate, size)
        require(
            writer.isOpened(),
            "The masks are written, but this OpenCV cannot write their video as WebM. Run pip "
            "install --force-reinstall opencv-python-headless, and then the same command.",
        )
        for overlay in overlays:
            with Image.open(overlay) as image:
                pixels = cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)
            writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        writer.release()
        yield from chunks


def _stack(masks: Sequence[Path]) -> Iterator[bytes]:
    """Has no description, so that readers join its pages into one array."""
    with _streamed("masks.tif") as (path, chunks):
        with tifffile.TiffWriter(path) as writer:
            for mask in masks:
                with Image.open(mask) as image:
                    ids, palette = np.asarray(image), image.getpalette()
                colours = np.array(palette, np.uint16).reshape(-1, 3).T * 257 if palette else None
                writer.write(ids, colormap=colours, compression="zlib", metadata=None)
        yield from chunks


@contextlib.contextmanager
def _streamed(name: str) -> Iterator[tuple[Path, Iterator[bytes]]]:
    """Gives a place to writers that go back in their file, and then what they wrote there."""

    def chunks(path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK), b"")

    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, name), chunks(Path(folder, name))


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """OpenCV prints that WebM does not support VP8, and then writes it."""
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
