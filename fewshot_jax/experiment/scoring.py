"""How a run's model is validated, chosen and scored on the data that is held out."""

import dataclasses
from typing import Any, NamedTuple

from fewshot_jax.data.records import encode_png
from fewshot_jax.evaluation import evaluator
from fewshot_jax.evaluation.evaluator import Evaluation
from fewshot_jax.evaluation.task import Task
from fewshot_jax.experiment import tuning
from fewshot_jax.experiment.tuning import Model
from fewshot_jax.models import model_folder
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Examples, Row, Variables
from fewshot_jax.runtime import tensors


class Results(NamedTuple):
    report: dict[str, Any]
    rows: list[Row]
    png: bytes  # Of some episodes.


class Judge:
    """Draws its episodes at once, so that a fault in them shows before anything is trained."""

    def __init__(self, predictor: Predictor, card: ModelCard, val: Task, test: Task) -> None:
        self._predictor, self.val, self.test = predictor, val, test
        self._validation = val.for_validation()
        self._testing = test.for_testing(card.training_pictures)
        self._split = "test" if val.held_out == test.held_out else "validation"

    def validate(self, variables: Variables) -> dict[str, float]:
        rows, _ = evaluator.evaluate(self._predictor.using(variables), self.val, self._validation)
        return {name: x for name, x in self.val.summary(rows).items() if isinstance(x, float)}

    def conclude(self, model: Model, start: Model | None) -> tuple[Model, Results]:
        """Returns the model to keep, which may be the one to `start` from, and its test."""
        scoring = self.val.settings.eval
        if scoring.checkpoint == "best":
            how = f"best on the {self._split} {self.val.held_out[0]}"
            model = model._replace(card=dataclasses.replace(model.card, checkpoint=how))
        if not start:
            return model, score(model, self._predictor, self.test, self._testing)
        model, validation, record = tuning.choose(
            start, model, self._predictor, self.val, self._validation, self._split
        )
        same_episodes = (
            (self.val.contents, len(self._validation)) == (self.test.contents, len(self._testing))
        ) and not scoring.episode_file
        known = validation if same_episodes else None
        results = score(model, self._predictor, self.test, self._testing, known)
        return model, results._replace(report=results.report | {"fine_tuning": record})


def score(
    model: Model,
    predictor: Predictor,
    test: Task,
    examples: Examples,
    known: Evaluation | None = None,
) -> Results:
    """`known` is the model's evaluation on these examples, if it has been made."""
    card, variables = model
    protocol = test.protocol(card, examples)  # It warns before the time is spent.
    rows, sheet = known or evaluator.evaluate(predictor.using(variables), test, examples)
    content = {
        "method": card.settings.method,
        "backbone": card.settings.backbone.name,
        "settings": None if card.step is None else model_folder.experiment(card.settings),
        "step": card.step,
        "weights": tensors.digest(variables)[:12],
        "data": test.contents[:12],
        **test.summary(rows),
        **test.intervals(rows),
        **evaluator.cost(predictor, variables, test, examples),
        "protocol": protocol,
    }
    return Results(content, rows, encode_png(sheet))
