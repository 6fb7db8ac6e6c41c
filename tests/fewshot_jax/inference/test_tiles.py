"""Large pictures: cropped supports, the choice of a scale, and blended tiles."""

import functools

import jax
import numpy as np
import pytest

from fewshot_jax.inference import closer, looks, scales, tiles, views
from fewshot_jax.inference.scales import Framing
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, SURE, Colours, segmenter

METHOD = Colours()
shared = functools.cache(lambda: segmenter(METHOD))


def scene(shape, *objects):
    """Each object is (id, top, left, side)."""
    mask = np.zeros(shape, np.uint8)
    for id_, top, left, side in objects:
        mask[top : top + side, left : left + side] = id_
    return np.uint8([GREY, RED, GREEN, BLUE])[mask], mask


def passes(task, query, **how):
    jax.effects_barrier()
    METHOD.encoded.clear()
    prediction = task.predict(query, **how)
    jax.effects_barrier()
    return len(METHOD.encoded), prediction


@pytest.mark.parametrize("seed", range(30))
def test_tiles_that_agree_blend_into_what_they_all_say(seed, monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_VALUES", [2**26, 50][seed % 2])
    rng = np.random.default_rng(seed)
    shape, count = tuple(rng.choice([1, 2, 9, 64, 333], 2).tolist()), int(rng.integers(1, 7))
    canvas, covered = tiles.Canvas(shape, count), np.zeros(shape, bool)
    for window in tiles.windows(shape, count):
        covered[window] = True
        canvas.add(window, [np.full((1, 8, 8), value, "f4") for value in (3, -2)])
    assert covered.all()
    for found, value in zip(canvas.found(), (3, -2), strict=True):
        np.testing.assert_allclose(found.margins, value, atol=1e-5)


def test_tiles_that_disagree_leave_no_seam():
    canvas = tiles.Canvas((64, 256), 4)
    for number, window in enumerate(tiles.windows((64, 256), 4)):
        canvas.add(window, [np.full((1, 64, 64), number % 2, "f4")])
    (found,) = canvas.found()
    assert np.ptp(found.margins) == pytest.approx(1)
    assert np.abs(np.diff(found.margins)).max() < 0.15


@pytest.mark.parametrize(
    ("shape", "objects", "sides"),
    [
        ((3000, 6000), [(1, 5, 5, 240)], [720]),
        ((3000, 6000), [(1, 2900, 5900, 60)], [448]),
        ((3000, 6000), [(1, 5, 5, 400)], [6000]),
        (
            (3000, 6000),
            [(1, 5, 5, 99), (1, 5, 200, 99), (1, 5, 999, 99), (1, 999, 5, 3)],
            [448] * 2,
        ),
        ((3000, 6000), [(1, 5, 500 * i, 99) for i in range(9)], [448] * 4),
        ((3000, 6000), [(1, 5, 5, 99), (2, 1000, 1000, 999)], [448, 6000]),
        ((512, 512), [(1, 5, 5, 9)], [512]),
        ((400, 4000), [(1, 5, 5, 300)], [900]),
    ],
)
def test_only_what_is_hard_to_see_is_cropped_to(shape, objects, sides):
    masks = {id_: np.zeros(shape, bool) for id_, *_ in objects}
    for id_, top, left, side in objects:
        masks[id_][top : top + side, left : left + side] = True
    seen = views.of(np.broadcast_to(np.uint8(0), (*shape, 3)), masks, 448)
    assert [view.side for view in seen] == sides
    assert all(view.subjects and view.picture.size < 4e6 for view in seen)


def test_a_small_object_is_found_in_tiles_and_a_large_class_beside_it_is_not_tiled():
    task = shared().condition([scene((160, 320), (1, 50, 203, 9), (2, 20, 20, 120))])
    query, truth = scene((160, 320), (1, 104, 32, 9), (2, 20, 160, 120))
    count, prediction = passes(task, query)
    assert count == 1 + len(tiles.windows(truth.shape, 10))
    np.testing.assert_array_equal(prediction.labels == 1, truth == 1)
    assert prediction.presence[1] == pytest.approx(SURE)
    assert passes(task, query, tiles="off")[0] == 1


def test_an_object_that_is_small_even_in_tiles_gets_a_closer_look():
    task = segmenter(METHOD, 6.0).condition([scene((96, 96), (1, 50, 20, 4))])
    query, truth = scene((96, 96), (1, 10, 70, 4))
    count, prediction = passes(task, query)
    tiled = len(tiles.windows(truth.shape, 3))
    assert count == tiled + 1 + 4  # The support once more, and four places.
    for seen in METHOD.encoded[tiled : tiled + 2]:  # The object spans a third of 32 pixels.
        assert (seen[..., 0] > 170).any(0).sum() in (10, 11)
    np.testing.assert_array_equal(prediction.labels, truth)
    assert passes(task, query, tiles=3)[0] == tiled


def test_the_closer_look_follows_most_supports_and_encodes_each_of_them_once():
    small, query = (scene((96, 96), (1, top, 20, 4)) for top in (50, 10))
    task, tiled = segmenter(METHOD, 6.0).condition([small]), len(tiles.windows((96, 96), 3))
    task.predict(query[0])
    assert passes(task.add(*query), query[0])[0] == tiled + 1 + 4
    larger = task.add(*scene((96, 96), (1, 9, 9, 40))).add(*scene((96, 96), (1, 9, 9, 48)))
    assert larger._conditioning.closer(larger._conditioning.classes[0]) is None


def test_the_closer_look_keeps_its_detail_and_heeds_recent_frames():
    frames, masks = zip(*[scene((160, 160), (1, 50, 50, 4)) for _ in range(4)], strict=True)
    for step, frame in enumerate(frames):
        frame[50:54, 50:54, 1] += 30 * step
    task = segmenter(Colours(True, pools=True), 6.0).condition([(frames[0], masks[0])])
    np.testing.assert_array_equal([each.labels for each in task.track(frames)], masks)
    assert not task.predict(frames[-1]).labels.any()


@pytest.mark.parametrize("seed", range(5))
def test_closer_windows_hold_the_likeliest_places_first_and_skip_the_faint(seed):
    cells = np.random.RandomState(seed).permutation(25)[:8]
    places, odds = np.transpose(np.divmod(cells, 5)) * 48 + 2, np.full((200, 200), -9, "f4")
    for (top, left), level in zip(places, [5, 3, 1, -1, -2, -3, -5, -6], strict=True):
        odds[top : top + 4, left : left + 4] = level
    windows = closer.windows(odds, (400, 400), 48, most=7)
    large = odds.repeat(2, 0).repeat(2, 1)
    assert [large[window].max() for window in windows] == [5, 3, 1, -1, -2, -3]
    assert {large[window].shape for window in windows} == {(48, 48)}
    assert len(closer.windows(odds, (400, 400), 48, most=2)) == 2


def test_a_mosaic_is_tiled_and_an_enlargement_is_not():
    support = scene((40, 40), (1, 8, 8, 24))
    task = shared().condition([support])
    mosaic, truth = np.tile(support[0], (4, 4, 1)), np.tile(support[1], (4, 4))
    mosaic = np.roll(mosaic, 10, (0, 1))
    count, prediction = passes(task, mosaic)
    assert count > len(tiles.windows(truth.shape, 4))
    assert (prediction.labels == np.roll(truth, 10, (0, 1))).mean() > 0.95
    assert passes(task, support[0].repeat(8, 0).repeat(8, 1))[0] == 1
    assert passes(task, support[0], tiles=2)[0] == 9


def test_a_look_comes_from_the_maps_alone_however_they_are_stacked():
    rng, picture = np.random.default_rng(0), scene((32, 32))[0]
    noise = rng.normal(size=(1, 1, 2, 16, 16, 64)).astype("f2")
    others = [rng.normal(size=(1, 1, *s)) for s in [(9, 32, 32), (2, 256, 9), (32, 32, 3), (7,)]]
    stacked = looks.of([noise, *others], picture)
    apart = looks.of([noise[:, :, 0], noise[:, :, 1]], picture)
    np.testing.assert_array_equal(stacked.mean, apart.mean)
    smooth = looks.of(noise[:, :, :, :2, :2].repeat(8, 3).repeat(8, 4), picture)
    assert abs(stacked.smoothness) < 0.1 < 0.7 < smooth.smoothness


PHOTO, FAR = Framing((3000, 4000), 4000), Framing((3000, 6000), 750)


@pytest.mark.parametrize(
    ("shape", "framings", "expected"),
    [
        ((640, 480), [Framing((120, 120), 120)], 1),
        ((4000, 3000), [PHOTO], 1),
        ((3000, 6000), [FAR], 8),
        ((375, 500), [FAR], 1),
        ((750, 1500), [FAR], 4),
        ((3000, 6000), [FAR, PHOTO, PHOTO], 1),
        ((3000, 6000), [FAR, *[Framing((375, 500), 500)] * 2], 8),
        ((8000, 8000), [Framing((8000, 8000), 100)], 12),  # 16 × 16 with the overlap.
        ((2048, 2048), [Framing((512, 512), 512)], None),
        ((400, 4000), [PHOTO], None),
    ],
)
def test_sizes_decide_only_where_they_can(shape, framings, expected):
    assert scales.from_sizes(shape, framings, 448) == expected
