"""Has a run's model answer some of its episodes again, since a report keeps only their counts."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

import jax

from fewshot_jax import experiment
from fewshot_jax.commands.compare.runs import Run
from fewshot_jax.errors import require
from fewshot_jax.evaluation import evaluator
from fewshot_jax.evaluation.pictures import Panels
from fewshot_jax.experiment import sources
from fewshot_jax.models import methods
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Example, Examples, Row
from fewshot_jax.runtime import devices, files, tensors

_NAMES = ("class", "query", "supports", "source", "target")  # What identifies a row's episode.


@dataclasses.dataclass(frozen=True)
class _Some:
    examples: Examples
    indices: Sequence[int]

    @property
    def shots(self) -> int:
        return self.examples.shots

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Example:
        return self.examples[self.indices[index]]


def panels(run: Run, rows: Mapping[int, Row]) -> list[Panels]:
    """Takes the first row of each episode to draw, by its number."""

    def require_same(holds: bool, what: str) -> None:
        require(holds, f"{run.name} was scored with other {what} than it has now. Evaluate again.")

    settings, folder, directory = sources.read(run.workdir, run.report)
    with contextlib.chdir(directory), jax.default_matmul_precision(settings.precision):
        method = methods.build(settings)
        variables = experiment.variables_of(method, settings, folder)
        require_same(tensors.digest(variables)[:12] == run.weights, "weights")
        (task,) = experiment.task_of(settings).open(settings, "test")
        require_same(run.data in (None, task.contents[:12]), "pictures or labels")
        examples = task.for_testing()
        require_same(len(examples) == run.protocol["episodes"], "episodes")

        predictor = Predictor.spread(method, settings, devices.make_mesh()).using(variables)
        size = settings.eval.batch_size * jax.device_count()
        batches = evaluator.batches(
            predictor, _Some(examples, [*rows]), size, settings.data.threads
        )
        answers = [answer for batch in batches for answer in zip(*batch, strict=True)]
        again = (task.rows(*answer)[0] for answer in answers)
        require_same([*map(_names, again)] == [*map(_names, rows.values())], "episodes")
        return [task.panels(*answer) for answer in answers]


def _names(row: Row) -> str:
    return files.digest([row.get(key) for key in _NAMES])
