"""Counts for one query, and mIoU, Dice, FB-IoU and mBA from many."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Int

from fewshot_jax.protocols import Row
from fewshot_jax.reading.masks import Mask

COUNTS = ("tp", "fp", "fn", "tn")


def count(prediction: Mask, truth: Mask, scored: Mask) -> Row:
    """Returns the confusion counts over the `scored` pixels, and those of the boundary bands."""
    cells = (prediction & truth, prediction & ~truth, ~prediction & truth, ~prediction & ~truth)
    # PASCAL's void is the outer half of every band. Without it, all-foreground would be perfect.
    bands, correct = boundary_bands(truth), prediction == truth
    return {
        **{name: _pixels(cell & scored) for name, cell in zip(COUNTS, cells, strict=True)},
        "band": [_pixels(band) for band in bands],
        "band_correct": [_pixels(band & correct) for band in bands],
    }


def boundary_bands(truth: Mask) -> list[Mask]:
    """CascadePSP's five bands around the outline, which widen with the picture."""
    radii = [1 + int((sum(truth.shape) / 300 - 1) * i / 5) for i in range(5)]
    bands = {}
    for radius in set(radii):
        ellipse = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        bands[radius] = cv2.morphologyEx(truth.astype(np.uint8), cv2.MORPH_GRADIENT, ellipse) > 0
    return [bands[radius] for radius in radii]


def summarise(rows: Sequence[Row], names: Mapping[int, str]) -> dict[str, Any]:
    """Returns percentages. A class without episodes is None, and is left out of the mean."""
    classes = np.array([row["class"] for row in rows])
    counts = np.array([[row[name] for name in COUNTS] for row in rows], np.int64)
    totals = {c: counts[classes == c].sum(0) for c in names if c in classes}
    ious = {c: _iou(tp, fp + fn) for c, (tp, fp, fn, _) in totals.items()}
    dice = {c: _iou(2 * tp, fp + fn) for c, (tp, fp, fn, _) in totals.items()}
    # A query that lacks the class, and is rightly left empty, is a perfect answer.
    each = np.array([_iou(2 * tp, fp + fn) if tp + fp + fn else 100 for tp, fp, fn, _ in counts])
    tp, fp, fn, tn = counts.sum(0)
    accuracies = [np.mean(np.divide(r["band_correct"], r["band"])) for r in rows if all(r["band"])]
    return {
        "miou": float(np.mean([*ious.values()])),
        "dice": float(np.mean([*dice.values()])),
        "query_dice": float(np.mean([each[classes == c].mean() for c in totals])),
        "fb_iou": (_iou(tp, fp + fn) + _iou(tn, fp + fn)) / 2,
        "mba": 100 * float(np.mean(accuracies)) if accuracies else None,
        "per_class": {name: ious.get(c) for c, name in names.items()},
        "per_class_dice": {name: dice.get(c) for c, name in names.items()},
        "baselines": {
            # What answering "everything is foreground" would score on the same queries.
            "all_foreground_miou": float(
                np.mean([_iou(tp + fn, fp + tn) for tp, fp, fn, tn in totals.values()])
            )
        },
    }


def _iou(intersection: Int[np.ndarray, ""], errors: Int[np.ndarray, ""]) -> float:
    return 100 * int(intersection) / max(int(intersection + errors), 1)


def _pixels(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
