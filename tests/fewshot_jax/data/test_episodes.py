import collections
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewshot_jax.data import episodes, splits
from fewshot_jax.data.splits import Line, Lists
from fewshot_jax.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
seeds = st.integers(0, 2**31 - 1)


def lists(*sizes, **options):
    lines = [Line(f"{c}-{i}", c) for c, size in enumerate(sizes) for i in range(size)]
    return Lists({c: f"class{c}" for c in range(len(sizes))}, lines, splits.pools(lines), **options)


SAMPLERS = {
    "lines": lambda x, k, seed: episodes.by_lines(x, k, seed),
    "classes": lambda x, k, seed: episodes.by_classes(x, k, 2, seed),
    "balanced": lambda x, k, seed: episodes.balanced(x, k, 2, 20, seed).__getitem__,
    "released": lambda x, k, seed: episodes.released(x, k, 20, seed).__getitem__,
}
every_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


@every_sampler
@seeded
@given(seed=seeds, order=st.permutations(range(20)))
def test_an_episode_depends_on_seed_and_index_alone(make, seed, order):
    first, second, other = (make(lists(4, 5), 2, s) for s in (seed, seed, seed + 1))
    expected = [first(i) for i in range(20)]
    assert [second(i) for i in order] == [expected[i] for i in order]
    assert [other(i) for i in range(20)] != expected


@every_sampler
@seeded
@given(st.lists(st.integers(0, 7), max_size=4), st.integers(1, 5), st.booleans(), seeds)
def test_supports_show_the_class_and_are_never_the_query(make, sizes, shots, class_first, seed):
    given = lists(*sizes, 6, class_first=class_first)
    for class_id, supports, queries in map(make(given, shots, seed), range(20)):
        assert len(supports) == shots
        assert {*supports, *queries} <= {*given.pools[class_id]}
        assert not {*supports} & {*queries}


@seeded
@given(st.lists(st.integers(2, 6), min_size=1, max_size=4), st.integers(0, 10**6), seeds)
def test_an_epoch_covers_each_line_once(sizes, epoch, seed):
    given = lists(*sizes)
    drawn = map(
        episodes.by_lines(given, 1, seed), range(epoch * given.epoch, (epoch + 1) * given.epoch)
    )
    assert sorted((e.queries[0], e.class_id) for e in drawn) == given.lines


def test_epochs_are_shuffled_anew():
    queries = [e.queries for e in map(episodes.by_lines(lists(10), 1, 0), range(20))]
    assert queries[:10] != queries[10:]


def test_classes_are_drawn_evenly_whatever_their_size():
    drawn = map(episodes.by_classes(lists(3, 300), 1, 1, 0), range(1000))
    assert 450 < sum(episode.class_id for episode in drawn) < 550
    counts = collections.Counter(e.class_id for e in episodes.balanced(lists(3, 300), 1, 1, 10, 0))
    assert counts == {0: 5, 1: 5}


@seeded
@given(seeds)
def test_more_shots_add_distinct_supports_to_the_same_balanced_episodes(seed):
    one, five = (episodes.balanced(lists(10, 12), k, 5, 4, seed) for k in (1, 5))
    assert one == [e._replace(supports=e.supports[:1]) for e in five]
    assert all(len({*e.supports, *e.queries}) == 10 for e in five)


@pytest.mark.parametrize("name", ["classes", "balanced"])
def test_small_classes_are_left_out_by_name(name, caplog):
    assert {e.class_id for e in map(SAMPLERS[name](lists(5, 6, 0), 5, 0), range(20))} == {1}
    assert caplog.messages == ["Left out, with under 6 pictures: class0 (5), class2 (0)"]


@pytest.mark.parametrize("name", ["lines", "released"])
def test_classes_whose_supports_must_repeat_are_named(name, caplog):
    assert {e.class_id for e in map(SAMPLERS[name](lists(1, 5, 6), 5, 0), range(20))} == {1, 2}
    assert caplog.messages == [
        "Left out, with under 2 pictures: class0 (1)",
        "Supports must repeat, with under 6 pictures: class1 (5)",
    ]


@every_sampler
def test_one_picture_listed_twice_is_refused_and_does_not_hang(make):
    lines = [Line("a", 0)] * 2
    with pytest.raises(InputError, match=r"every class has fewer: cat \(1\)"):
        make(Lists({0: "cat"}, lines, splits.pools(lines)), 1, 0)


def test_a_share_of_the_queries_lacks_the_class_and_nothing_else_changes():
    data = lists(6, 4)
    plain = episodes.by_classes(data, 1, 2, seed=0)
    mixed = episodes.with_absences(plain, data, 0.25, seed=0)
    absent = 0
    for i in range(400):
        assert mixed(i)[:2] == plain(i)[:2]
        for old, new in zip(plain(i).queries, mixed(i).queries, strict=True):
            assert (new != old) == (new not in data.pools[plain(i).class_id])
            absent += new != old
    assert absent / 800 == pytest.approx(0.25, abs=0.04)


def test_a_class_in_every_picture_is_never_absent():
    plain = episodes.by_lines(lists(3), 1, seed=0)
    assert episodes.with_absences(plain, lists(3), 1.0, seed=0)(0) == plain(0)


@pytest.mark.parametrize(("sizes", "counts"), [((2,) * 1000, (1000, 2000)), ((9, 9), (500, 500))])
def test_the_default_count_leaves_no_class_out(sizes, counts):
    data = lists(*sizes)
    in_turn = episodes.balanced(data, 1, 1, episodes.covering(data, "balanced"), 0)
    walked = episodes.released(data, 1, episodes.covering(data, "released"), 0)
    assert (len(in_turn), len(walked)) == counts
    assert {e.class_id for e in in_turn} == {e.class_id for e in walked} == data.names.keys()


@every_sampler
def test_copies_are_all_used_and_never_meet(make):
    originals = {f"0-{i}": f"0-{i % 3}" for i in range(3, 9)}
    data = dataclasses.replace(lists(9), originals=originals)
    drawn = [e for seed in range(3) for e in map(make(data, 2, seed), range(20))]
    assert {id_ for e in drawn for id_ in e.queries} == {*data.pools[0]}
    assert not any(
        {*map(data.original, e.supports)} & {*map(data.original, e.queries)} for e in drawn
    )


def test_an_absent_query_is_from_the_same_root_and_no_copy_of_a_present_one():
    data = dataclasses.replace(lists(2, 3, 2), originals={"1-0": "0-0"})
    roots = {id_: int(c == 2) for id_, c in data.lines}
    mixed = episodes.with_absences(episodes.by_classes(data, 1, 1, 0), data, 1.0, 0, roots)
    assert {(e.class_id, *e.queries) for e in map(mixed, range(200))} == {
        *((0, "1-1"), (0, "1-2"), (1, "0-1")),
        *((2, "2-0"), (2, "2-1")),  # Its root has nothing else.
    }
