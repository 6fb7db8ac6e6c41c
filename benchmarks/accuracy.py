"""Scores a model through the Segmenter on listed VOC episodes, beside two untrained baselines.

python benchmarks/accuracy.py VOC2007 VOC2007/episodes.txt

A line is `query class support…`, with classes from 0. Masks are scored at each query's own size,
without void. For presence, each episode also meets a random query that lacks its class.
"""

import argparse
import collections
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jaxtyping import Array, Bool, Float, UInt8
from PIL import Image
from tqdm import tqdm

from fewshot_jax import Segmenter
from fewshot_jax.layers.correlation import unit
from fewshot_jax.models import locating, methods, model_folder
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Method, Tree, Variables
from vat_jax.lite import edges
from vat_jax.lite.priors import coverage

_VOID = 255
Tokens = Float[Array, "positions dim"]
Rule = Callable[[Tokens, Tokens, Float[Array, " positions"]], Float[Array, " positions"]]


class Episode(NamedTuple):
    query: str
    label: int  # As in the masks.
    supports: list[str]


def nearer_prototype(query: Tokens, support: Tokens, inside: Float[Array, " positions"]) -> Array:
    return 10 * query @ (unit(inside @ support) - unit((1 - inside) @ support))


def patch_softmax(query: Tokens, support: Tokens, inside: Float[Array, " positions"]) -> Array:
    share = jax.nn.softmax(10 * query @ support.T) @ inside
    return jax.scipy.special.logit(share.clip(1e-6, 1 - 1e-6))


class Untrained(NamedTuple):
    """A rule on DINOv2's last block, with as much of a `Method` as the Segmenter calls."""

    rule: Rule
    encode: Callable[..., Tree]

    def condition(
        self, _: Variables, features: Tree, masks: Bool[Array, "1 shots h w"], valid: Array
    ) -> tuple[Tokens, Float[Array, " positions"]]:
        x = unit(features["top"][-1])
        return x.reshape(-1, x.shape[-1]), coverage(masks, x.shape[2:4]).ravel()

    def predict(self, _: Variables, supports: Tree, features: Tree) -> Float[Array, "1 1 1 h w 2"]:
        x = unit(features["top"][-1][0])
        margin = self.rule(x.reshape(-1, x.shape[-1]), *supports).reshape(x.shape[:3])
        return edges.enlarge(jnp.stack([0 * margin, margin], axis=-1), 168)[None, None]


class Remembering(Predictor):
    """The rivals share an encoder, and most pictures recur."""

    known: ClassVar[dict[int, Tree]] = {}

    def encode(self, pictures: UInt8[Any, "batch n s s 3"]) -> Tree:
        if not isinstance(pictures, np.ndarray):  # Shapes, for the memory check.
            return super().encode(pictures)
        if (key := hash(pictures.tobytes())) not in self.known:
            self.known[key] = super().encode(pictures)
        return self.known[key]


def segmenters(folder: Path) -> dict[str, Segmenter]:
    config = model_folder.read_card(folder).settings
    method = methods.build(config)
    variables = model_folder.read_variables(folder, method, config)
    rivals: dict[str, Method | Any] = {"model": method}
    if "top" in config.own.get("model.levels", ()):
        rules = nearer_prototype, patch_softmax
        rivals |= {rule.__name__: Untrained(rule, method.encode) for rule in rules}
    fields = variables, config.image_size, config.precision
    return {name: Segmenter(Remembering(rival, *fields)) for name, rival in rivals.items()}


def score(segmenter: Segmenter, root: Path, episodes: Sequence[Episode], shots: int) -> str:
    @functools.cache
    def labels(id_: str) -> UInt8[np.ndarray, "h w"]:
        return np.asarray(Image.open(root / "SegmentationClass" / f"{id_}.png"))

    def picture(id_: str) -> Path:
        return root / "JPEGImages" / f"{id_}.jpg"

    rng, queries = np.random.RandomState(0), sorted({episode.query for episode in episodes})
    both, either = collections.Counter[int](), collections.Counter[int]()
    present, absent = [], []
    for query, label, supports in tqdm(episodes, leave=False, mininterval=5):
        task = segmenter.condition([(picture(i), labels(i) == label) for i in supports[:shots]])
        prediction = task.predict(picture(query))
        truth, found = labels(query) == label, (prediction.labels > 0) & (labels(query) != _VOID)
        both[label] += int((truth & found).sum())
        either[label] += int((truth | found).sum())
        other = rng.choice([i for i in queries if not (labels(i) == label).any()])
        present.append(prediction.presence[1])
        absent.append(task.predict(picture(other)).presence[1])

    ious = {label: 100 * both[label] / either[label] for label in sorted(either)}
    auroc = scipy.stats.mannwhitneyu(present, absent).statistic / len(episodes) ** 2
    hits, false_alarms = (np.array([present, absent]) > 0.5).mean(1)
    return (
        f"mIoU {np.mean([*ious.values()]):.1f}, presence AUROC {auroc:.3f}\n"
        f"  Presence over 0.5: {hits:.0%} of present classes, {false_alarms:.0%} of absent ones\n"
        f"  IoU by label: {', '.join(f'{label}: {iou:.0f}' for label, iou in ious.items())}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder in the VOC layout")
    parser.add_argument("episodes", type=Path)
    parser.add_argument("--model", type=Path, help="default: the bundled model")
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5])
    options = parser.parse_args()

    lines = map(str.split, options.episodes.read_text().splitlines())
    episodes = [Episode(query, int(c) + 1, supports) for query, c, *supports in filter(None, lines)]
    for name, segmenter in segmenters(locating.find(options.model)).items():
        for shots in options.shots:
            print(f"{name}, {shots}-shot: {score(segmenter, options.root, episodes, shots)}")


if __name__ == "__main__":
    main()
