"""Test sets drawn again and again from one population, to see how often an interval holds."""

import numpy as np
from scipy.special import expit

from fewshot_jax.data import episodes, splits
from fewshot_jax.data.splits import Line, Lists


def drawn(sizes, count, shots=1, queries=1):
    """The product's own episodes, on classes with this many pictures each."""
    lines = [Line(f"{c} {i}", c) for c, size in enumerate(sizes) for i in range(size)]
    lists = Lists(dict.fromkeys(range(len(sizes)), ""), lines, splits.pools(lines))
    chosen = episodes.balanced(lists, shots, queries, count, seed=0)
    return [
        {"episode": i, "class": e.class_id, "query": query, "supports": e.supports}
        for i, e in enumerate(chosen)
        for query in e.queries
    ]


def scored(rows, seed, support=0.4, model=0, skill=None):
    """The same episodes on new pictures, each with a size and a worth as query and as support.

    Large objects are easier, and a hard query is a poor support. Each `model` has its own taste
    in pictures, and is a little better than the one before, unless its `skill` is given.
    """
    shown = np.array([(row["query"], *row["supports"]) for row in rows])
    ids, shown = np.unique(shown, return_inverse=True)
    query, supports = shown[:, 0], shown[:, 1:]
    size, ease, worth = np.random.default_rng(seed).normal(size=(3, len(ids)))
    rng = np.random.default_rng([seed, model + 1])
    ease = 0.4 * size + 0.8 * ease + 0.4 * rng.normal(size=len(ids))
    worth = support * (0.5 * ease + 0.8 * worth + 0.4 * rng.normal(size=len(ids)))
    base = np.sin([row["class"] for row in rows]) / 2 + (0.1 * model if skill is None else skill)
    iou = expit(base + ease[query] + worth[supports].mean(1) + rng.normal(0, 0.5, len(rows)))
    union = np.exp(9 + 0.8 * size[query])
    counts = zip(*(x.astype(int).tolist() for x in (iou * union, (1 - iou) * union)), strict=True)
    return [row | {"tp": tp, "fp": 0, "fn": fn} for row, (tp, fn) in zip(rows, counts, strict=True)]


def as_pairs(rows):
    """The same rows as matching would give them, with the IoU as the share of correct points."""
    return [
        {"class": row["class"], "target": row["query"], "source": row["supports"][0], "points": 10}
        | {"correct": [round(10 * row["tp"] / (row["tp"] + row["fn"]))]}
        for row in rows
    ]


def coverage(scores, intervals):
    """Returns the share that holds the mean score, and their width over that of the true one."""
    low, high = np.transpose(intervals)
    truth = np.mean(scores)
    return np.mean((low <= truth) & (truth <= high)), np.median(high - low) / 3.92 / np.std(scores)
