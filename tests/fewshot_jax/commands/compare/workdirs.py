"""Reports without a model behind them."""

import csv
import json
from pathlib import Path

import numpy as np

from fewshot_jax.commands.compare import entries, runs, tables
from fewshot_jax.evaluation import report
from fewshot_jax.segmentation import metrics

PROTOCOL = {
    "name": "vat",
    "published": True,
    "deviations": [],
    "benchmark": "pascal",
    "masks": "SegmentationClassAug",
    "episodes": 60,
    "shots": 1,
    "image_size": 473,
    "drop_test_classes": False,
    "checkpoint": "best on the test classes",
    "seen_classes": [],
    "pictures": "unseen pictures",
    "seen_pictures": 0,
    "dtype": "float32",
    "precision": "default",
    "arithmetic": "float32",
    "adjusted": {},
    "data_set": None,
}
SETTINGS = {"method": "mine", "image_size": 473, "dtype": "float32", "precision": "default"}
SETTINGS |= {"backbone.name": "resnet101", "model.depth": 1}
OTHER = SETTINGS | {"model.depth": 2}
# Each would do something in one of the formats, if it were not kept as text.
NAMES = ["=1+1", "[/bold]x", "a|b *c* <i>d</i>", r"$\nope{$", "@café &amp; :cat:", "-2\x1b[31m\nb"]


def make(name, fold=0, gain=0, support="s", classes=("cat", "dog"), top=None, **protocol):
    """Writes a workdir as an evaluation does. Every query's IoU is `gain` above the default's."""
    names = dict(enumerate(classes, 10 * fold))
    hits = np.random.default_rng(fold).integers(10, 80, PROTOCOL["episodes"]) + gain
    rows = [
        {"episode": i, "class": [*names][i % len(names)], "query": f"q{fold} {i}"}
        | {
            "supports": [f"{support}{fold} {i}"],
            "tp": tp,
            "fp": 0,
            "fn": 100 - tp,
            "tn": 9,
            "band": [0],
        }
        for i, tp in enumerate(hits.tolist())
    ]
    content = {"method": "vat", "backbone": "resnet101", "settings": SETTINGS, "step": 9 + fold}
    content |= {"weights": "0f3a", "data": "d1"} | metrics.summarise(rows, names) | (top or {})
    content["protocol"] = PROTOCOL | {"fold": fold} | protocol
    report.write(Path(name), content, rows, png=b"")
    return Path(name)


def seeded(name, gains, fold=0, settings=SETTINGS, top=None, **protocol):
    """Writes a workdir for each seed."""
    tops = [{"settings": settings | {"seed": seed}} | (top or {}) for seed in range(len(gains))]
    return [make(f"{name}{i}", fold, gains[i], top=t, **protocol) for i, t in enumerate(tops)]


def compare(*paths):
    (table,) = tables.build(entries.gather(runs.read_all(paths)))
    return table


def lines(table, kind):
    return [line for line in table.lines if line.kind == kind]


def miou(workdir):
    return json.loads((workdir / "report.json").read_text())["miou"]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
