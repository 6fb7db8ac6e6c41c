import jax
import numpy as np

from fewshot_jax.models.encodings import Shelf, remembering
from tests.fewshot_jax.inference import fakes


def test_pixels_are_encoded_once_for_each_model_and_again_if_damaged(tmp_path):
    model = fakes.segmenter(method := fakes.Colours())._model
    red, blue = (fakes.bands(colour, fakes.GREY)[None, None] for colour in (fakes.RED, fakes.BLUE))

    def encodes(name, pixels):
        method.encoded.clear()
        (features,) = remembering(model, name, Shelf(tmp_path)).encode(pixels)
        jax.effects_barrier()
        np.testing.assert_array_equal(features, pixels.astype(np.float32), strict=True)
        return bool(method.encoded)

    asked = [("one", red), ("one", red), ("one", blue), ("two", red), ("one", red)]
    assert [encodes(*each) for each in asked] == [True, False, True, True, False]
    for path in tmp_path.iterdir():
        path.write_bytes(b"x" + path.read_bytes()[1:])
    assert [encodes("one", red), encodes("one", red)] == [True, False]


def test_a_full_shelf_drops_only_what_it_has_not_used(tmp_path):
    first, second = Shelf(tmp_path, 250), Shelf(tmp_path, 250)
    for key in "abc":
        first.put(key, bytes(100))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
    assert second.get("a") == bytes(100)
    second.put("c", bytes(100))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]
