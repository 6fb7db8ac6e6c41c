"""Scores a model on the listed episodes of a folder, beside two untrained rules on its features.

python benchmarks/accuracy.py VOC2007 VOC2007/episodes.txt

The episodes and scores are those of `--mode=eval` with `data.split=all` and `eval.episode_file`.
This adds presence, for which each episode also meets a random query that lacks its class.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jaxtyping import Array, Float

from fewshot_jax import Segmenter
from fewshot_jax.backbones import Features
from fewshot_jax.config import base_config, resolve, updated
from fewshot_jax.config.settings import Settings
from fewshot_jax.evaluation import evaluator
from fewshot_jax.layers import coverage
from fewshot_jax.models import locating, methods, model_folder
from fewshot_jax.models.predictor import Counted, Predictor, SquareMasks, Squares
from fewshot_jax.models.prototype import Prototype
from fewshot_jax.protocols import Masks, Tree, Valid, Variables
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.terminal import plain_errors
from fewshot_jax.segmentation.task import Segmentation
from vat_jax.lite import edges


@dataclasses.dataclass(frozen=True)
class PatchSoftmax(Prototype):
    """A position takes the labels of the supports' positions, weighted by a softmax of cosines."""

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Tree:
        x = self.directions(features)
        return x, coverage(masks, x.shape[2:4]), valid[:, None, None, None, :, None, None]

    def predict(
        self, variables: Variables, supports: Tree, features: Features
    ) -> Float[Array, "batch queries 1 grid grid 2"]:
        keys, inside, valid = supports
        cosines = jnp.einsum("bqhwd,bkyxd->bqhwkyx", self.directions(features), keys)
        weights = jax.nn.softmax(10 * cosines, axis=(-3, -2, -1), where=valid)
        share = jnp.einsum("bqhwkyx,bkyx->bqhw", weights, inside).clip(1e-6, 1 - 1e-6)
        logits = jnp.log(jnp.stack([1 - share, share], axis=-1))
        return jax.vmap(lambda x: edges.enlarge(x, self.grid))(logits)[:, :, None]


class Remembering(Predictor):
    """The rivals share an encoder, and most pictures recur."""

    known: ClassVar[dict[int, Tree]] = {}

    def encode(self, pictures: Squares) -> Tree:
        if not isinstance(pictures, np.ndarray):  # Shapes, for the memory check.
            return super().encode(pictures)
        if (key := hash(pictures.tobytes())) not in self.known:
            self.known[key] = super().encode(pictures)
        return self.known[key]

    def answer(self, shots: Squares, masks: SquareMasks, valid: Counted, queries: Squares) -> Tree:
        features = [self.encode(shot) for shot in np.split(shots, shots.shape[1], axis=1)]
        return self.predict(self.condition(features, masks, valid), self.encode(queries))


def predictors(folder: Location, saved: Settings) -> dict[str, Predictor]:
    method: Any = methods.build(saved)
    variables = model_folder.read_variables(folder, method, saved)
    rivals = {"model": method}
    if "top" in saved.own.get("model.levels", ()):
        fields = method.backbone, ("top",), False, saved.image_size // 2
        rivals |= {"prototype": Prototype(*fields), "patch softmax": PatchSoftmax(*fields)}
    return {
        name: Remembering(rival, variables, saved.image_size, saved.precision)
        for name, rival in rivals.items()
    }


def open_task(saved: Settings, root: Path, episodes: Path, shots: int) -> Segmentation:
    values = {"data.name": "custom", "data.root": str(root), "data.split": "all"}
    values |= {"eval.episode_file": str(episodes), "eval.size": "original", "eval.vote": "mean"}
    sizes = {"shots": shots, "image_size": saved.image_size}
    return Segmentation.open(resolve(updated(base_config(saved.method), values | sizes)), "test")[0]


def presence(segmenter: Segmenter, task: Segmentation) -> str:
    examples: Any = task.for_testing()
    episodes, records = [*map(examples.sampler, range(len(examples)))], task.split.records
    rng, queries = np.random.RandomState(0), sorted({episode.queries[0] for episode in episodes})
    scores = []
    for class_id, supports, (query,) in episodes:
        if lacking := [id_ for id_ in queries if class_id not in records.classes[id_]]:
            known = segmenter.condition([records.read(id_, class_id)[:2] for id_ in supports])
            pictures = (records.read(id_, class_id)[0] for id_ in (query, rng.choice(lacking)))
            scores.append([known.predict(picture).presence[1] for picture in pictures])
    if not scores:
        return "No presence: every query shows every class."
    auroc = scipy.stats.mannwhitneyu(*np.transpose(scores)).statistic / len(scores) ** 2
    hits, false_alarms = (np.array(scores) > 0.5).mean(0)
    return (
        f"Presence AUROC {auroc:.3f}. Over 0.5: {hits:.0%} of present classes, "
        f"{false_alarms:.0%} of absent ones."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a labelled folder, in any layout")
    parser.add_argument("episodes", type=Path)
    parser.add_argument("--model", type=Path, default="bundled", help="default: bundled")
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--no-presence", action="store_true", help="it takes most of the time")
    options = parser.parse_args()

    folder = locating.find(options.model)
    saved = model_folder.read_card(folder).settings
    tasks = {k: open_task(saved, options.root, options.episodes, k) for k in options.shots}
    for name, predictor in predictors(folder, saved).items():
        for shots, task in tasks.items():
            scores = task.summary(evaluator.evaluate(predictor, task, task.for_testing()).rows)
            ious = (f"{c} {iou:.0f}" for c, iou in scores["per_class"].items() if iou is not None)
            print(f"{name}, {shots}-shot: mIoU {scores['miou']:.1f}, Dice {scores['dice']:.1f}")
            print(f"  IoU: {', '.join(ious)}", flush=True)
            if not options.no_presence:
                print(f"  {presence(Segmenter(predictor), task)}", flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()
