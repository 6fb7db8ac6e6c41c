"""Runs `fewshot segment` on the fake method, in a folder with a support and two queries.

As a program, it is that command, which waits for a line of input before its second query.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.commands import cli
from fewshot_jax.config import resolve
from fewshot_jax.inference.segmenter import SegmentationTask
from fewshot_jax.models import locating, methods, model_folder
from tests import tiny
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, Colours, bands, paletted

SUPPORT = ["--support", "shots/cat.png", "shots/cat_mask.png"]
PALETTE = {0: (0, 0, 0), 8: (64, 0, 0), 15: (192, 128, 128)}


def prepare(folder, monkeypatch):
    """Makes the fake the bundled model, and returns it."""
    monkeypatch.chdir(folder)
    fake, config = Colours(), resolve(tiny.config("demo", tiny.VAT, precision="highest"))
    model_folder.save(Path("fake"), model_folder.ModelCard(config, [], "last", 0), fake.init(0, 0))
    monkeypatch.setattr(methods, "build", lambda config: fake)
    monkeypatch.setattr(locating, "bundled", lambda: Path("fake"))
    save("shots/cat.png", bands(GREY, RED, GREEN, BLUE))
    save("shots/cat_mask.png", paletted(bands(0, 8, 15, 255), PALETTE))
    save("photos/a.png", bands(RED, GREY, GREEN, BLUE, shape=(20, 32)))
    save("photos/b.BMP", bands(RED, shape=(64, 48)))
    return fake


def save(path, picture):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path)


def segment(*arguments):
    cli.main(["segment", *arguments])


def labels(path):
    return np.asarray(Image.open(path))


def listed(out="out"):
    return json.loads(Path(out, "predictions.json").read_text(encoding="utf-8"))


def contents(folder="."):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


if __name__ == "__main__":
    predict, calls = SegmentationTask.predict, itertools.count()

    def waiting(*arguments, **how):
        if next(calls) == 1:
            input()
        return predict(*arguments, **how)

    SegmentationTask.predict, methods.build = waiting, lambda config: Colours()
    segment("--model=fake", *sys.argv[1:])
