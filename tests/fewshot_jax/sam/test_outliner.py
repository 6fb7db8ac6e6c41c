from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from fewshot_jax import Prompt
from fewshot_jax.errors import InputError
from fewshot_jax.reading.prompts import MOST_POINTS
from fewshot_jax.sam import choosing, outliner
from fewshot_jax.sam.decoder import Candidates
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, bands, segmenter
from tests.fewshot_jax.sam import fakes

PICTURE = bands(RED, GREEN, BLUE, GREY, shape=(32, 64))
LEFT = Prompt(points=[(3, 20)])
outline = segmenter().outline


@pytest.fixture
def wand(monkeypatch):
    return fakes.install(monkeypatch)


def test_any_prompt_is_one_encoding_and_one_program(wand):
    most = Prompt([(40, 1)] * (MOST_POINTS - 1), negatives=[(20, 1)], box=(0, 0, 9, 9))
    for prompt, expected in {
        LEFT: (1, 0, 0, 0),
        Prompt(points=np.array([[63, 31], [20, 0]])): (0, 1, 0, 1),
        Prompt(box=(34, -5, 46, 99)): (0, 0, 1, 0),
        Prompt(box=(50, 0, 900, 9)): (0, 0, 0, 1),
        Prompt(points=[(3, 3), (20, 3)], negatives=[(4, 4)]): (0, 1, 0, 0),
        most: (1, 0, 1, 0),
    }.items():
        mask = outline(PICTURE, prompt)
        assert mask.dtype == bool
        np.testing.assert_array_equal(mask, bands(*expected, shape=(32, 64)))
    assert (len(wand.encoded), wand.traced) == (1, ["encode", "decode"])


def test_a_picture_is_known_in_any_form_until_it_changes(wand, tmp_path, monkeypatch):
    Image.fromarray(picture := PICTURE.copy()).save(path := tmp_path / "a.png")
    for form in (path, picture, Image.fromarray(picture)):
        assert outline(form, LEFT).mean() == 1 / 4
    with monkeypatch.context() as patch:
        patch.delattr(outliner.pictures, "read_picture")
        outline(str(path), LEFT)
    assert len(wand.encoded) == 1
    picture[:, :32] = RED
    assert outline(picture, LEFT).mean() == 1 / 2
    Image.fromarray(bands(RED, RED, RED, BLUE)).save(path)
    assert outline(path, LEFT).mean() == 3 / 4
    assert outline(PICTURE, LEFT, bands=[3]).mean() == 1 / 2  # Red and green have the same blue.


def test_the_picture_that_was_used_longest_ago_is_forgotten(wand):
    first, second, *rest = (PICTURE + i for i in range(outliner.KEPT + 1))
    for picture in (first, second, first, *rest, first):
        outline(picture, LEFT)
    assert len(wand.encoded) == outliner.KEPT + 1
    outline(second, LEFT)
    assert len(wand.encoded) == outliner.KEPT + 2


def test_threads_encode_each_picture_once(wand):
    pictures = [PICTURE, bands(RED, GREY)] * 6
    with ThreadPoolExecutor(6) as pool:
        assert [*pool.map(lambda x: outline(x, LEFT).mean(), pictures)] == [1 / 4, 1 / 2] * 6
    assert len(wand.encoded) == 2


def test_points_count_on_the_upright_picture(wand, tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(PICTURE).save(tmp_path / "a.png", exif=exif)
    mask = outline(tmp_path / "a.png", Prompt(points=[(2, 60)]))
    np.testing.assert_array_equal(mask, bands(0, 0, 0, 1, shape=(32, 64)).T)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs a point on its object, or a box"),
        ({"negatives": [(1, 1)]}, "needs a point"),
        ({"points": (1, 2)}, r"list of \(x, y\)"),
        ({"points": [(1, 2), (3,)]}, r"list of \(x, y\)"),
        ({"points": [(1, np.nan)]}, r"list of \(x, y\)"),
        ({"points": [(1, 1)] * 33}, "33 points, past the limit of 32"),
        ({"points": [(64, 1)]}, "point 64,1 is outside The picture, which is 64 × 32"),
        ({"points": [(1, 1)], "negatives": [(1, -1)]}, "point 1,-1 is outside"),
        ({"box": (1, 2, 3)}, "four numbers"),
        ({"box": (5, 5, 5, 9)}, "box 5,5,5,9 is empty"),
        ({"box": (20, 20, 10, 10)}, "not its width and height"),
        ({"box": (0, 32, 9, 40)}, "box 0,32,9,40 is outside"),
        ({"box": (0.1, 0.2, 0.8, 0.9)}, "not in fractions"),
    ],
)
def test_a_bad_prompt_is_refused_before_any_encoding(wand, fields, message):
    with pytest.raises(InputError, match=f"(?i){message}"):
        outline(PICTURE, Prompt(**fields))
    assert not wand.traced


@pytest.mark.parametrize(("negatives", "expected"), [([], 2), ([(12, 0)], 1), ([(6, 0)], 0)])
def test_the_whole_object_is_chosen_over_its_parts_and_over_a_spill(negatives, expected):
    rows = [(5, -5, -5, -5), (5, 5, -5, -5), (5, 5, 5, -5), (5, 0.5, 0.5, 0.5)]
    logits = np.stack([bands(*row, shape=(20, 20), dtype="f4") for row in rows])
    found = Candidates(logits, np.float32([0.95, 0.9, 0.7, 0.7]))
    assert choosing.best(found, *outliner.slots(Prompt([(1, 9)], negatives), (20, 20))) == expected
