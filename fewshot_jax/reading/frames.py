"""Files of several pictures: videos, stacks and animations. `clip.mp4#12` names one's 12th."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from fewshot_jax.errors import require
from fewshot_jax.reading import scans, videos
from fewshot_jax.reading.scans import Pages


def numbered(path: Path, number: int) -> Path:
    return path.with_name(f"{path.name}#{number}")


def split(path: Path) -> tuple[Path, int | None]:
    """Returns the file and the frame's number, if any. A file that has the whole name wins."""
    found = re.fullmatch(r"(.*[^.])#(\d{1,9})", path.name, re.DOTALL)
    if not found or os.path.lexists(path):
        return path, None
    return path.with_name(found[1]), int(found[2])


def stem(path: Path) -> str:
    """Names the files that are made of a picture or frame."""
    file, number = split(path)
    return path.stem if number is None else f"{file.stem}_{number:06}"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in videos.SUFFIXES


@contextlib.contextmanager
def pages(path: Path, name: str) -> Iterator[Pages]:
    if is_video(path):
        with videos.Video(path) as video:
            yield Pages(video.count, video.page, video.rate)
    else:
        with path.open("rb") as file:
            yield scans.open_pages(file, name)


def pick(opened: Pages, path: Path, number: int | None) -> Image.Image:
    """Without a number it is the first, and `info` tells a reader that there are others."""
    if number is not None:
        require(number > 0, f"{path} has no frame 0. Frames are counted from 1.")
        if not is_video(path):
            count = opened.size()
            require(number <= count, f"{path} has no frame {number}, as it has {count}.")
    image = opened.page((number or 1) - 1)
    image.info["others"] = number is None and (is_video(path) or opened.size() > 1)
    return image
