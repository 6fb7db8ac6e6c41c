"""The demos, whole: they learn, and what they learn is to follow the support."""

import dataclasses
import json

import pytest

from fewshot_jax import command
from fewshot_jax.evaluation.evaluator import evaluate
from fewshot_jax.models import methods, model_folder
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation.task import Segmentation

pytestmark = pytest.mark.slow


class Swapped:
    """The same queries and truths, with the support of another class."""

    shots = 1

    def __init__(self, original):
        self.original = original

    def __len__(self):
        return len(self.original)

    def __getitem__(self, index):
        episode = self.original.sampler(index)
        others = (self.original.sampler((index + i) % len(self)) for i in range(len(self)))
        other = next(e for e in others if e.class_id != episode.class_id)
        example = self.original[index]
        donor = dataclasses.replace(self.original, sampler=lambda _: other)[0]
        example.pictures[0], example.masks[0] = donor.pictures[0], donor.masks[0]
        return example


@pytest.mark.parametrize(
    ("name", "demo", "target"), [("vat", "demo", 70), ("taft", "taft_demo", 60)]
)
def test_a_demo_segments_unseen_classes_by_their_support(name, demo, target, tmp_path):
    command.main(name, [f"--config=configs/{demo}.py", f"--workdir={tmp_path}"])
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["protocol"]["seen_classes"] == []
    assert report["miou"] >= target

    settings = model_folder.read_card(tmp_path / "model").settings
    settings = settings.replace({"eval.ignore_void": True})
    method, (task,) = methods.build(settings), Segmentation.open(settings, "test")
    variables = model_folder.read_variables(tmp_path / "model", method, settings)
    predictor = Predictor.spread(method, settings, devices.make_mesh()).using(variables)
    swapped = task.summary(evaluate(predictor, task, Swapped(task.for_testing())).rows)
    print(f"{demo}: {report['miou']:.1f} mIoU, and {swapped['miou']:.1f} with swapped supports")
    assert swapped["miou"] < 15
