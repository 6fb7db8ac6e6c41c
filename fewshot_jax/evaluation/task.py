"""All that a run and the evaluator know about segmentation or matching."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol, Self

from fewshot_jax.config.settings import Settings
from fewshot_jax.data.splits import SplitName
from fewshot_jax.evaluation.intervals import Interval
from fewshot_jax.evaluation.pictures import Panels
from fewshot_jax.evaluation.report import Display
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Example, Examples, Row, Tree


class Task(Protocol):
    """What is asked of a method on one split of the data, and how its answers are scored."""

    settings: Settings
    epoch: int  # In episodes.
    # By these a run knows whether it may resume, and what its model has seen.
    classes: list[str]
    pictures: frozenset[str]  # A digest of each.
    contents: str  # A digest of the pictures and their labels, whatever their files are called.
    names_digest: str  # Of the lists alone, by which a run of format 1 knows its data.
    held_out: tuple[str, Any]  # What sets the split apart, "classes" or "pairs", and which ones.
    former: "Task | None"  # The split as the first release made it, where that differs.

    @classmethod
    def open(cls, settings: Settings, *names: SplitName) -> Sequence[Self]: ...

    def for_training(self, steps: int, share: slice) -> Examples:
        """This host needs only the `share` of each episode's pictures."""

    def for_validation(self) -> Examples: ...

    def for_testing(self, trained: Collection[str] = ()) -> Examples:
        """Listed episodes may name no picture that the model `trained` on, by its digest."""

    @staticmethod
    def labels(settings: Settings, masks: Tree) -> dict[str, Tree]:
        """Returns the shapes of what a training batch has beside `masks`, without reading data."""

    def rows(self, scores: Tree, example: Example) -> list[Row]:
        """Returns a row of counts for each query, from one episode's part of a prediction."""

    def panels(self, scores: Tree, example: Example) -> Panels:
        """Draws the episode's first query, and the answer to it."""

    def summary(self, rows: Sequence[Row]) -> dict[str, Any]:
        """Returns the metrics. The first one ranks checkpoints."""

    def intervals(self, rows: Sequence[Row]) -> dict[str, Interval | None]:
        """Returns 95% intervals by name, which only the final report pays for."""

    def protocol(self, card: ModelCard, tested: Any) -> dict[str, Any]:
        """States how the model is scored on what `for_testing` gave."""

    @staticmethod
    def display(report: dict[str, Any]) -> Display: ...
