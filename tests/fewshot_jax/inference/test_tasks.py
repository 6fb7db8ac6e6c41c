"""What a task costs, and adding to it, checking it, saving it and running it on many queries."""

import functools
import itertools
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.inference import conditioning, queries
from tests.fewshot_jax.inference.fakes import (
    BLUE,
    GREEN,
    GREY,
    RED,
    SURE,
    Colours,
    bands,
    labelme,
    paletted,
    segmenter,
)

BLACK = (0, 0, 0)
QUERY = bands(GREY, RED, GREEN, BLUE)
POOLING = Colours(True, pools=True)
shared = functools.cache(lambda: segmenter(POOLING))


@pytest.fixture
def method():
    jax.effects_barrier()
    POOLING.encoded.clear()
    POOLING.conditioned.clear()
    return POOLING


def example(colour, id_=1, shade=0):
    return bands(colour, np.add(GREY, shade)), bands(id_, 0)


def assert_same(a, b):
    assert (a.classes, a.presence, a.uncertainty) == (b.classes, b.presence, b.uncertainty)
    assert a._legend == b._legend
    np.testing.assert_array_equal(a.probabilities, b.probabilities)


def test_the_cost_grows_with_the_sum_of_classes_and_supports(method):
    shared().condition([example(RED, id_, shade=id_) for id_ in range(1, 31)])
    jax.effects_barrier()
    assert len(method.encoded) == 30
    assert [valid for _, valid in method.conditioned] == [[True, True]] * 30


def test_the_negatives_are_the_empty_masks_and_then_the_look_alikes(monkeypatch):
    supports = [example(RED), example(BLUE, 2), example((220, 90, 20), 3), (bands(GREEN), bands(0))]
    for each, expected in {1: [0, 3], 2: [0, 2, 3], 3: [0, 1, 2, 3]}.items():
        monkeypatch.setattr(conditioning, "_NEGATIVES", 3 * each)
        red = shared().condition(supports)._conditioning.classes[0]
        assert [shot for shot, _ in red.choice.shots] == expected


def test_add_encodes_one_picture_and_seldom_compiles(method):
    task = shared().condition([example(RED, shade=shade) for shade in range(3)])
    before, traces = task.predict(QUERY), method.traces.total()
    more = task.add(*example(GREEN)).add(*example(BLUE))
    jax.effects_barrier()
    assert (len(method.encoded), method.traces.total()) == (3 + 1 + 2, traces)
    np.testing.assert_array_equal(more.predict(QUERY).labels, bands(0, 1, 1, 1))
    assert_same(task.predict(QUERY), before)


def test_add_conditions_only_the_classes_that_it_changes():
    task = segmenter(method := Colours()).condition([example(RED, 5)])
    task = task.add(*example(GREEN, 2), names={2: "leaf"})
    jax.effects_barrier()
    assert len(method.conditioned) == 2
    assert task.predict(QUERY).classes[1:] == ((2, "leaf"), (5, "class 5"))


