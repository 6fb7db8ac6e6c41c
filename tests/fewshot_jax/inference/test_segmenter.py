import io
import logging
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from fewshot_jax import Segmenter
from fewshot_jax.config import resolve
from fewshot_jax.data import loader
from fewshot_jax.data.episodes import Episode
from fewshot_jax.errors import InputError
from fewshot_jax.evaluation.evaluator import evaluate
from fewshot_jax.models import methods, model_folder
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Example, Variables
from fewshot_jax.reading.squashing import squash_mask, squash_picture
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation.examples import Truth
from tests import tiny
from tests.fewshot_jax.inference.fakes import (
    BLUE,
    GREEN,
    GREY,
    RED,
    SURE,
    Colours,
    bands,
    segmenter,
)
from tests.fewshot_jax.segmentation.listed import Listed, segmentation

RED_OBJECT = bands(RED, GREY), bands(1, 0)
GREEN_OBJECT = bands(GREY, GREEN), bands(0, 1)
NOTHING = bands(BLUE), bands(0)
QUERY = bands(GREY, RED, GREEN, BLUE)


def middles(x):
    """Returns the value in the middle of each of the query's four bands."""
    return x[len(x) // 2, x.shape[1] // 8 :: x.shape[1] // 4]


def test_one_class_gives_its_labels_and_probabilities_at_the_querys_size():
    query = bands(GREY, RED, GREEN, BLUE, shape=(50, 200))
    prediction = segmenter().condition([RED_OBJECT]).predict(query)
    assert prediction.classes == ((0, "background"), (1, "class 1"))
    assert prediction.labels.shape == (50, 200)
    assert middles(prediction.labels).tolist() == [0, 1, 0, 0]
    expected = [[SURE, 1 - SURE], [1 - SURE, SURE], [SURE, 1 - SURE], [SURE, 1 - SURE]]
    np.testing.assert_allclose(middles(prediction.probabilities), expected, atol=1e-6)
    np.testing.assert_array_equal(prediction.labels, prediction.probabilities.argmax(-1))


def test_several_classes_keep_their_ids_and_each_has_a_presence():
    supports = [(bands(RED, BLUE), bands(300, 7, dtype=int)), (bands(GREY, GREEN), bands(0, 15))]
    task = segmenter().condition(supports, names={15: "leaf"})
    prediction = task.predict(bands(GREY, RED, GREEN, GREY))
    assert prediction.classes[1:] == ((7, "class 7"), (15, "leaf"), (300, "class 300"))
    np.testing.assert_array_equal(prediction.labels, bands(0, 300, 15, 0, dtype=int))
    assert prediction.presence == pytest.approx({7: 1 - SURE, 15: SURE, 300: SURE}, abs=1e-6)


def test_presence_is_taken_before_the_classes_compete():
    prediction = segmenter().condition([(bands(RED), bands(1, 2))]).predict(QUERY)
    assert prediction.probabilities[..., 1:].max() < 0.5
    assert prediction.presence == pytest.approx({1: SURE, 2: SURE})


@pytest.mark.parametrize("takes_negatives", [False, True])
def test_only_shots_that_show_the_class_vote(takes_negatives, caplog):
    method = Colours(takes_negatives)
    other = bands(GREY, BLUE), bands(0, 2)
    supports = [NOTHING, RED_OBJECT, other, RED_OBJECT, GREEN_OBJECT]
    prediction = segmenter(method).condition(supports).predict(QUERY)
    assert middles(prediction.labels).tolist() == [0, 1, 0, 2]
    assert prediction.presence == pytest.approx({1: (2 * SURE + 1 - SURE) / 3, 2: SURE})
    if takes_negatives:
        areas = [[0, 512, 0, 512, 512], [0, 0, 512, 0, 0]]
        assert method.conditioned == [[a + [0] * 3, [True] * 5 + [False] * 3] for a in areas]
        assert not caplog.records
    else:
        assert method.conditioned == [[[512] * 3, [True] * 3], [[512], [True]]]
        assert "mask of support 1 is empty" in caplog.text
        assert len(caplog.records) == 1


def test_a_method_that_pools_casts_one_vote():
    task = segmenter(Colours(True, pools=True)).condition([NOTHING, RED_OBJECT, GREEN_OBJECT])
    found = middles(task.predict(QUERY).probabilities[..., 1])
    np.testing.assert_allclose(found, [1 - SURE, SURE, SURE, 1 - SURE], atol=1e-6)


def test_each_picture_is_encoded_once_and_each_step_compiled_once(caplog):
    method = Colours()
    supports = [(bands(RED, GREEN, BLUE), bands(1, 2, 3)), (bands(BLUE), bands(4)), NOTHING]
    with jax.log_compiles():
        task = segmenter(method).condition(supports)
        task.predict(QUERY)
    assert caplog.text.count("Finished XLA compilation") == 3
    caplog.clear()
    with jax.log_compiles():
        for shape in [(1, 1), (7, 90), (333, 41)]:
            assert task.predict(bands(RED, shape=shape), tiles="off").labels.shape == shape
    jax.effects_barrier()
    assert len(method.encoded) == 2 + 4
    assert list(method.traces.values()) == [1, 1, 1]
    assert "Compiling" not in caplog.text


def test_paths_images_and_arrays_are_read_alike(tmp_path):
    task = segmenter().condition([RED_OBJECT])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(QUERY)).save(path := tmp_path / "sideways.png", exif=exif)
    for query in (path, str(path), Image.open(path), QUERY / 255, jnp.asarray(QUERY)):
        np.testing.assert_array_equal(task.predict(query).labels, bands(0, 1, 0, 0))
    with pytest.raises(InputError, match="path, a PIL image or an array, not list"):
        task.predict([path, path])


