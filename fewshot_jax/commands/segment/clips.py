"""Queries that belong in a row: the frames of a video, of a stack, or of a folder."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.errors import InputError
from fewshot_jax.reading import frames, sequences
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped

_STACKS = (".tif", ".tiff", ".dcm", ".dicom")


class Clip(NamedTuple):
    source: Path  # The file, or the folder.
    frames: list[Path]
    rate: float  # Frames a second, or 0 if nothing says.
    tracked: bool

    @property
    def is_stack(self) -> bool:
        return self.source.suffix.lower() in _STACKS

    @property
    def name(self) -> str:
        if self.source.is_dir():
            return self.source.resolve().name or "frames"
        return self.source.stem

    def digests(self) -> dict[Path, str]:
        """Identifies all that decides each result. In tracking, the frames before it do too."""
        found, before, contents = {}, "", dict[Path, str | None]()
        for path in self.frames:
            file, number = frames.split(path)
            if file not in contents:
                contents[file] = files.content_digest(file)
            found[path] = files.digest([contents[file], number, self.tracked and before])
            before = found[path]
        return found


def gather(paths: Sequence[Path], track: bool | None) -> tuple[list[Path], list[Clip]]:
    """Returns the still pictures, and the clips. With `track`, each folder's stills make one."""
    clips = []
    for path in paths:
        with contextlib.suppress(InputError):  # It is reported when its turn comes.
            pages, rate = sequences.in_file(path)
            clips += [Clip(path, pages, rate, track is not False)] * (pages != [path])
    taken = {path for clip in clips for path in (clip.source, *clip.frames)}
    stills = [path for path in paths if path not in taken]
    if not track:
        return stills, clips
    folders = grouped((path.parent, path) for path in stills).items()
    return [], clips + [Clip(home, sequences.in_order(own), 0, True) for home, own in folders]
