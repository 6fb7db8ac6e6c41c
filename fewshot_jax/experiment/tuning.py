"""Holds a fine-tuned model to the one that it started from, and keeps the better.

The choice is made afresh from both sets of weights, so a resumed run needs no record of it.
"""

import dataclasses
from typing import Any, NamedTuple

from fewshot_jax.config.keys import Role
from fewshot_jax.evaluation import evaluator
from fewshot_jax.evaluation.evaluator import Evaluation
from fewshot_jax.evaluation.task import Task
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Examples, Variables


class Model(NamedTuple):
    card: ModelCard
    variables: Variables


class Choice(NamedTuple):
    kept: Model
    validation: Evaluation  # Of the model that is kept.
    record: dict[str, Any]  # The report's `fine_tuning`.


def choose(
    start: Model, tuned: Model, predictor: Predictor, val: Task, examples: Examples, split: str
) -> Choice:
    """`split` is "test" where `val` is also what the run is tested on, and else "validation"."""
    before, after = (
        evaluator.evaluate(predictor.using(model.variables), val, examples)
        for model in (start, tuned)
    )
    (metric, old), (_, new) = (next(iter(val.summary(x.rows).items())) for x in (before, after))
    record = {"metric": metric, "start": old, "tuned": new, "step": tuned.card.step, "split": split}
    if new >= old:
        how = f"{tuned.card.checkpoint}, chosen over the starting model on the {split} data"
        card = dataclasses.replace(tuned.card, checkpoint=how)
        return Choice(tuned._replace(card=card), after, record | {"kept": "tuned"})
    # Its weights never saw this run's pictures, but it was scored with this run's flags.
    run = tuned.card.settings
    flags = run.select(Role.ADJUSTABLE) | {"backbone.by_reference": run.backbone.by_reference}
    how = f"the starting model ({start.card.checkpoint})"
    how += f", chosen over its fine-tuning on the {split} data"
    card = dataclasses.replace(
        start.card, settings=start.card.settings.replace(flags), checkpoint=how
    )
    return Choice(start._replace(card=card), before, record | {"kept": "start"})


def describe(record: dict[str, Any]) -> str:
    """Says what was kept, and why."""
    scores = "{metric} from {start:.1f} to {tuned:.1f} on the {split} data".format(**record)
    if record["kept"] == "start":
        verdict = (
            f"Kept the starting model: fine-tuning lowered {scores}. To have the fine-tuned one "
            "all the same, repeat the command with --config.eval.keep_start=false."
        )
    else:
        verdict = f"Kept the fine-tuned model: it took {scores}."
    flattered = " The same data chose the model and scored it, which flatters the score."
    return verdict + flattered * (record["split"] == "test")
