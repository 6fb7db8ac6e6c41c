"""Semantic correspondence, as a run sees it: see `tasks.Kind`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fewshot_jax.config import check_choice
from fewshot_jax.data import splits
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import require
from fewshot_jax.evaluation import overlap
from fewshot_jax.evaluation.report import Display
from fewshot_jax.matching import examples, pf_pascal, pf_willow, spair
from fewshot_jax.matching.config import check
from fewshot_jax.matching.records import MAX_POINTS, PairRecords
from fewshot_jax.matching.task import Matching
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Examples, Keypoints, Tree
from fewshot_jax.runtime import files
from fewshot_jax.segmentation.protocol import computation

BENCHMARKS = {"spair": spair, "pf_pascal": pf_pascal, "pf_willow": pf_willow}
_SIZE = 512  # At which the paper scores.


@dataclasses.dataclass(frozen=True)
class Pairs:
    records: PairRecords
    former = None

    @property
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

    def for_training(self, config: ConfigDict, share: slice) -> Examples:
        return examples.for_training(config, self.records)

    def for_validation(self, config: ConfigDict) -> Examples:
        limit = min(config.eval.episodes or self.epoch, config.eval.validation_episodes)
        return examples.for_scoring(config, self.records, limit)

    def for_testing(self, config: ConfigDict) -> Examples:
        return examples.for_scoring(config, self.records, config.eval.episodes)

    def task(self, config: ConfigDict) -> Matching:
        return task(config, dict(enumerate(self.classes)))

    def protocol(self, config: ConfigDict, card: ModelCard, episodes: int) -> dict[str, Any]:
        name, length, size = config.data.name, _length(config), config.eval.size
        benchmark, trained_on = BENCHMARKS[name], card.config.data.name
        side = str(config.image_size) if size == "input" else size
        known = overlap.knows_classes(card)
        usual = "pf_pascal" if name == "pf_willow" else name
        seen = overlap.find(card, self.classes, [[digest] for digest in self.pictures], ())
        # The other benchmarks test on the classes that they train on, with other pairs.
        held_out = name == trained_on == "pf_willow"
        leaked = seen.classes if held_out else []
        overlap.warn(leaked)
        computed, unlike = computation(config, card)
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
        deviations = [text for text, applies in departures.items() if applies] + unlike
        return {
            "published": not deviations,
            "deviations": deviations,
            "benchmark": name,
            "episodes": episodes,
            "length": length,
            **{key: config.eval[key] for key in ("alphas", "size", "seed")},
            **computed,
            "checkpoint": card.checkpoint,
            **seen.stated(),
        }


def open_splits(config: ConfigDict, *names: SplitName) -> list[Pairs]:
    check(config)
    check_choice(config, "data.name", BENCHMARKS)
    benchmark = BENCHMARKS[config.data.name]
    root = splits.data_root(config, benchmark.FOLDER)
    lists = {name: benchmark.read_pairs(config, root, name) for name in names}
    for name, pairs in lists.items():
        require(pairs, f"The {name} list of {config.data.name} has no pairs. Restore it.")
    # Own photos are read as `fewshot match` reads them. The others' keypoints are on stored pixels.
    as_shown = benchmark is pf_willow
    return [Pairs(PairRecords(config, root, pairs, as_shown)) for pairs in lists.values()]


def task(config: ConfigDict, names: Mapping[int, str]) -> Matching:
    return Matching(names, config.eval.alphas, _length(config), config.eval.size)


def labels(config: ConfigDict, episodes: int, pictures: int) -> dict[str, Tree]:
    def shape(dtype: type, *sides: int) -> Any:
        return jax.ShapeDtypeStruct((episodes, pictures, *sides), dtype)

    keypoints = Keypoints(shape(np.float32, MAX_POINTS, 2), shape(bool, MAX_POINTS))
    return {"masks": shape(bool, 0, 0), "keypoints": keypoints}


def display(report: dict[str, Any]) -> Display:
    described = report["protocol"]
    alpha = f"{described['alphas'][0]:g}"
    others = {f"PCK at {a}": at["pck"] for a, at in report["by_alpha"].items() if a != alpha}
    return Display(
        f"{report['method']} on {described['benchmark']}, PCK at {alpha} by {described['length']}",
        {"PCK": report["pck"], "PCK per point": report["pck_per_point"]},
        {**others, "PCK if nothing moved": report["baselines"]["identity_pck"]},
        (f"PCK over {described['episodes']} pairs", report["pck_interval"]),
    )


def _length(config: ConfigDict) -> str:
    chosen = config.eval.length
    return BENCHMARKS[config.data.name].LENGTH if chosen == "auto" else chosen