@pytest.mark.parametrize("seed", range(6))
def test_adding_and_loading_equal_conditioning_on_all_at_once(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(conditioning, "_NEGATIVES", 4)
    rng, colours = np.random.default_rng(seed), [RED, GREEN, BLUE]
    paints = [colours, [7, 300, 2]][seed % 2]  # A new colour may renumber the others.
    supports = []
    for i in rng.integers(0, 3, 5):
        shape = (rng.integers(20, 99), rng.integers(20, 99))
        picture, blank = bands(rng.integers(0, 255, 3), shape=shape), np.zeros_like(paints[i])
        mask = bands(blank, shape=shape, dtype=np.uint16 if seed % 2 else np.uint8)
        if not supports or rng.random() < 0.8:
            place = np.s_[9 : 9 + rng.choice([2, 11]), 9:13]
            picture[place], mask[place] = colours[i], paints[i]
        supports.append((picture, mask))
    options = {"names": {paints[0]: "猫"}}
    task = shared().condition(supports[:1], **options)
    for support in supports[1:]:
        task.save(tmp_path)
        task = shared().load_task(tmp_path).add(*support)
    whole = shared().condition(supports, **options)
    assert task._supports.digest == whole._supports.digest
    assert [c.choice for c in task._conditioning.classes] == [
        c.choice for c in whole._conditioning.classes
    ]
    assert_same(task.predict(supports[0][0]), whole.predict(supports[0][0]))
    assert len([*tmp_path.iterdir()]) == 2


def test_a_corrected_result_can_be_added_whatever_the_first_masks_were(tmp_path):
    masks = labelme(tmp_path / "a.json", None, "dog", "cat"), bands(BLACK, RED, GREEN, BLACK)
    for mask in masks:
        task = shared().condition([(QUERY, mask)])
        before = task.predict(QUERY)
        corrected = np.where(bands(0, 0, 0, 1), 2, before.labels).astype(np.uint8)
        after = task.add(bands(BLUE, GREY), bands(2, 0)).predict(QUERY)
        assert after.classes == before.classes
        np.testing.assert_array_equal(after.labels, corrected)


def test_a_saved_task_keeps_its_palette_and_no_path_and_serves_another_model(tmp_path):
    paletted(bands(0, 3, 0, 0), {3: BLUE}).save(mask := tmp_path / "mask.png")
    task = shared().condition([(QUERY, mask)])
    task.save(folder := tmp_path / "new" / "task")
    assert_same(shared().load_task(str(folder)).predict(QUERY), task.predict(QUERY))
    assert tmp_path.name not in (folder / "task.json").read_text()
    other = segmenter()
    other._model.size = 48
    np.testing.assert_array_equal(other.load_task(folder).predict(QUERY).labels, bands(0, 3, 0, 0))


def test_an_interrupted_save_leaves_the_old_task_and_other_files_are_kept(tmp_path, monkeypatch):
    old, replace = shared().condition([example(RED)]), os.replace
    old.save(tmp_path)

    def failing(source, target):
        if Path(target).name == "task.json":
            raise OSError("No space left")
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(InputError, match=r"Cannot save.*No space"):
        old.add(*example(GREEN)).save(tmp_path)
    assert_same(shared().load_task(tmp_path).predict(QUERY), old.predict(QUERY))
    (tmp_path / "task.json").write_text("{}")
    with pytest.raises(InputError, match="does not describe a task"):
        old.save(tmp_path)


def test_a_damaged_task_is_refused_or_still_works(tmp_path):
    shared().condition([example(RED)], names={1: "cat"}).save(tmp_path)
    described, (pixels,) = tmp_path / "task.json", tmp_path.glob("supports-*")
    saved = json.loads(described.read_text())

    def changes(node):
        for key in [*node] if isinstance(node, dict) else range(len(node)):
            old = node[key]
            for node[key] in (None, -1, 1e99, "../x", [], [[]], {}):
                yield
            node[key] = old
            yield from changes(old) if isinstance(old, dict | list) else ()

    refused = 0
    for _ in changes(saved):
        described.write_text(json.dumps(saved))
        try:
            assert shared().load_task(tmp_path).predict(QUERY).labels.any()
        except InputError:
            refused += 1
    assert refused > 100

    described.write_text(json.dumps(saved | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        shared().load_task(tmp_path)
    described.write_text(json.dumps(saved))
    pixels.write_bytes(pixels.read_bytes()[:-1] + b"\1")
    with pytest.raises(InputError, match=r"damaged \(supports-.* has changed\)"):
        shared().load_task(tmp_path)


def test_leave_one_out_predicts_each_support_from_the_others(method):
    assert shared().condition([example(RED), example(GREEN, 2), example(RED)]).leave_one_out is None
    half = bands(RED, RED, GREY, GREY), bands(1, 0, 0, 0)
    task = shared().condition([example(RED, shade=1), half, example(BLUE, 2)])
    traces = method.traces.total()
    assert task.leave_one_out == (0.75, {1: 0.75}, {0: 1, 1: 0.5}, None)
    assert method.traces.total() == traces


@pytest.mark.parametrize("odd", [example(BLUE), (bands(RED, GREY), bands(0))])
def test_a_wrong_or_forgotten_mask_is_named_at_a_bounded_cost(odd, method):
    good = [example(RED, shade=shade) for shade in range(1, 8)]
    assert shared().condition(good).leave_one_out.outlier is None
    task = shared().condition([*good[:2], odd, *good[2:]])
    jax.effects_barrier()
    method.conditioned.clear()
    assert (task.leave_one_out.outlier, task.leave_one_out.per_support[2]) == (2, 0)
    jax.effects_barrier()
    assert len(method.conditioned) == 5


def test_the_threshold_moves_only_the_labels():
    task = shared().condition([example(RED)])
    usual = task.predict(QUERY)
    for threshold, expected in {
        SURE + 0.01: [0],
        SURE - 0.01: [0, 1, 0, 0],
        1 - SURE - 0.01: [1],
    }.items():
        prediction = task.predict(QUERY, threshold=threshold)
        np.testing.assert_array_equal(prediction.labels, bands(*expected))
        assert_same(prediction, usual)
    for bad in (0, 1, "0.5", None):
        with pytest.raises(InputError, match="between 0 and 1"):
            task.predict_many([], threshold=bad)


@pytest.mark.parametrize("batch", [1, 3])
def test_predict_many_gives_what_predict_does_until_a_fault(batch, tmp_path, monkeypatch):
    task = shared().condition([example(RED), example(GREEN, 2)])
    Image.fromarray(QUERY).save(path := tmp_path / "query.png")
    given = [path, bands(RED, shape=(9, 50)), bands(GREEN, GREY), Image.fromarray(QUERY[::-1])]
    for tiles in ("auto", 2):
        expected = [task.predict(query, tiles=tiles) for query in given]
        with monkeypatch.context() as patch:
            patch.setattr(queries, "batch_size", lambda: batch)
            many = task.predict_many([*given, tmp_path / "gone.png", path], tiles=tiles)
            for one in expected:
                assert_same(next(many), one)
            with pytest.raises(InputError, match=r"gone\.png"):
                next(many)
    for one in (str(path), QUERY):
        with pytest.raises(InputError, match="takes a list"):
            task.predict_many(one)


def test_predict_many_is_lazy_and_copes_with_a_reused_frame():
    frame, taken = bands(GREY), []

    def endless():
        for colour in itertools.cycle([RED, GREY]):
            taken.append(colour)
            frame[:] = colour
            yield frame

    many = shared().condition([example(RED)]).predict_many(endless())
    assert [next(many).labels.all() for _ in range(3)] == [True, False, True]
    assert len(taken) == 3 + queries.batch_size()


def test_a_picture_given_for_each_of_its_classes_is_no_negative_of_them():
    both = bands(RED, BLUE)
    task = shared().condition([(both, bands(1, 0)), (both, bands(0, 2)), (bands(GREEN), bands(0))])
    shots = [[shot for shot, _ in each.choice.shots] for each in task._conditioning.classes]
    assert shots == [[0, 2], [1, 2]]
