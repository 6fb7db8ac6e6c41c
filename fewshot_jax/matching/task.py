"""Semantic correspondence: a split's pairs, and the way from their flow to moved keypoints."""

from collections.abc import Collection, Sequence, Sized
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from fewshot_jax.config import keys
from fewshot_jax.config.settings import Settings
from fewshot_jax.data import roots
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import require
from fewshot_jax.evaluation import overlap, protocol
from fewshot_jax.evaluation.intervals import Interval
from fewshot_jax.evaluation.pictures import Panels
from fewshot_jax.evaluation.report import Display
from fewshot_jax.evaluation.task import Task
from fewshot_jax.matching import drawing, examples, pck, pf_pascal, pf_willow, spair
from fewshot_jax.matching.config import check
from fewshot_jax.matching.flow import Flow, transfer
from fewshot_jax.matching.records import MAX_POINTS, PairRecords
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Example, Examples, Keypoints, Row, Tree
from fewshot_jax.runtime import files

Flows = Sequence[Float[np.ndarray, "1 1 grid grid 2"]]  # Of one scale, one query and one vote.

BENCHMARKS = {"spair": spair, "pf_pascal": pf_pascal, "pf_willow": pf_willow}
_SIZE = 512  # At which the paper scores.


class Matching:
    """The `Task` of one split's pairs."""

    def __init__(self, settings: Settings, records: PairRecords) -> None:
        pairs, length = records.pairs, settings.eval.length
        self.settings, self.records, self.epoch = settings, records, len(pairs)
        self.classes = sorted({pair.class_name for pair in pairs})
        self.pictures = frozenset(d for pair in pairs for d in records.picture_digests(pair))
        self.contents = files.digest([(records.content(pair), pair.flip) for pair in pairs])
        self.names_digest = files.digest([(pair.id, pair.flip) for pair in pairs])
        self.held_out = "pairs", self.contents
        self.former: Task | None = None
        self._length = BENCHMARKS[settings.data.name].LENGTH if length == "auto" else length

    @classmethod
    def open(cls, settings: Settings, *names: SplitName) -> list[Self]:
        check(settings)
        keys.check("data.name", settings.data.name, BENCHMARKS)
        benchmark = BENCHMARKS[settings.data.name]
        root = roots.of_benchmark(settings.data.root, benchmark.FOLDER)
        lists = {name: benchmark.read_pairs(settings, root, name) for name in names}
        for name, pairs in lists.items():
            require(pairs, f"The {name} list of {settings.data.name} has no pairs. Restore it.")
        # Own photos are read as `fewshot match` reads them. The others count in stored pixels.
        as_shown = benchmark is pf_willow
        return [cls(settings, PairRecords(settings, root, p, as_shown)) for p in lists.values()]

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
        scale = sides / size
        length = pck.length(self._length, source * scale, box * scale, sides)

        def correct(flow: Flow) -> list[int]:
            moved = transfer(flow, target, size)
            return pck.correct(moved * scale, source * scale, length, scoring.alphas)

        class_id = self.classes.index(pair.class_name)
        row = {"class": class_id, "source": pair.source, "target": pair.target}
        counts = {"correct": correct(flow), "identity": correct(np.zeros_like(flow))}
        return [{**row, "points": len(source), **counts}]

    def panels(self, scores: Flows, example: Example) -> Panels:
        (source, target), (truth, points) = example.pictures, example.truth.annotation.points
        flow = scores[0][0, 0]
        given = {
            f"target: {example.truth.pair.class_name}": drawing.dots(target, points),
            "source: truth": drawing.dots(source, truth),
        }
        answered = {
            "source: prediction": drawing.dots(source, transfer(flow, points, len(source))),
            "source, warped": drawing.warp(source, flow, target.shape),
        }
        return Panels(given, answered, self.classes.index(example.truth.pair.class_name) + 1)

    def summary(self, rows: Sequence[Row]) -> dict[str, Any]:
        return pck.summarise(rows, dict(enumerate(self.classes)), self.settings.eval.alphas)

    def intervals(self, rows: Sequence[Row]) -> dict[str, Interval | None]:
        return {"pck_interval": pck.interval(rows)}

    def protocol(self, card: ModelCard, tested: Sized) -> dict[str, Any]:
        settings, length, episodes = self.settings, self._length, len(tested)
        name, scoring, size = settings.data.name, settings.eval, settings.eval.size
        benchmark, trained_on = BENCHMARKS[name], card.settings.data.name
        side = str(settings.image_size) if size == "input" else size
        known = overlap.knows_classes(card)
        usual = "pf_pascal" if name == "pf_willow" else name
        seen = overlap.find(card, self.classes, [[digest] for digest in self.pictures], ())
        # The other benchmarks test on the classes that they train on, with other pairs.
        held_out = name == trained_on == "pf_willow"
        leaked = seen.classes if held_out else []
        overlap.warn(leaked)
        departures = {
            f"{episodes} pairs, not {benchmark.TEST_PAIRS}": episodes != benchmark.TEST_PAIRS,
            f"eval.length is {length}, not {benchmark.LENGTH}": length != benchmark.LENGTH,
            f"scored at size {side}, not {_SIZE}": side != str(_SIZE),
            f"the model was trained on {trained_on}, not {usual}": known and trained_on != usual,
            "what the model was trained on is unknown": not known,
            f"the model was trained on the test classes {', '.join(leaked)}": leaked,
            # Pictures that a benchmark's own lists share are part of its protocol.
            seen.about_pictures(): seen.pictures and (held_out or trained_on != usual),
        }
        own = {"length": length, "alphas": scoring.alphas, "size": size, "seed": scoring.seed}
        return protocol.stated(settings, card, seen, episodes, departures) | own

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
