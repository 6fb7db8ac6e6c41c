"""Writes generated worlds to train on, as pictures with a COCO file."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pycocotools import mask as rle
from tqdm import trange

from fewshot_jax.data import worlds
from fewshot_jax.data.records import encode_png
from fewshot_jax.errors import require
from fewshot_jax.reading.pictures import SUFFIXES
from fewshot_jax.runtime import files
from fewshot_jax.runtime.terminal import Parser, plain_errors

_PICTURES = 6  # Of each world: five supports and a query.


def write(folder: Path, count: int, photos: Sequence[Path]) -> None:
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    ids: dict[str, int] = {}
    for world in trange(count, desc="Drawing", unit="world", leave=False):
        for i, (picture, labels) in enumerate(
            itertools.islice(worlds.scenes(world, photos), _PICTURES)
        ):
            image = {"id": len(images), "file_name": f"{world}_{i}.png"}
            images.append(image | dict(zip(("height", "width"), labels.shape, strict=True)))
            files.write(folder / f"{world}_{i}.png", encode_png(picture))
            for label in np.unique(labels):
                runs = rle.encode(np.asfortranarray(labels == label))
                annotation = {
                    "id": len(annotations),
                    "image_id": image["id"],
                    "category_id": ids.setdefault(f"world {world} class {label}", len(ids) + 1),
                    "segmentation": runs | {"counts": runs["counts"].decode()},
                }
                annotations.append(annotation)
    categories = [{"id": id_, "name": name} for name, id_ in ids.items()]
    listed = {"images": images, "annotations": annotations, "categories": categories}
    files.write(folder / "annotations.json", json.dumps(listed))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder, to lend textures")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--worlds", type=int, default=130, help="default: 130")
    with plain_errors():
        options = parser.parse_args(arguments)
        photos = sorted(p for p in options.photos.glob("*") if p.suffix.lower() in SUFFIXES)
        require(photos, f"{options.photos} holds no pictures. Give a folder of photos.")
        require(not any(options.out.glob("*")), f"{options.out} is not empty. Give a new folder.")
        write(options.out, options.worlds, photos)


if __name__ == "__main__":
    main()
