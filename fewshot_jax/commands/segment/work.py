"""The part of `fewshot segment` that needs the model."""

from fewshot_jax.inference.segmenter import SegmentationTask
from fewshot_jax.inference.supports import Supports
from fewshot_jax.models import programs
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.runtime.files import Location


def condition(model: Location, supports: Supports) -> SegmentationTask:
    with programs.kept():
        return SegmentationTask(Predictor.load(model), supports)
