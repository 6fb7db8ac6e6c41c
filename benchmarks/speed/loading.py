"""The worker that runs a config's input pipeline, on a VOC folder or on JPEGs of its usual size."""

import io
import time

import numpy as np
from PIL import Image

from benchmarks.speed import pipe
from fewshot_jax.config import flags, resolve
from fewshot_jax.data import benchmarks, loader, splits
from fewshot_jax.data.records import Record, Source
from fewshot_jax.segmentation import examples
from tests.reference import recipe

HEIGHT, WIDTH, PICTURES = 375, 500, 32
_READS = 400  # Pictures in a round, roughly.


def draw(id_: str) -> Record:
    picture, mask = (x[:HEIGHT] for x in recipe.picture(WIDTH, int(id_)))
    Image.fromarray(picture).save(encoded := io.BytesIO(), "JPEG", quality=90)
    return Record(encoded.getvalue(), {1: mask}, void=np.zeros_like(mask))


class Loading:
    def __init__(self, config: str, photos: str | None, geometric: bool) -> None:
        settings = resolve(flags.load_config(config))
        self.pictures = settings.train.shots + settings.train.queries
        steps = _READS // (settings.train.batch_size * self.pictures)
        changes = {"train.steps": steps, "data.root": photos, "data.geometric": geometric}
        self.settings = settings = settings.replace(changes)
        if photos:
            (split,) = benchmarks.open_splits(settings, "train")
        else:
            source = Source("speed", [*map(str, range(PICTURES))], draw, "1")
            records = splits.prepare(settings, source)
            split = splits.Split(splits.lists_from_masks(records, {1: "ellipse"}), records, "drawn")
        self.examples = examples.for_training(settings, split)

    def describe(self) -> str:
        return f"{self.pictures} at {self.settings.image_size}²"

    def read(self) -> float:
        """Returns episodes for each second of all threads' CPU time, from first to last."""
        train, start = self.settings.train, time.process_time()
        with loader.groups(self.examples, train.batch_size, self.settings.data.threads) as groups:
            episodes = sum(len(loader.collate(group, train.shots).pictures) for group in groups)
        return episodes / (time.process_time() - start)


if __name__ == "__main__":
    pipe.serve(Loading)
