"""Few-shot segmentation, as a run sees it: see `tasks.Kind`."""

import dataclasses
import logging
from typing import Any

import jax
from ml_collections import ConfigDict

from fewshot_jax.data import benchmarks, examples
from fewshot_jax.data.splits import Split, SplitName
from fewshot_jax.evaluation import protocol
from fewshot_jax.evaluation.report import Display
from fewshot_jax.evaluation.segmentation import Segmentation
from fewshot_jax.model_folder import ModelCard
from fewshot_jax.protocols import Examples, Tree

_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Classes:
    split: Split

    @property
    def classes(self) -> list[str]:
        return [self.split.lists.names[c] for c in self.split.lists.pools]

    @property
    def epoch(self) -> int:
        return self.split.lists.epoch

    @property
    def contents(self) -> Any:
        # Published lists stay the same whatever the masks, so their source counts too.
        return [self.split.lists.published and self.split.masks, self.split.lists.lines]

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
        e = config.eval
        return Segmentation(self.split.lists.names, e.scales, e.size, e.ignore_void, e.vote)

    def protocol(self, config: ConfigDict, card: ModelCard, episodes: int) -> dict[str, Any]:
        described = protocol.describe(config, self.split, card, episodes)
        if seen := described["seen_classes"]:
            _LOG.warning("The model was trained on these test classes: %s", ", ".join(seen))
        return described


def open_splits(config: ConfigDict, *names: SplitName) -> list[Classes]:
    return [Classes(split) for split in benchmarks.open_splits(config, *names)]


def labels(config: ConfigDict, episodes: int, pictures: int) -> dict[str, Tree]:
    side = config.image_size
    return {"masks": jax.ShapeDtypeStruct((episodes, pictures, side, side), bool)}


def display(report: dict[str, Any]) -> Display:
    described = report["protocol"]
    return Display(
        "{method} on {benchmark}, fold {fold}, {shots}-shot, {classes}".format(
            **report, **described
        ),
        {"mIoU": report["miou"], "FB-IoU": report["fb_iou"], "mBA": report["mba"]},
        {"mIoU if all were foreground": report["baselines"]["all_foreground_miou"]},
        (f"mIoU over {described['episodes']} episodes", report["miou_interval"]),
    )
