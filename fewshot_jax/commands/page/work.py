"""The part of `fewshot label` that needs the models. Each is imported when it is first used."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshot_jax.inference import prompting
from fewshot_jax.reading.masks import Mask
from fewshot_jax.reading.pictures import Bands
from fewshot_jax.reading.prompts import Prompt
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location

if TYPE_CHECKING:
    from fewshot_jax.inference.segmenter import Segmenter

_IMPORTING = threading.Lock()  # Two threads that import one package may each see half of it.


class Models:
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._context = contextvars.copy_context()  # It says whether programs may be kept.

    @contextlib.contextmanager
    def segmenter(self, wait: Callable[[], None]) -> Iterator[tuple["Segmenter", str]]:
        """Also gives the model's identity. Its steps take turns, and each first calls `wait`."""
        with _IMPORTING:
            import jax

            from fewshot_jax.inference.segmenter import Segmenter
            from fewshot_jax.models import encodings, programs
            from fewshot_jax.models.predictor import Predictor, Run

        def patient(run: Run) -> Run:
            turn = threading.Lock()

            def step(*arguments: Any) -> Any:
                with turn:
                    wait()
                    return jax.block_until_ready(run(*arguments))

            return step

        with programs.kept():
            name, shelf = encodings.identity(self.folder), files.cache_directory() / "encodings"
            model = Predictor.load(self.folder).wrapped(patient)
            yield Segmenter(encodings.remembering(model, name, encodings.Shelf(shelf))), name

    def outline(self, picture: Path, prompt: Prompt, bands: Bands) -> Mask:
        _import_outliner()
        return self._context.copy().run(prompting.outline, picture, prompt, bands)


@functools.cache  # A later click must not wait for the other model's imports.
def _import_outliner() -> None:
    with _IMPORTING:
        from fewshot_jax.models import programs  # noqa: F401
        from fewshot_jax.sam import outliner, weights  # noqa: F401
