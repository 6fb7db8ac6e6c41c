"""The generated worlds that the bundled model trains on."""

from pathlib import Path

import numpy as np
import pytest

from fewshot_jax.data import worlds
from fewshot_jax.data.worlds.__main__ import main
from fewshot_jax.reading import labelled, layouts
from fewshot_jax.reading.pictures import read_picture

PHOTOS = Path(__file__).parents[3] / "examples/photos"


def test_a_written_world_reads_back_as_it_is_drawn_and_is_not_written_over(tmp_path):
    arguments = [f"--photos={PHOTOS}", f"--out={tmp_path}", "--worlds=1"]
    main(arguments)
    read = [*labelled.read_export(tmp_path, "auto", "auto", "auto", layouts.Stated())]
    assert len(read) == 6
    drawn = worlds.scenes(0, sorted(PHOTOS.iterdir()))
    for found, (picture, labels) in zip(read, drawn, strict=False):
        np.testing.assert_array_equal(read_picture(found.picture), picture)
        assert len(found.labels.masks) == len(np.unique(labels)) > 1
        for name, mask in found.labels.masks.items():
            np.testing.assert_array_equal(mask, labels == int(name.split()[-1]))
    with pytest.raises(SystemExit, match="not empty"):
        main(arguments)
