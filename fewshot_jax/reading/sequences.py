"""Lists the frames of a file or folder, and reads them in order without opening it for each."""

import contextlib
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from fewshot_jax.reading import frames, pictures
from fewshot_jax.reading.pictures import Bands
from fewshot_jax.reading.scans import Pages
from fewshot_jax.runtime.text import natural


def in_folder(folder: Path) -> list[Path]:
    """Returns a folder's own pictures, in name order."""
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [p for p in visible if p.suffix.lower() in pictures.SUFFIXES and not p.is_dir()]


def in_order(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: natural(path.name))


def in_file(path: Path) -> tuple[list[Path], float]:
    """Returns the frames, and how many go to a second, or 0. A still picture is its own frame."""
    if not path.is_file():  # A pipe can be read only once.
        return [path], 0
    with pictures.explained(str(path)), frames.pages(path, str(path)) as pages:
        if (count := pages.size()) == 1 and not frames.is_video(path):
            return [path], 0
        return [frames.numbered(path, n) for n in range(1, count + 1)], pages.rate


class Reader(contextlib.ExitStack):
    """Reads any picture, and keeps the last file of frames open for its later ones."""

    def __init__(self, bands: Bands = None) -> None:
        super().__init__()
        self._bands = bands
        self._open: tuple[Path, int, Pages] | None = None

    def read(self, path: Path) -> UInt8[np.ndarray, "h w 3"]:
        file, number = frames.split(path)
        if number is None:
            return pictures.read_picture(path, self._bands)
        with pictures.explained(str(path)):
            if self._open and self._open[0] == file and self._open[1] < number:
                pages = self._open[2]
            else:
                self._open = None
                self.close()
                pages = self.enter_context(frames.pages(file, str(file)))
            self._open = file, number, pages
            image = frames.pick(pages, file, number)
        return pictures.read_picture(image, self._bands, str(path))
