"""What a run needs of a task besides its scoring: its data, and the words for its report."""

from collections.abc import Mapping
from typing import Any, Protocol

from ml_collections import ConfigDict

from fewshot_jax.data.splits import SplitName
from fewshot_jax.evaluation.report import Display
from fewshot_jax.matching import benchmarks as matching
from fewshot_jax.models import methods
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Examples, Task, Tree
from fewshot_jax.segmentation import splits as segmentation


class Part(Protocol):
    """One split of the data that a config names."""

    @property
    def classes(self) -> list[str]: ...

    @property
    def epoch(self) -> int:
        """In episodes."""

    @property
    def contents(self) -> str:
        """A digest of the pictures and their labels, whatever their files are called."""

    @property
    def names_digest(self) -> str:
        """A digest of the lists alone, by which a run of format 1 knows its data."""

    @property
    def pictures(self) -> frozenset[str]:
        """A digest of each picture."""

    @property
    def former(self) -> "Part | None":
        """This split as the first release made it, where that differs."""

    @property
    def held_out(self) -> tuple[str, Any]:
        """What sets this split apart from the others, "classes" or "pairs", and which ones."""

    def for_training(self, config: ConfigDict, share: slice) -> Examples:
        """This host needs only the `share` of each episode's pictures."""

    def for_validation(self, config: ConfigDict) -> Examples: ...

    def for_testing(self, config: ConfigDict) -> Examples: ...

    def task(self, config: ConfigDict) -> Task: ...

    def protocol(self, config: ConfigDict, card: ModelCard, episodes: int) -> dict[str, Any]:
        """States how the model is scored."""


class Kind(Protocol):
    """A module for each task."""

    def open_splits(self, config: ConfigDict, *names: SplitName) -> list[Part]: ...

    def task(self, config: ConfigDict, names: Mapping[int, str]) -> Task:
        """Returns how the classes `names` are scored, without reading data."""

    def labels(self, config: ConfigDict, episodes: int, pictures: int) -> dict[str, Tree]:
        """Returns the shapes of a batch's masks and keypoints, without reading data."""

    def display(self, report: dict[str, Any]) -> Display: ...


def of(config: ConfigDict) -> Kind:
    kinds: dict[str, Any] = {"segmentation": segmentation, "matching": matching}
    return kinds[methods.task(config)]
