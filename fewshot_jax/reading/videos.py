"""Decodes a video's frames, one at a time and upright, with OpenCV's FFmpeg."""

import contextlib
import os
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from jaxtyping import UInt8

from fewshot_jax.errors import require
from fewshot_jax.reading.scans import Scan, Undecodable
from fewshot_jax.runtime.text import encodable

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".ogv", ".flv"),
)
_PAST_DAMAGE = 300  # Frames. If one of them decodes, the fault before it was not the video's end.


class Video(contextlib.AbstractContextManager["Video"]):
    """Counts frames from the start, because seeking by time misses where their rate varies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.open("rb").close()  # OpenCV would not say why it cannot.
        whole = str(path.absolute())  # FFmpeg would take a name with a colon for an address.
        require(encodable(whole) == whole, f"The path of {path} is not UTF-8. Rename it.")
        self._capture = cv2.VideoCapture(whole, cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        require(
            self._capture.isOpened() and self._capture.grab(),
            f"{path} does not decode: it is damaged, was cut short before its index, or is not a "
            "video. Copy it again, or save it as H.264.",
            Undecodable,
        )
        self._reached = 1
        self.rate: float = self._capture.get(cv2.CAP_PROP_FPS)

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def count(self) -> int:
        """Decodes it all. Where it ends early, the first frame that is lost counts too."""
        while self._capture.grab():
            self._reached += 1
        # The header's count alone proves nothing: it includes trimmed frames and longer sound.
        fewer = self._reached < self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        damaged = any(self._capture.grab() for _ in range(_PAST_DAMAGE))
        return self._reached + (damaged or (fewer and _is_cut(self._path)))

    def page(self, index: int) -> Scan:
        """Goes only forwards, and decodes nothing until the pixels are asked for."""
        sides = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH
        height, width = (int(self._capture.get(side)) for side in sides)
        return Scan((height, width), "RGB", lambda: self._pixels(index))

    def _pixels(self, index: int) -> UInt8[np.ndarray, "h w 3"]:
        while self._reached <= index and self._capture.grab():
            self._reached += 1
        require(
            self._reached == index + 1,
            f"{self._path} ends after frame {self._reached}. If it should be longer, it was cut "
            "short or is damaged there: copy it again.",
            Undecodable,
        )
        return cv2.cvtColor(self._capture.retrieve()[1], cv2.COLOR_BGR2RGB)


def _is_cut(path: Path) -> bool:
    """Whether an MP4, AVI or Matroska file lacks bytes, as an unfinished download does."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - 4096, 0))
        if not any(file.read()):  # Its space was reserved, and never filled.
            return True
        file.seek(0)
        head = file.read(4)
        length = {b"RIFF": _riff, b"\x1aE\xdf\xa3": _ebml}.get(head, _box)
        end = file.seek(0)
        while end < size and (rest := length(file)) is not None:
            end = file.seek(min(file.tell() + rest, size + 1))
    return end > size


# Each reads the header of a file's outermost part, and returns its length if that is stated.
def _riff(file: IO[bytes]) -> int | None:
    return int.from_bytes(file.read(8)[4:], "little") or None


def _ebml(file: IO[bytes]) -> int | None:
    width = 9 - int.from_bytes(file.read(5)[4:]).bit_length()
    file.seek(-1, os.SEEK_CUR)
    length = int.from_bytes(file.read(width)) % 128**width
    return length if width < 9 and length < 128**width - 1 else None


def _box(file: IO[bytes]) -> int | None:
    length, kind = int.from_bytes(file.read(4)), file.read(4)
    rest = int.from_bytes(file.read(8)) - 16 if length == 1 else length - 8
    return rest if kind.isalnum() and rest >= 0 else None
