"""The worker that runs the input pipeline, on JPEGs of PASCAL's usual size."""

import io

import numpy as np
from PIL import Image

from benchmarks.speed import inputs, pipe
from fewshot_jax.config import resolve
from fewshot_jax.data import loader, splits
from fewshot_jax.data.records import Record, Source
from fewshot_jax.segmentation import examples
from tests.reference import recipe
from vat_jax.config import default_config

HEIGHT, WIDTH, PICTURES, STEPS = 375, 500, 32, 40


def draw(id_: str) -> Record:
    picture, mask = (x[:HEIGHT] for x in recipe.picture(WIDTH, int(id_)))
    Image.fromarray(picture).save(encoded := io.BytesIO(), "JPEG", quality=90)
    return Record(encoded.getvalue(), {1: mask}, void=np.zeros_like(mask))


class Loading:
    def __init__(self) -> None:
        changes = {"image_size": inputs.SIZE, "train.steps": STEPS}
        self.config = config = resolve(default_config()).replace(changes)
        records = splits.prepare(config, Source("speed", [*map(str, range(PICTURES))], draw, "1"))
        lists = splits.lists_from_masks(records, {1: "ellipse"})
        self.examples = examples.for_training(config, splits.Split(lists, records, "synthetic"))

    def read(self) -> int:
        """Reads from first to last, so that nothing was prefetched before the clock started."""
        size, threads = self.config.train.batch_size, self.config.data.threads
        with loader.groups(self.examples, size, threads) as groups:
            return sum(len(loader.collate(group, shots=1).pictures) for group in groups)


if __name__ == "__main__":
    pipe.serve(Loading)
