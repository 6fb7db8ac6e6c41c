"""Plays a user of `fewshot label`, who corrects one picture in each round, and plots the IoU.

python -m benchmarks.labelling data/wounds data/cracks --plot docs/label-rounds.svg

The user starts from one random picture, and then takes the most uncertain one, or a random one. A
correction is the data set's own mask. The IoU is the mean over the folder's pictures, in percent.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.tasks import Pair, iou, read
from fewshot_jax import Segmenter
from fewshot_jax.commands.page.work import Models
from fewshot_jax.models import locating
from fewshot_jax.runtime.terminal import local_path, plain_errors

ORDERS = {"Most uncertain first": "#3b5bdb", "Random order": "#d9730d"}
Curves = dict[str, Float[np.ndarray, "starts rounds 2"]]  # By order.


def play(
    segmenter: Segmenter, pairs: Sequence[Pair], rounds: int, by_doubt: bool
) -> Iterator[tuple[float, float]]:
    """Yields the IoU of the whole folder, where corrected masks are right, and that of the rest."""
    first, *rest = pairs
    task = segmenter.condition([first])
    for corrected in range(rounds + 1):
        predictions = [task.predict(pair.picture) for pair in rest]
        scores = [iou([found], [pair]) for found, pair in zip(predictions, rest, strict=True)]
        yield float(np.mean(scores + [100] * (corrected + 1))), float(np.mean(scores))
        worst = np.argmax([found.uncertainty for found in predictions])
        if corrected < rounds:
            task = task.add(*rest.pop(worst if by_doubt else 0))  # They have been shuffled.


def plot(sets: dict[str, Curves], path: Path) -> None:
    figure = Figure((max(4 * len(sets), 7), 3.2), layout="constrained")
    panels = figure.subplots(1, len(sets), squeeze=False)[0]
    for axes, (title, curves) in zip(panels, sets.items(), strict=True):
        for order, scores in curves.items():
            whole, rest = scores.mean(0).T
            axes.plot(whole, "o-", color=ORDERS[order], markersize=4, label=order)
            axes.plot(rest, "--", color=ORDERS[order], linewidth=1)
        axes.set(title=title, xlabel="Pictures corrected after the first", ylabel="IoU (%)")
        axes.locator_params(integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    panels[0].plot([], "--", color="grey", linewidth=1, label="Without the corrected pictures")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path, help="labelled folders, in any layout")
    parser.add_argument("--model", type=local_path, help="default: that of Segmenter.load")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--pictures", type=int, default=48, help="the most to take of a folder")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    sets: dict[str, Curves] = {}
    with Models(locating.find(options.model)).segmenter(wait=lambda: None) as (segmenter, _):
        for root in options.roots:
            pairs = read(root, None)
            chosen = np.linspace(0, len(pairs) - 1, min(options.pictures, len(pairs)), dtype=int)
            pairs = [pairs[i] for i in chosen]
            seeds = (np.random.RandomState(seed) for seed in range(options.starts))
            starts = [[pairs[i] for i in seed.permutation(len(pairs))] for seed in seeds]
            curves = sets[f"{root.name}, {len(pairs)} pictures"] = {}
            for order, by_doubt in zip(ORDERS, (True, False), strict=True):
                games = [[*play(segmenter, start, options.rounds, by_doubt)] for start in starts]
                curves[order] = scores = np.array(games)
                print(f"{root.name}, {order}:", *scores.mean(0)[:, 0].round(1), end="; ")
                print("the rest:", *scores.mean(0)[:, 1].round(1), end="; ")
                print("each start ends at", *scores[:, -1, 0].round(1), flush=True)
    if options.plot:
        plot(sets, options.plot)


if __name__ == "__main__":
    with plain_errors():
        main()
