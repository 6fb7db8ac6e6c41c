"""Small exports of labelling tools, and what the custom data set makes of them."""

import json

import numpy as np

from fewshot_jax.data import collection
from tests.fewshot_jax.data.folders import SHAPE, box, picture, save


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def blocks(*values, background=0, shape=SHAPE):
    """The i-th value fills a 4 × 4 block, 5 i pixels from the left."""
    mask = np.full((*shape, *np.shape(values[0])), background, np.uint8)
    for i, value in enumerate(values):
        mask[2:6, 5 * i + 1 : 5 * i + 5] = value
    return mask


def pair(folder, stem, mask=None):
    picture(folder / f"{stem}.jpg")
    return save(folder / f"{stem}.png", blocks(255) if mask is None else mask)


def classes(root, **counts):
    for name, count in counts.items():
        for i in range(count):
            pair(root / name, str(i))
    return root


def coco_json(path, objects, names=("cat", "dog"), shape=SHAPE):
    """`objects` gives, by file name, each object's class or its (class, segmentation)."""
    outlined = [
        (i, *(found if isinstance(found, tuple) else (found, [box(0, 0, 4, 3)])))
        for i, shown in enumerate(objects.values())
        for found in shown
    ]
    document = {
        "categories": [{"id": c, "name": name} for c, name in enumerate(names)],
        "images": [
            {"id": i, "file_name": name, "height": shape[0], "width": shape[1]}
            for i, name in enumerate(objects)
        ],
        "annotations": [
            {"image_id": i, "category_id": c, "segmentation": s} for i, c, s in outlined
        ],
    }
    return write(path, json.dumps(document))


def labelme_json(path, picture_path, *labels, data=None):
    shapes = [
        {"label": label, "points": [[5 * i, 0], [5 * i + 3, 2]], "shape_type": "rectangle"}
        for i, label in enumerate(labels)
    ]
    document = {"shapes": shapes, "imagePath": picture_path, "imageData": data}
    return write(path, json.dumps(document | {"imageHeight": SHAPE[0], "imageWidth": SHAPE[1]}))


class Reading:
    """Reads a root as preparation does, without the cost of writing records."""

    def __init__(self, path, layout="auto", kind="auto"):
        root = collection.scan(path, layout, kind, "")
        source = collection.source([root], kind)
        self.records = {id_: record for id_ in source.ids if (record := source.read(id_))}
        self.layout, self.names = root.layout, source.notes["names"]
        self.parts = {id_: item.listed or item.part for id_, item in root.items.items()}
        self.areas = {
            id_: {self.names[c]: mask.sum() for c, mask in record.masks.items()}
            for id_, record in self.records.items()
        }
        self.skipped = {
            reason: names
            for reason in root.skipped | source.notes["skipped"]
            if (names := root.skipped.get(reason, []) + source.notes["skipped"].get(reason, []))
        }
