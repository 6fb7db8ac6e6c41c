"""Semantic correspondence: a split's pairs, and the way from their flow to moved keypoints."""

import dataclasses
import functools
from collections.abc import Collection, Sequence, Sized
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from fewshot_jax.config.settings import Settings
from fewshot_jax.data.splits import SplitName
from fewshot_jax.evaluation.intervals import Interval
from fewshot_jax.evaluation.pictures import Picture, strip
from fewshot_jax.evaluation.report import Display
from fewshot_jax.matching import benchmarks, drawing, examples, pck
from fewshot_jax.matching.flow import Flow, transfer
from fewshot_jax.matching.records import MAX_POINTS, PairRecords
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Example, Examples, Keypoints, Row, Tree
from fewshot_jax.runtime import files

Flows = Sequence[Float[np.ndarray, "1 1 grid grid 2"]]  # Of one scale, one query and one vote.


@dataclasses.dataclass(frozen=True)
class Matching:
    """The `Task` of one split's pairs."""

    settings: Settings
    records: PairRecords
    former = None

    @classmethod
    def open(cls, settings: Settings, *names: SplitName) -> list[Self]:
        return [cls(settings, records) for records in benchmarks.open_splits(settings, *names)]

    @functools.cached_property
    def classes(self) -> list[str]:
        return sorted({pair.class_name for pair in self.records.pairs})

    @property
    def epoch(self) -> int:
        return len(self.records.pairs)

    @functools.cached_property
    def contents(self) -> str:
        return files.digest([(self.records.content(p), p.flip) for p in self.records.pairs])

    @property
    def names_digest(self) -> str:
        return files.digest([(pair.id, pair.flip) for pair in self.records.pairs])

    @property
    def pictures(self) -> frozenset[str]:
        return frozenset(
            d for pair in self.records.pairs for d in self.records.picture_digests(pair)
        )

    @property
    def held_out(self) -> tuple[str, Any]:
        return "pairs", self.contents

    def for_training(self, steps: int, share: slice) -> Examples:
        return examples.for_training(self.settings, self.records, steps)

    def for_validation(self) -> Examples:
        scoring = self.settings.eval
        limit = min(scoring.episodes or self.epoch, scoring.validation_episodes)
        return examples.for_scoring(self.settings, self.records, limit)

    def for_testing(self, trained: Collection[str] = ()) -> Examples:
        return examples.for_scoring(self.settings, self.records, self.settings.eval.episodes)

    @staticmethod
    def labels(settings: Settings, masks: Tree) -> dict[str, Tree]:
        valid: Any = jax.ShapeDtypeStruct((*masks.shape[:2], MAX_POINTS), bool)
        return {"keypoints": Keypoints(valid.update(shape=(*valid.shape, 2), dtype="f4"), valid)}

    def rows(self, scores: Flows, example: Example) -> list[Row]:
        pair, ((source, target), (box, _)), sides = example.truth
        scoring, size, flow = self.settings.eval, example.pictures.shape[1], scores[0][0, 0]
        if scoring.size != "original":
            sides = np.full(2, size if scoring.size == "input" else int(scoring.size), float)
        scale, rule = sides / size, benchmarks.length_rule(self.settings)
        length = pck.length(rule, source * scale, box * scale, sides)

        def correct(flow: Flow) -> list[int]:
            moved = transfer(flow, target, size)
            return pck.correct(moved * scale, source * scale, length, scoring.alphas)

        class_id = self.classes.index(pair.class_name)
        row = {"class": class_id, "source": pair.source, "target": pair.target}
        counts = {"correct": correct(flow), "identity": correct(np.zeros_like(flow))}
        return [{**row, "points": len(source), **counts}]

    def picture(self, scores: Flows, example: Example) -> Picture:
        (source, target), (truth, points) = example.pictures, example.truth.annotation.points
        flow = scores[0][0, 0]
        panels = {
            f"target: {example.truth.pair.class_name}": drawing.dots(target, points),
            "source: truth": drawing.dots(source, truth),
            "source: prediction": drawing.dots(source, transfer(flow, points, len(source))),
            "source, warped": drawing.warp(source, flow, target.shape),
        }
        return strip(panels)

    def summary(self, rows: Sequence[Row]) -> dict[str, Any]:
        return pck.summarise(rows, dict(enumerate(self.classes)), self.settings.eval.alphas)

    def intervals(self, rows: Sequence[Row]) -> dict[str, Interval | None]:
        return {"pck_interval": pck.interval(rows)}

    def protocol(self, card: ModelCard, tested: Sized) -> dict[str, Any]:
        return benchmarks.describe(self.settings, card, self.classes, self.pictures, len(tested))

    @staticmethod
    def display(report: dict[str, Any]) -> Display:
        described = report["protocol"]
        alpha = f"{described['alphas'][0]:g}"
        others = {f"PCK at {a}": at["pck"] for a, at in report["by_alpha"].items() if a != alpha}
        return Display(
            "{method} on {benchmark}, PCK at {0} by {length}".format(alpha, **report | described),
            {"PCK": report["pck"], "PCK per point": report["pck_per_point"]},
            {**others, "PCK if nothing moved": report["baselines"]["identity_pck"]},
            (f"PCK over {described['episodes']} pairs", report["pck_interval"]),
        )
