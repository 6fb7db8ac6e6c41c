"""Answers clicks, and keeps the processor free for them."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from fewshot_jax.commands.page.work import Models
from fewshot_jax.reading.masks import Mask
from fewshot_jax.reading.prompts import Prompt

QUIET = 1.5  # Seconds after a click, or a move towards one, for which predictions wait.


class Clicks:
    """A step of the model cannot be interrupted, so none starts while a click may be coming."""

    def __init__(self, models: Models) -> None:
        self._models, self._warming = models, threading.Lock()
        self._active: list[None] = []
        self._wanted: Path | None = None
        self._until, self.loaded = 0.0, False

    @property
    def busy(self) -> bool:
        return bool(self._active) or time.monotonic() < self._until

    def expect(self) -> None:
        self._until = time.monotonic() + QUIET

    def outline(self, picture: Path, prompt: Prompt) -> Mask:
        with self._first():
            mask = self._models.outline(picture, prompt)
            self.expect()
        return mask

    def warm(self, picture: Path) -> None:
        """Encodes a picture ahead of its first click, unless another has been opened since."""
        self._wanted = picture
        with self._warming, self._first():
            if self._wanted == picture:
                self._models.outline(picture, Prompt(points=[(0, 0)]))
                self.loaded = True

    @contextlib.contextmanager
    def _first(self) -> Iterator[None]:
        self._active.append(None)
        try:
            yield
        finally:
            self._active.pop()
