import functools

import numpy as np
import pytest

from fewshot_jax.evaluation import intervals, report
from fewshot_jax.matching import pck
from fewshot_jax.segmentation import metrics
from tests.fewshot_jax.evaluation.simulation import as_pairs, coverage, drawn, scored

# Each class's pictures, then the episodes, shots and queries.
DESIGNS = {
    "five classes of 30": ([30] * 5, 500),
    "five shots": ([30] * 5, 500, 5),
    "five shots and five queries": ([30] * 5, 100, 5, 5),
    "one class of 10": ([10], 200),
    "three classes of 8": ([8] * 3, 300),
    "40 classes of 10": ([10] * 40, 400),
    "one episode a class": ([5] * 200, 200),
    "classes of 2 and 50": ([2, 50], 300),
}
QUICK = ("one class of 10", "three classes of 8", "classes of 2 and 50")


def interval(rows):
    return intervals.interval(intervals.miou(rows))


@functools.cache
def example():
    return scored(drawn([12] * 3, 90), seed=0)


def measured(name, trials):
    """Returns the coverage and the relative width of each kind of interval."""
    rows = drawn(*DESIGNS[name])
    runs = [[scored(rows, seed, model=model) for model in (0, 1)] for seed in range(trials)]
    both = [[*map(intervals.miou, pair)] for pair in runs]
    kinds = {"mIoU": [a for a, _ in both], "gain": [intervals.difference(b, a) for a, b in both]}
    found = {
        kind: coverage([e.score for e in estimates], [*map(intervals.interval, estimates)])
        for kind, estimates in kinds.items()
    }
    if len(rows[0]["supports"]) == 1:
        pairs = [as_pairs(first) for first, _ in runs]
        scores = [10 * np.mean([row["correct"] for row in trial]) for trial in pairs]
        found["PCK"] = coverage(scores, [*map(pck.interval, pairs)])
    return found


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        *((name, 120) for name in QUICK),
        *(pytest.param(name, 1000, marks=pytest.mark.verify) for name in DESIGNS),
    ],
)
def test_coverage(name, trials):
    for kind, (held, width) in measured(name, trials).items():
        print(f"{name}, {kind}: holds {held:.0%}, {width:.1f} times as wide as need be")
        assert held >= 0.9
        assert width < (3 if name == "classes of 2 and 50" else 1.8)


def test_supports_count_where_they_decide_the_score():
    worth = np.random.default_rng(0).integers(20, 80, 12).tolist()
    rows = [
        {"class": 0, "query": f"q{i}", "supports": [f"s{i % 12}"], "fp": 0}
        | {"tp": worth[i % 12], "fn": 100 - worth[i % 12]}
        for i in range(600)
    ]
    assert np.ptp(interval(rows)) == pytest.approx(3.92 * np.std(worth) / 12**0.5, rel=0.02)


def test_the_errors_are_those_of_leaving_each_query_out():
    rows, names = example(), dict(enumerate("abc"))
    estimate = intervals.miou(rows)
    assert estimate.score == pytest.approx(metrics.summarise(counted(rows), names)["miou"])
    for query in {row["query"] for row in rows}:
        own = np.array([row["query"] == query for row in rows])
        rest = metrics.summarise(counted(np.array(rows)[~own]), names)["miou"]
        assert estimate.errors[own].sum() == pytest.approx(estimate.score - rest)


def counted(rows):
    return [row | {"tn": 0, "band": [0]} for row in rows]


def test_more_episodes_on_the_same_pictures_do_not_narrow_it():
    assert interval(example() * 20) == pytest.approx(interval(example()))


def test_nor_do_copies_of_the_pictures():
    copies = [
        row
        | {"query": f"{row['query']} again", "originals": {f"{row['query']} again": row["query"]}}
        for row in example()
    ]
    assert interval(example() + copies) == pytest.approx(interval(example()))


def test_nor_do_folds_on_the_same_pictures():
    fold = intervals.miou(example())
    assert intervals.interval(intervals.mean([fold] * 4)) == pytest.approx(interval(example()))


@pytest.mark.parametrize(("pictures", "given"), [(2, False), (9, False), (10, True)])
def test_too_few_pictures_have_no_interval(pictures, given):
    assert (interval(scored(drawn([pictures], 500), seed=0)) is not None) == given


def test_a_class_without_pixels_scores_zero_as_in_the_report():
    assert interval([row | {"tp": 0, "fn": 0} for row in example()]) == (0, 0)


def test_only_a_difference_goes_below_zero():
    poor = [row | {"tp": row["tp"] * (row["query"] == "0 0")} for row in example()]
    a, b = intervals.miou(poor), intervals.miou(example())
    assert intervals.interval(a)[0] == 0
    assert intervals.interval(intervals.difference(a, b))[1] < 0


def test_the_summary_says_what_is_missing(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    content = {
        "per_class": {"cat": 54.1, "dog": None, "cow": None},
        "picture": "0001.png",
        "rows": "0001.jsonl",
        "parameters": {"trained": 1200, "frozen": 0},
        "timing": {"seconds_per_episode": 0.5, "devices": 1, "device": "cpu"},
    }
    content["protocol"] = {"checkpoint": "last", "deviations": [], "pictures": "unknown"}
    report.show(tmp_path, content, report.Display("", {}, {}, ("mIoU", None)))
    shown = capsys.readouterr().out
    assert "95% interval of mIoU: none, on under 10 query pictures." in shown
    assert "The episodes cover only 1 of the 3 classes." in shown
