"""Which task a run's method is for."""

import functools
from types import SimpleNamespace
from typing import Any

from fewshot_jax.config.settings import Settings
from fewshot_jax.evaluation.task import Task
from fewshot_jax.matching.task import Matching
from fewshot_jax.models import methods
from fewshot_jax.segmentation import splits
from fewshot_jax.segmentation.task import Segmentation

_TASKS: dict[str, type[Task]] = {"segmentation": Segmentation, "matching": Matching}


def of(settings: Settings) -> Any:
    task = _TASKS[methods.task(settings)]
    former = functools.partial(splits.open_splits, task=task)
    return SimpleNamespace(**{k: getattr(task, k) for k in _CALLS}, open_splits=former)


_CALLS = ("open", "labels", "display")
Part = Any  # Until the callers have moved.
