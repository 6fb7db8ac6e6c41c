"""Few-shot segmentation: a split's episodes, and the way from their logits to masks and counts."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import benchmarks
from fewshot_jax.data.splits import Split, SplitName
from fewshot_jax.evaluation import intervals
from fewshot_jax.evaluation.intervals import Interval
from fewshot_jax.evaluation.pictures import BLUE, GREEN, RED, Panels, overlay
from fewshot_jax.evaluation.report import Display
from fewshot_jax.evaluation.task import Task
from fewshot_jax.models import margins
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Example, Examples, Row, Tree
from fewshot_jax.reading.squashing import squash_mask
from fewshot_jax.runtime import files
from fewshot_jax.segmentation import examples, metrics, protocol

Logits = Sequence[Float[np.ndarray, "queries votes _rows _columns 2"]]  # At each scale.
_SCORES = {"miou": "mIoU", "dice": "Dice", "fb_iou": "FB-IoU", "mba": "mBA"}


def vote(votes: Float[np.ndarray, "votes h w"], rule: str) -> Bool[np.ndarray, "h w"]:
    """Combines the margins of K shots. With a single vote, every rule is the argmax."""
    if rule == "mean":  # The mean probability is over a half.
        return np.tanh(votes / 2).sum(0) > 0
    ayes = (votes > 0).sum(0)
    if rule == "paper":
        return ayes / len(votes) > 0.5
    return ayes / max(ayes.max(), 1) >= 0.5


class Segmentation:
    """The `Task` of one split's classes."""

    def __init__(self, settings: Settings, split: Split) -> None:
        lists, records, *_ = split
        self.settings, self.split, self.epoch = settings, split, lists.epoch
        self.classes = [lists.names[c] for c in lists.pools]
        self.pictures = frozenset(records.picture_digest(id_) for id_, _ in lists.lines)
        self.contents = files.digest([(c, records.content(id_, c)) for id_, c in lists.lines])
        # Published lists stay the same whatever the masks, so their source counts too.
        lines = [(id_, lists.numbers.get(c, c)) for id_, c in lists.lines]
        self.names_digest = files.digest([lists.published and split.masks, lines])
        self.held_out = "classes", lists.names
        former = split._replace(lists=split.former, former=None) if split.former else None
        self.former: Task | None = Segmentation(settings, former) if former else None

    @classmethod
    def open(cls, settings: Settings, *names: SplitName) -> list[Self]:
        return [cls(settings, split) for split in benchmarks.open_splits(settings, *names)]

    def for_training(self, steps: int, share: slice) -> Examples:
        settings = self.settings.replace({"train.steps": steps})
        return examples.for_training(settings, self.split, share)

    def for_validation(self) -> Examples:
        return examples.sampled(self.settings, self.split, self.settings.eval.validation_episodes)

    def for_testing(self, trained: Collection[str] = ()) -> Examples:
        return examples.for_testing(self.settings, self.split, trained)

    @staticmethod
    def labels(settings: Settings, masks: Tree) -> dict[str, Tree]:
        return {"void": masks} if examples.is_partly_labelled(settings) else {}

    def mask(
        self, scores: Logits, example: Example, query: int, shape: tuple[int, ...]
    ) -> Bool[np.ndarray, "h w"]:
        """Averages the scales, and then counts the votes."""
        cast = len(example.truth.episode.supports)  # Any further votes are those of padding.
        height, width = shape
        resized = [margins.resize(margins.of(x[query, :cast]), height, width) for x in scores]
        return vote(np.mean(resized, axis=0), self.settings.eval.vote)

    def rows(self, scores: Logits, example: Example) -> list[Row]:
        episode, masks, voids = example.truth
        size, originals, rows = self.settings.eval.size, self.split.lists.originals, []
        for i, (query, truth, void) in enumerate(zip(episode.queries, masks, voids, strict=True)):
            if size != "original":
                side = example.masks.shape[-1] if size == "input" else int(size)
                truth, void = (
                    squash_mask(x, side, self.settings.eval.resize) for x in (truth, void)
                )
            scored = ~(void & self.settings.eval.ignore_void)
            counts = metrics.count(self.mask(scores, example, i, truth.shape), truth, scored)
            row = {"class": episode.class_id, "query": query, "supports": episode.supports}
            copied = {i: originals[i] for i in (query, *episode.supports) if i in originals}
            rows.append(row | counts | ({"originals": copied} if copied else {}))
        return rows

    def panels(self, scores: Logits, example: Example) -> Panels:
        """Shows the first support and the first query."""
        episode = example.truth.episode
        query, truth = (x[len(episode.supports)] for x in (example.pictures, example.masks))
        name = self.split.lists.names[episode.class_id]
        given = {
            f"support: {name}": overlay(example.pictures[0], example.masks[0], BLUE),
            "query": query,
            "truth": overlay(query, truth, GREEN),
        }
        answer = overlay(query, self.mask(scores, example, 0, truth.shape), RED)
        number = [*self.split.lists.names].index(episode.class_id) + 1
        return Panels(given, {"prediction": answer}, number)

    def summary(self, rows: Sequence[Row]) -> dict[str, Any]:
        return metrics.summarise(rows, self.split.lists.names)

    def intervals(self, rows: Sequence[Row]) -> dict[str, Interval | None]:
        return {"miou_interval": intervals.interval(intervals.miou(rows))}

    def protocol(self, card: ModelCard, tested: examples.SegmentationExamples) -> dict[str, Any]:
        episodes = [tested.sampler(i) for i in range(len(tested))]
        shots = [len(episode.supports) for episode in episodes]
        # A file may name only some of the split's pictures, and others besides.
        listed = {id_ for e in episodes for id_ in (*e.queries, *e.supports)}
        pictures = listed if self.settings.eval.episode_file else ()
        return protocol.describe(self.settings, self.split, card, shots, pictures)

    @staticmethod
    def display(report: dict[str, Any]) -> Display:
        described = report["protocol"]
        classes = described["classes"].replace("unknown", "classes that may have been seen")
        return Display(
            "{method} on {benchmark}, fold {fold}, {shots}-shot, ".format(**report, **described)
            + classes,
            {label: report[key] for key, label in _SCORES.items()},
            {"mIoU if all were foreground": report["baselines"]["all_foreground_miou"]},
            (f"mIoU over {described['episodes']} episodes", report["miou_interval"]),
        )
