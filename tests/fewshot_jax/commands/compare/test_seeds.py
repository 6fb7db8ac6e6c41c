import numpy as np
import pytest
import scipy.stats

from fewshot_jax.commands.compare import grids, seeds
from fewshot_jax.commands.compare.tables import DIFFERENCE, MEASURED
from fewshot_jax.evaluation import intervals
from tests.fewshot_jax.commands.compare.workdirs import OTHER, compare, lines, make, miou, seeded
from tests.fewshot_jax.evaluation import simulation


def test_seeds_make_one_row_with_their_mean_and_deviation():
    first, second = seeded("a", [0, 4, 8]), seeded("b", [6, 6, 0], fold=1)
    table = compare(*first, *second)
    (row,) = lines(table, MEASURED)
    assert row.scores == pytest.approx({0: miou(first[0]) + 4, 1: miou(second[2]) + 4})
    assert (row.seeds, row.deviation, row.one_seed) == (3, pytest.approx(1), False)
    assert f"{row.mean:.1f} ± 1.0*" in grids.of_table(table).sections[MEASURED][0]
    assert lines(table, DIFFERENCE) == []
    assert np.mean([scores for _, scores in table.per_class]) == pytest.approx(row.mean)


def test_a_difference_within_the_seeds_spread_is_not_called_one():
    a, b = seeded("a", [0, 7, 2]), seeded("b", [7, 1, 10], settings=OTHER)
    (of_methods,) = lines(compare(*a, *b), DIFFERENCE)
    welch = scipy.stats.ttest_ind([7, 1, 10], [0, 7, 2], equal_var=False).confidence_interval()
    assert (of_methods.interval, of_methods.one_seed) == (pytest.approx(tuple(welch)), False)

    table = compare(a[0], b[0])
    (of_models,) = lines(table, DIFFERENCE)
    assert (of_models.interval, of_models.one_seed) == (pytest.approx((7, 7)), True)
    assert "+7.0 to +7.0†" in grids.of_table(table).sections[DIFFERENCE][0]


def test_a_method_without_training_adds_no_spread_and_a_lone_seed_borrows_one():
    trained = seeded("b", [3, 4, 8], settings=OTHER)
    (line,) = lines(compare(make("fixed", top={"step": 0}), *trained), DIFFERENCE)
    alone = scipy.stats.ttest_1samp([3, 4, 8], 0).confidence_interval()
    assert (line.interval, line.one_seed) == (pytest.approx(tuple(alone)), False)

    (line,) = lines(compare(make("lone"), *trained), DIFFERENCE)
    pooled = scipy.stats.ttest_ind([3, 4, 8], [0]).confidence_interval()
    assert (line.interval, line.one_seed) == (pytest.approx(tuple(pooled)), True)


def test_a_seed_that_lacks_a_fold_counts_in_the_mean_but_not_in_the_spread():
    first, second = seeded("a", [0, 2, 10]), seeded("b", [0, 2], fold=1)
    table = compare(*first, *second)
    assert table.lines[0].scores[0] == pytest.approx(miou(first[0]) + 4)
    assert table.lines[0].deviation == pytest.approx(2**0.5)
    assert any("a seed is missing in fold 1" in note for note in table.notes)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({}, 1),
        ({"top": {"step": 3}}, 2),
        ({"top": {"data": "d2"}}, 2),
        ({"support": "another"}, 2),
    ],
)
def test_only_the_seed_may_differ(change, rows):
    a, b = seeded("a", [0], checkpoint="last"), seeded("b", [0, 1], checkpoint="last", **change)
    assert len(lines(compare(a[0], b[1]), MEASURED)) == rows


def test_best_checkpoints_of_seeds_may_be_of_any_step():
    a, b = seeded("a", [0]), seeded("b", [0, 1], top={"step": 3})
    assert len(lines(compare(a[0], b[1]), MEASURED)) == 1


def called_different(counts, spread, trials):
    """Returns how often two sets of seeds of one method are, with and without their spread.

    Each trial has new pictures. Each seed has its own taste in them, and its own skill.
    """
    episodes, rng, called = simulation.drawn([12] * 5, 150), np.random.default_rng(0), []
    for trial in range(trials):
        models = iter(range(sum(counts)))
        sides = [
            [trained(episodes, trial, next(models), rng.normal(0, spread)) for _ in range(count)]
            for count in counts
        ]
        difference = intervals.difference(*map(intervals.mean, sides))
        scores = [[estimate.score for estimate in side] for side in sides]
        both = seeds.interval(difference, *scores), intervals.interval(difference)
        called.append([not low <= 0 <= high for low, high in both])
    return np.mean(called, axis=0)


def trained(episodes, pictures, model, skill):
    return intervals.miou(simulation.scored(episodes, pictures, model=model, skill=skill))


@pytest.mark.parametrize("counts", [(2, 2), (3, 3), (2, 8), (1, 3)])
def test_where_seeds_alone_differ_one_in_twenty_pairs_of_sets_is_called_different(counts):
    scores = np.random.default_rng(0).normal(size=(1000, sum(counts)))
    sides = zip(*np.split(scores, counts[:1], axis=1), strict=True)
    called = [abs(a.mean() - b.mean()) > seeds.reach(a, b) for a, b in sides]
    assert 0.01 < np.mean(called) < 0.05 + 2 * (0.05 * 0.95 / len(scores)) ** 0.5


@pytest.mark.verify
@pytest.mark.parametrize("spread", [0, 0.3])
@pytest.mark.parametrize("counts", [(2, 2), (3, 3), (2, 5)])
def test_two_sets_of_seeds_of_one_method_are_seldom_called_different(counts, spread):
    with_seeds, without = called_different(counts, spread, trials=500)
    print(f"{counts} seeds, spread {spread}: {with_seeds:.1%}, and {without:.1%} by pictures alone")
    assert with_seeds <= 0.05
    assert without > 0.1 or not spread
