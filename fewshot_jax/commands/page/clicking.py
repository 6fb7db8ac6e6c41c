"""Gets pictures ready for clicks, which takes seconds, and then answers each in a moment."""

import threading
from pathlib import Path

from fewshot_jax.commands.page.work import Models
from fewshot_jax.reading.masks import Mask
from fewshot_jax.reading.pictures import Bands
from fewshot_jax.reading.prompts import Prompt


class Clicks:
    def __init__(self, models: Models, bands: Bands) -> None:
        self._models, self._bands, self._warming = models, bands, threading.Lock()
        self._wanted: Path | None = None
        self.loaded = False

    @property
    def warming(self) -> bool:
        """Predictions wait for this, since a person may be waiting too."""
        return self._warming.locked()

    def outline(self, picture: Path, prompt: Prompt) -> Mask:
        return self._models.outline(picture, prompt, self._bands)

    def warm(self, picture: Path) -> None:
        """Encodes a picture ahead of its first click, unless another has been asked for since."""
        self._wanted = picture
        with self._warming:
            if self._wanted == picture:
                self.outline(picture, Prompt(points=[(0, 0)]))
                self.loaded = True
