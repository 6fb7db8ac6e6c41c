"""The part of `fewshot segment` that needs the model."""

import logging

from fewshot_jax.inference.checking import LeaveOneOut
from fewshot_jax.inference.conditioning import Conditioning
from fewshot_jax.inference.segmenter import SegmentationTask
from fewshot_jax.inference.sharpening import LEAST_GAIN
from fewshot_jax.inference.supports import Supports
from fewshot_jax.models import programs
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.text import printable

_LOG = logging.getLogger(__name__)


def condition(model: Location, supports: Supports, sharpen: bool) -> SegmentationTask:
    """Also tells the user how good the task is."""
    # The command has chosen a query's bands by the time that the task sees it.
    supports = supports._replace(reading=supports.reading._replace(bands=()))
    with programs.kept():
        task = SegmentationTask(Conditioning(Predictor.load(model), supports))
    if scores := task.leave_one_out:
        _report(scores, supports)
    return _sharpened(task, supports) if sharpen else task


def _sharpened(task: SegmentationTask, supports: Supports) -> SegmentationTask:
    task, names = task.sharpened(), dict(supports.legend.classes)
    for id_, gain in task.sharpening.items():
        verdict = "is sharpened" if gain >= LEAST_GAIN else "is not sharpened"
        name = printable(names[id_])
        _LOG.info("SAM changes the supports' IoU by %+.3f, so %s %s.", gain, name, verdict)
    return task


def _report(scores: LeaveOneOut, supports: Supports) -> None:
    names = dict(supports.legend.classes)
    each = ", ".join(f"{names[id_]} {iou:.2f}" for id_, iou in scores.per_class.items())
    detail = printable(f" ({each})") * (len(names) > 2)
    _LOG.info("Leave-one-out IoU on the supports: %.2f%s.", scores.iou, detail)
    if (odd := scores.outlier) is not None:
        _LOG.warning(
            "Support %d, %s, disagrees with the rest: it scores %.2f when they predict it. Check "
            "its mask. If that is right, add more supports like it.",
            *(odd + 1, printable(supports.given[odd].mask_name), scores.per_support[odd]),
        )
