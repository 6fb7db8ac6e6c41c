"""`fewshot frames`."""

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.commands import frames
from fewshot_jax.errors import InputError
from tests.fewshot_jax.reading.test_frames import counting, film


def test_it_saves_spread_and_named_frames_exactly_and_replaces_nothing(tmp_path):
    clip, out = film(tmp_path / "clip.mkv", pictures := counting(9)), tmp_path / "shots"
    for _ in range(2):
        frames.main([str(clip), f"{clip}#2", "--count=3", f"--out={out}"])
    saved = sorted(out.iterdir())
    assert [path.name for path in saved] == [f"clip_00000{n}.png" for n in (1, 2, 5, 9)]
    np.testing.assert_array_equal([Image.open(path) for path in saved], pictures[[0, 1, 4, 8]])
    saved[0].write_text("mine")
    with pytest.raises(InputError, match="is another picture"):
        frames.main([str(clip), f"--out={out}"])
    assert saved[0].read_text() == "mine"
