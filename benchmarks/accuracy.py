"""Prints one table of a model's scores on the listed episodes of several folders.

python benchmarks/accuracy.py VOC2007 domains/lungs domains/wounds [--model DIR] [--parts]

Each folder has its episodes in `episodes.txt`. They and the scores are those of `--mode=eval` with
`data.split=all` and `eval.episode_file`. For presence, each episode also meets a random query that
lacks its class. Each picture is encoded once.
"""

import argparse
import dataclasses
import statistics
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jaxtyping import Array, Float

from fewshot_jax.config import base_config, resolve, updated
from fewshot_jax.config.settings import Settings
from fewshot_jax.evaluation import evaluator
from fewshot_jax.inference import voting
from fewshot_jax.models import locating, margins, methods, model_folder
from fewshot_jax.models.adaptive import evidence
from fewshot_jax.models.adaptive.evidence import Encoding, Fitted
from fewshot_jax.models.adaptive.method import Adaptive
from fewshot_jax.models.predictor import Counted, Predictor, SquareMasks, Squares
from fewshot_jax.protocols import Method, Tree, Variables
from fewshot_jax.reading.squashing import squash_picture
from fewshot_jax.runtime.terminal import plain_errors
from fewshot_jax.segmentation.task import Segmentation

SHOTS = (1, 5)
DECIMALS = {"Presence AUROC": 2, "Seconds a query": 2}


@dataclasses.dataclass(frozen=True)
class Part(Adaptive):
    """Answers with less than the whole model. The untrained rules read the last block alone."""

    rule: str

    def margin(self, params: Tree, fitted: Fitted, query: Encoding) -> Float[Array, "h w"]:
        heads, x = jax.tree.map(lambda x: x[-1], (fitted.patches, query.patches))
        if self.rule == "Prototype":
            return x @ jnp.subtract(*heads.prototypes)
        if self.rule == "Discriminant":
            return (x - heads.centre) @ heads.discriminants[0]
        scores, _ = evidence.score(fitted, query)
        return self.judge.bind({"params": params["judge"]})(scores, fitted.facts, query.likeness)[
            ..., 0
        ]


class Remembering(Predictor):
    """Most pictures recur, and the rivals share their encodings and what is fitted to them."""

    known: dict[int, Tree]

    def encode(self, pictures: Squares) -> Tree:
        if (key := hash(pictures.tobytes())) not in self.known:
            self.known[key] = super().encode(pictures)
        return self.known[key]

    def answer(self, shots: Squares, masks: SquareMasks, valid: Counted, queries: Squares) -> Tree:
        if (key := hash((shots.tobytes(), masks.tobytes()))) not in self.known:
            features = [self.encode(shot) for shot in np.split(shots, shots.shape[1], axis=1)]
            self.known[key] = self.condition(features, masks, valid)
        return self.predict(self.known[key], self.encode(queries))


def predictors(
    method: Method, variables: Variables, saved: Settings, parts: bool
) -> dict[str, Remembering]:
    rivals = {"mIoU": method}
    if isinstance(method, Adaptive):
        rules = "Prototype", "Discriminant", *["Judge alone"] * parts
        rivals |= {rule: Part(**vars(method), rule=rule) for rule in rules}
    return {
        name: Remembering(m, variables, saved.image_size, saved.precision)
        for name, m in rivals.items()
    }


def open_task(saved: Settings, root: Path, shots: int) -> Segmentation:
    values = {"data.name": "custom", "data.root": str(root), "data.split": "all"}
    values |= {"eval.episode_file": str(root / "episodes.txt"), "eval.size": "original"}
    own = {"eval.vote": "mean", "shots": shots, "image_size": saved.image_size}
    return Segmentation.open(resolve(updated(base_config(saved.method), values | own)), "test")[0]


def presences(model: Remembering, task: Segmentation) -> Iterator[list[float]]:
    """Yields an episode's presence in its own query, and in one that lacks the class."""
    examples: Any = task.for_testing()
    episodes, records = [*map(examples.sampler, range(len(examples)))], task.split.records
    rng, queries = np.random.RandomState(0), sorted({episode.queries[0] for episode in episodes})
    for i, (class_id, supports, _) in enumerate(episodes):
        if lacking := [id_ for id_ in queries if class_id not in records.classes[id_]]:
            example, k = examples[i], len(supports)
            shots = example.pictures[None, :k], example.masks[None, :k], np.ones((1, k), bool)
            other = squash_picture(records.read(rng.choice(lacking), class_id)[0], model.size)
            logits = (model.answer(*shots, x[None, None])[0] for x in (example.pictures[k], other))
            yield [
                voting.presence(voting.mean_probability(margins.of(np.asarray(x)[0, 0])))
                for x in logits
            ]


def seconds(model: Remembering, task: Segmentation) -> float:
    """Times the encoding and the prediction of one query, without what is remembered."""
    example = task.for_testing()[0]
    shots, query = example.pictures[None, :-1], example.pictures[None, -1:]
    masks = example.masks[None, :-1]
    supports = model.condition([model.encode(shots)], masks, np.ones(masks.shape[:2], bool))

    def answer() -> None:
        jax.block_until_ready(model.predict(supports, Predictor.encode(model, query)))

    return statistics.median(timeit.repeat(answer, number=1, repeat=5))


def measure(rivals: dict[str, Remembering], task: Segmentation) -> dict[str, float]:
    scores = {
        name: task.summary(evaluator.evaluate(rival, task, task.for_testing()).rows)
        for name, rival in rivals.items()
    }
    own, pairs = scores.pop("mIoU"), np.transpose([*presences(rivals["mIoU"], task)])
    auroc = scipy.stats.mannwhitneyu(*pairs).statistic / len(pairs.T) ** 2 if pairs.size else np.nan
    return {
        "mIoU": own["miou"],
        "Dice": own["dice"],
        "mBA": own["mba"],
        "Presence AUROC": auroc,
        "Seconds a query": seconds(rivals["mIoU"], task),
        **{name: rival["miou"] for name, rival in scores.items()},
        "All foreground": own["baselines"]["all_foreground_miou"],
    }


def row(name: str, by_shots: list[dict[str, float]]) -> str:
    cells = (
        " / ".join(f"{each[key]:.{DECIMALS.get(key, 1)}f}" for each in by_shots)
        for key in by_shots[0]
    )
    return f"| {' | '.join([name, *(cell.replace('nan / nan', '–') for cell in cells)])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", type=Path, nargs="+", help="labelled folders, in any layout")
    parser.add_argument("--model", type=Path, default="bundled", help="default: bundled")
    parser.add_argument("--parts", action="store_true", help="also score it without the outliner")
    options = parser.parse_args()

    folder = locating.find(options.model)
    saved = model_folder.read_card(folder).settings
    method = methods.build(saved)
    variables = jax.device_put(model_folder.read_variables(folder, method, saved))
    rivals, table = predictors(method, variables, saved, options.parts), []
    for root in options.roots:
        Remembering.known = {}
        table.append([measure(rivals, open_task(saved, root, shots)) for shots in SHOTS])
        if len(table) == 1:
            columns = ["1 / 5 shots", *table[0][0]]
            print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
        print(row(root.name, table[-1]), flush=True)
    means = [
        {key: np.mean([each[key] for each in sets]) for key in sets[0]}
        for sets in zip(*table, strict=True)
    ]
    print(row("Mean", means))


if __name__ == "__main__":
    with plain_errors():
        main()