def process_state():
    loggers = [logging.getLogger(name) for name in ("", "fewshot_jax", "asyncio", "PIL")]
    return (
        [*warnings.filters, warnings.showwarning, sys.unraisablehook, threading.excepthook],
        [(log.level, log.propagate, log.disabled, [*log.handlers]) for log in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        (dict(jax.config.values), dict(os.environ), np.geterr(), Image.MAX_IMAGE_PIXELS),
    )


def test_threads_get_their_own_answers_and_leave_the_process_as_it_was(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.png" for number in range(2)]
    for path, picture in zip(paths, (RED_OBJECT[0], QUERY), strict=True):
        Image.fromarray(picture).save(path)
    task = segmenter().condition([RED_OBJECT])
    expected = [task.predict(path).labels for path in paths]
    # The first thread to open its file is also the first to finish, which undoes a nested patch.
    first_in, second_in, first_out = (threading.Event() for _ in range(3))
    real_open = Image.open

    def overlapping(*arguments, **options):
        mine, awaited = (second_in, first_out) if first_in.is_set() else (first_in, second_in)
        mine.set()
        awaited.wait(5)
        return real_open(*arguments, **options)

    monkeypatch.setattr(Image, "open", overlapping)
    before = process_state()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(task.predict, paths[0])
        first.add_done_callback(lambda _: first_out.set())
        first_in.wait(5)
        second = pool.submit(task.predict, paths[1])
    segmenter().condition([(paths[0], RED_OBJECT[1])])
    assert process_state() == before
    np.testing.assert_array_equal([first.result().labels, second.result().labels], expected)


def test_memory_is_moderate_for_many_classes_and_flat_over_queries():
    task = segmenter().condition([(bands(RED), bands(*range(1, 17)))])
    task.predict(QUERY)
    large = bands(RED, GREY, shape=(1000, 1000))
    tracemalloc.start()
    try:
        task.predict(large)
        before, peak = tracemalloc.get_traced_memory()
        for _ in range(10):
            assert task.predict(large[:200, :200]).probabilities.any()
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20e6  # All its probabilities would take 68 MB.
    assert after - before < 200 * 200 * 3


def test_a_prediction_shows_itself():
    task = segmenter().condition([RED_OBJECT], names={1: "<b>猫\n"})
    prediction = task.predict(bands(GREY, RED, shape=(640, 1280)))
    shown = Image.open(io.BytesIO(prediction._repr_png_()))
    assert (shown.format, shown.width) == ("PNG", 640)
    assert shown.getpixel((100, 100)) == GREY
    swatch = shown.getpixel((10, 333))
    np.testing.assert_allclose(shown.getpixel((500, 100)), np.add(RED, swatch) / 2, atol=1)
    assert repr(prediction) == "<Prediction of 1280 × 640, presence: '<b>猫' 0.98>"


def test_output_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="not finite"):
        segmenter(margin=np.nan).condition([RED_OBJECT]).predict(QUERY)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("demo", tiny.VAT), pytest.param("taft_demo", tiny.TAFT, marks=pytest.mark.slow)],
)
def test_a_saved_model_gives_the_evaluators_mask(name, flags, tmp_path):
    scoring = {"size": "original", "vote": "mean", "scales": (1.0,), "batch_size": 1}
    settings = resolve(tiny.config(name, flags, **{f"eval__{k}": v for k, v in scoring.items()}))
    method = methods.build(settings)
    params, state = tiny.random_like(methods.shapes(method, settings))
    variables = Variables(params, jax.tree.map_with_path(positive_variances, state))
    pictures = [p[:27] for p in tiny.batch(shots=2, size=48).pictures[0]]
    masks = [p[..., 0] > 128 for p in pictures]
    squashed = np.stack([squash_picture(p, 32) for p in pictures])
    small = np.stack([squash_mask(m, 32) for m in masks])
    predictor = Predictor.spread(method, settings, devices.make_mesh())
    batch = loader.collate([Example(squashed, small, None)], 2, jax.device_count())
    episode = *(x[:, :2] for x in (batch.pictures, batch.masks, batch.valid)), batch.pictures[:, 2:]
    variables = centred(variables, np.asarray(predictor.using(variables).answer(*episode)[0])[0])
    card = model_folder.ModelCard(settings, [], "last", 0)
    model_folder.save(tmp_path / "model", card, variables)

    task = Segmenter.load(str(tmp_path)).condition(zip(pictures[:2], masks[:2], strict=True))
    labels = task.predict(pictures[2]).labels > 0
    assert 0.2 < labels.mean() < 0.8
    # With the Segmenter's mask as the truth, the evaluator must find no pixel wrong.
    truth = Truth(Episode(3, ("a", "b"), ("c",)), [labels], [np.zeros_like(labels)])
    examples = Listed([Example(squashed, small, truth)], shots=2)
    (row,) = evaluate(predictor.using(variables), segmentation(settings), examples).rows
    assert (row["tp"], row["fp"], row["fn"]) == (labels.sum(), 0, 0)


def positive_variances(path, x):
    return 1 + np.abs(x) if path[-1].key == "var" else x


def centred(variables, logits):
    """Shifts the two logits' bias, so that an untrained model calls half the query foreground."""
    shift = np.float32([np.median(logits[..., 1] - logits[..., 0]), 0])
    params = jax.tree.map(lambda x: x + shift if x.shape == (2,) else x, variables.params)
    return variables._replace(params=params)


@pytest.mark.slow
def test_it_imports_without_the_data_stack():
    code = (
        "import sys, fewshot_jax; assert not {'jax', 'cv2'} & {*sys.modules};"
        "from fewshot_jax import Segmenter; import fewshot_jax.commands.segment;"
        "print(*{'grain', 'tensorflow_datasets', 'orbax', 'vat_jax'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
