"""Which task a run's method is for."""

from fewshot_jax.config.settings import Settings
from fewshot_jax.evaluation.task import Task
from fewshot_jax.matching.task import Matching
from fewshot_jax.models import methods
from fewshot_jax.segmentation.task import Segmentation

_TASKS: dict[str, type[Task]] = {"segmentation": Segmentation, "matching": Matching}


def of(settings: Settings) -> type[Task]:
    return _TASKS[methods.task(settings)]
