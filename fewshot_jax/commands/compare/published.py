"""The mIoU that each method's authors publish. None of it is measured here."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fewshot_jax.commands.compare.entries import Entry, title
from fewshot_jax.commands.compare.runs import Run
from fewshot_jax.evaluation.report import ROUNDED


class Figure(NamedTuple):
    source: str
    folds: tuple[float, ...]  # Empty where only the mean is known.
    mean: float
    conditions: Mapping[str, Any]  # What moves a score, and `protocol.published` leaves open.


_ECCV = "Hong et al., ECCV 2022"
_PREPRINT = "the preprint's table in VAT's repository"
_HSNET = "Min et al., ICCV 2021"
_TAFT = "table 1 of the TAFT paper"

_VAT = {"checkpoint": "best on the test classes", "image_size": 473}
_PASCAL = _VAT | {"masks": "SegmentationClassAug"}
_COCO = _VAT | {"image_size": 417}
_FSS = _VAT | {"checkpoint": "best on the validation classes"}
_AT_400 = {"image_size": 400}

# By method, backbone, benchmark and protocol, and then by shots.
FIGURES = {
    ("vat", "resnet50", "pascal", "vat"): {
        1: Figure(_PREPRINT, (67.6, 71.2, 62.3, 60.1), 65.3, _PASCAL),
        5: Figure(_PREPRINT, (72.4, 73.6, 68.6, 65.7), 70.0, _PASCAL),
    },
    ("vat", "resnet101", "pascal", "vat"): {
        1: Figure(_ECCV, (70.0, 72.5, 64.8, 64.2), 67.9, _PASCAL),
        5: Figure(_ECCV, (), 72.0, _PASCAL),
    },
    ("vat", "resnet50", "coco", "vat"): {
        1: Figure(_ECCV, (39.0, 43.8, 42.6, 39.7), 41.3, _COCO),
        5: Figure(_PREPRINT, (44.1, 51.1, 50.2, 46.1), 47.9, _COCO),
    },
    ("vat", "resnet50", "fss", "vat"): {
        1: Figure(_ECCV, (), 90.1, _FSS),
        5: Figure(_ECCV, (), 90.7, _FSS),
    },
    ("vat", "resnet101", "fss", "vat"): {
        1: Figure(_ECCV, (), 90.3, _FSS),
        5: Figure(_ECCV, (), 90.8, _FSS),
    },
    ("hsnet", "resnet101", "pascal", "hsnet"): {
        1: Figure(_HSNET, (), 66.2, _PASCAL | _AT_400),
        5: Figure(_HSNET, (), 70.4, _PASCAL | _AT_400),
    },
    ("hsnet", "resnet50", "coco", "hsnet"): {
        1: Figure(_HSNET, (), 39.2, _COCO | _AT_400),
        5: Figure(_HSNET, (), 46.9, _COCO | _AT_400),
    },
    ("hsnet", "resnet101", "fss", "hsnet"): {
        1: Figure(_HSNET, (), 86.5, _FSS | _AT_400),
        5: Figure(_HSNET, (), 88.5, _FSS | _AT_400),
    },
    ("taft", "resnet50", "pascal", "taft"): {
        1: Figure(_TAFT, (50.2, 57.9, 50.9, 49.4), 52.1, {"image_size": 512}),
        5: Figure(_TAFT, (59.4, 69.5, 64.5, 60.7), 63.5, {"image_size": 512}),
    },
}


def beside(entries: Sequence[Entry]) -> list[tuple[str, Figure, list[Entry]]]:
    """Returns each figure that applies, with its label and the entries that it applies to."""
    found: dict[str, tuple[str, Figure, list[Entry]]] = {}
    for entry in entries:
        if figure := _find(entry.first):
            label = title(entry.first)
            found.setdefault(label, (label, figure, []))[2].append(entry)
    return [*found.values()]


def _find(run: Run) -> Figure | None:
    """Returns the figure that this run may stand beside, if there is one."""
    protocol = run.protocol
    key = (run.method, run.backbone, protocol["benchmark"], protocol["name"])
    # By default an accelerator rounds, which leaves the episodes alike. A note says that it did.
    only_rounded = [text.startswith(ROUNDED) for text in protocol["deviations"]] == [True]
    comparable = protocol["published"] or only_rounded
    return FIGURES.get(key, {}).get(protocol["shots"]) if comparable else None
