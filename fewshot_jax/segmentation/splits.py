"""The former calls, until their callers have moved."""

from typing import Any

import numpy as np

from fewshot_jax.segmentation.task import Segmentation


class Part:
    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.inner, name)
        if name == "former":
            return found and Part(found)
        if name in ("for_validation",):
            return lambda _, *rest: found(*rest)
        return found

    def for_training(self, settings: Any, share: slice) -> Any:
        return self.inner.for_training(settings.train.steps, share)

    def for_testing(self, settings: Any) -> Any:
        split = getattr(self.inner, "split", None)
        return self.inner.for_testing(
            split and {*map(split.records.picture_digest, split.training)}
        )

    def protocol(self, settings: Any, card: Any, count: int) -> Any:
        return self.inner.protocol(card, self.for_testing(settings))

    def task(self, settings: Any) -> Any:
        return self

    def rows(self, scores: Any, example: Any) -> Any:
        return self.inner.rows([np.stack([0 * x, x], -1) for x in scores], example)


def open_splits(settings: Any, *names: Any, task: Any = Segmentation) -> Any:
    return [*map(Part, task.open(settings, *names))]
