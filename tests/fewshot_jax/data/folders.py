"""Small data sets, written as their makers write them."""

import hashlib
import json
import os

import numpy as np
from PIL import Image

from fewshot_jax.config import base_config, resolve
from fewshot_jax.data import pascal, published

SHAPE = (12, 16)


def config(name, root=None, **values):
    """`values` spell a dot as two underscores."""
    made = base_config("test")
    made.data.name, made.data.root = name, root and str(root)
    made.update_from_flattened_dict({k.replace("__", "."): v for k, v in values.items()})
    return resolve(made)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)
    return path


def picture(path, shape=SHAPE):
    """Its pixels follow from its name and its folder's, so that pictures are not copies."""
    rng = np.random.default_rng(list(os.fsencode("/".join(path.parts[-2:]))))
    return save(path, rng.integers(256, size=(*shape, 3), dtype=np.uint8))


def label_image(*classes, void=True):
    """Row i holds the i-th class, 16 pixels of it, and the last row is void."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[: len(classes)] = np.array(classes)[:, None] + 1
    labels[-1] = 255 * void
    return labels


def voc(root, pictures, masks="SegmentationClass", **sets):
    for id_, classes in pictures.items():
        picture(root / f"JPEGImages/{id_}.jpg")
        save(root / masks / f"{id_}.png", label_image(*classes))
    (root / "class_names.txt").write_text("\n".join(["_background_", *pascal.CLASSES]))
    for name, text in sets.items():
        (root / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
        (root / f"ImageSets/Segmentation/{name}.txt").write_bytes(text.encode())
    return root


def box(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def coco(root, part, pictures, names):
    """`pictures` gives (class, segmentation) pairs by id. Category ids have gaps, as COCO's do."""
    document = {
        "annotations": [
            {"image_id": i, "category_id": 2 * c + 1, "segmentation": segmentation}
            for i, objects in enumerate(pictures.values())
            for c, segmentation in objects
        ],
        "images": [
            {"id": i, "file_name": f"{id_}.jpg", "height": SHAPE[0], "width": SHAPE[1]}
            for i, id_ in enumerate(pictures)
        ],
        "categories": [{"id": 2 * c + 1, "name": name} for c, name in enumerate(names)][::-1],
    }
    for id_ in pictures:
        picture(root / part / f"{id_}.jpg")
    path = root / f"annotations/instances_{part}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def fss(root, names, count=10):
    for name in names:
        for i in range(1, count + 1):
            picture(root / name / f"{i}.jpg")
            save(root / name / f"{i}.png", np.uint8(label_image(0, void=False) * 255))
    return root


def publish(monkeypatch, folder, lists):
    """Makes these contents stand for the published lists. Returns their folder."""
    for name, content in lists.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        monkeypatch.setitem(published.SHA256, name, hashlib.sha256(content).hexdigest())
    return str(folder)
