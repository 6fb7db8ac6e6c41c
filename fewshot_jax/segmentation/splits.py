"""Few-shot segmentation, as a run sees it: see `tasks.Kind`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from fewshot_jax.data import benchmarks
from fewshot_jax.data.splits import Split, SplitName
from fewshot_jax.evaluation.report import Display
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Examples, Tree
from fewshot_jax.runtime import files
from fewshot_jax.segmentation import examples, protocol
from fewshot_jax.segmentation.task import Segmentation


@dataclasses.dataclass(frozen=True)
class Classes:
    split: Split

    @property
    def classes(self) -> list[str]:
        return [self.split.lists.names[c] for c in self.split.lists.pools]

    @property
    def epoch(self) -> int:
        return self.split.lists.epoch

    @functools.cached_property
    def contents(self) -> str:
        lists, records, *_ = self.split
        return files.digest([(c, records.content(id_, c)) for id_, c in lists.lines])

    @property
    def names_digest(self) -> str:
        # Published lists stay the same whatever the masks, so their source counts too.
        lists = self.split.lists
        return files.digest([lists.published and self.split.masks, lists.lines])

    @property
    def pictures(self) -> frozenset[str]:
        return frozenset(
            self.split.records.picture_digest(id_) for id_, _ in self.split.lists.lines
        )

    @property
    def former(self) -> "Classes | None":
        lists = self.split.former
        return Classes(self.split._replace(lists=lists, former=None)) if lists else None

    @property
    def held_out(self) -> tuple[str, Any]:
        return "classes", self.split.lists.names

    def for_training(self, config: ConfigDict, share: slice) -> Examples:
        return examples.for_training(config, self.split, share)

    def for_validation(self, config: ConfigDict) -> Examples:
        return examples.for_validation(config, self.split)

    def for_testing(self, config: ConfigDict) -> Examples:
        return examples.for_testing(config, self.split)

    def task(self, config: ConfigDict) -> Segmentation:
        lists = self.split.lists
        return dataclasses.replace(task(config, lists.names), originals=lists.originals)

    def protocol(self, config: ConfigDict, card: ModelCard, episodes: int) -> dict[str, Any]:
        return protocol.describe(config, self.split, card, episodes)


def open_splits(config: ConfigDict, *names: SplitName) -> list[Classes]:
    return [Classes(split) for split in benchmarks.open_splits(config, *names)]


def task(config: ConfigDict, names: Mapping[int, str]) -> Segmentation:
    e = config.eval
    return Segmentation(names, e.scales, e.size, e.ignore_void, e.vote)


def labels(config: ConfigDict, episodes: int, pictures: int) -> dict[str, Tree]:
    side = config.image_size
    masks = jax.ShapeDtypeStruct((episodes, pictures, side, side), bool)
    return {"masks": masks, "void": masks if examples.is_partly_labelled(config) else None}


def display(report: dict[str, Any]) -> Display:
    described = report["protocol"]
    classes = described["classes"].replace("unknown", "classes that may have been seen")
    return Display(
        "{method} on {benchmark}, fold {fold}, {shots}-shot, ".format(**report, **described)
        + classes,
        {"mIoU": report["miou"], "FB-IoU": report["fb_iou"], "mBA": report["mba"]},
        {"mIoU if all were foreground": report["baselines"]["all_foreground_miou"]},
        (f"mIoU over {described['episodes']} episodes", report["miou_interval"]),
    )
