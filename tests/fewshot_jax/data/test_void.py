"""What training is told of pixels whose truth is unknown, from a user's files to the batch."""

import json
import types

import numpy as np
import pytest

from fewshot_jax.config import flags, resolve
from fewshot_jax.data import benchmarks, loader
from fewshot_jax.protocols import Variables
from fewshot_jax.segmentation import examples
from fewshot_jax.training.feature_cache import WithFeatures
from tests.fewshot_jax.data import folders

SIDE = 64
# Each channel of a picture shows one thing, so that the batch tells where each has gone.
BOXES = {"cat": (4, 4, 24, 24), "__ignore__": (4, 30, 36, 60), "dog": (40, 4, 60, 24)}


def labelme(root, marked):
    """Every picture shows all of `BOXES`, but marks only what `marked` lists for it."""
    for i, labels in enumerate(marked):
        picture = np.random.default_rng([i, *root.name.encode()]).integers(40, size=(SIDE, SIDE, 3))
        for channel, (left, top, right, bottom) in enumerate(BOXES.values()):
            picture[top : bottom + 1, left : right + 1, channel] = 255
        folders.save(root / f"{i}.png", np.uint8(picture))
        shapes = [
            {"label": x, "shape_type": "rectangle", "points": [BOXES[x][:2], BOXES[x][2:]]}
            for x in labels
        ]
        size = {"imageHeight": SIDE, "imageWidth": SIDE}
        (root / f"{i}.json").write_text(
            json.dumps({"shapes": shapes, "imagePath": f"{i}.png", **size})
        )
    return root


def training_batch(config):
    """Returns the batch, and where its pictures show each of `BOXES`."""
    config = config.replace({"image_size": SIDE, "train.steps": 1, "train.batch_size": 40})
    made = examples.for_training(config, benchmarks.open_splits(config, "train")[0])
    if config.train.cache_features:
        method = types.SimpleNamespace(encode=lambda _, pictures: pictures[:, :, 0, 0])
        made = WithFeatures(made, method, Variables({}, {}))
    batch = loader.collate(list(made), shots=1)
    return batch, np.moveaxis(batch.pictures > 140, -1, 0)


def own(name, *roots, **data):
    config = flags.load_config(name)
    config.data.update(data)
    config.data.root, config.data.photometric = ",".join(map(str, roots)), False
    return resolve(config)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize(("zoom", "geometric"), [(0.0, False), (0.5, False), (0.5, True)])
def test_what_is_ignored_stays_void_wherever_augmentation_takes_it(tmp_path, zoom, geometric):
    config = own(
        "custom", labelme(tmp_path, [("cat", "__ignore__")] * 8), zoom=zoom, geometric=geometric
    )
    batch, (cat, ignored, _) = training_batch(config)
    assert (batch.void != batch.void[0, 0]).any() == bool(zoom)
    assert min(iou(batch.masks, cat), iou(~batch.labelled, ignored)) > (0.85 if zoom else 0.999)


def test_void_ids_count_as_background_under_a_published_protocol_alone(tmp_path):
    pictures = {str(i): (*[9] * i, 6) for i in range(8)}
    root = folders.voc(tmp_path, pictures, train="\n".join(pictures), val="")
    assert training_batch(folders.config("pascal", root))[0].void is None
    void = training_batch(folders.config("custom", root))[0].void
    assert (void == (np.arange(SIDE) >= SIDE * 11 / 12)[:, None]).all()  # The last of 12 rows.


def test_lite_never_teaches_that_an_unmarked_object_is_not_its_class(tmp_path):
    config = own("lite", labelme(tmp_path, [("cat",), ("dog",)] * 6), zoom=0.0)
    batch, (cat, _, dog) = training_batch(config)
    absent = ~batch.masks[:, 1].any((1, 2))
    assert 0 < absent.sum() < 20
    # The other animal is all that is known not to be the support's.
    other = (cat | dog)[:, 1] & ~batch.masks[:, 0]
    np.testing.assert_array_equal(batch.labelled[absent, 1], other[absent])
    assert batch.labelled[~absent].all()
    assert batch.features is not None  # All this came through the feature cache.


def test_lite_takes_no_other_exports_class_for_a_different_one(tmp_path):
    config = own("lite", *(labelme(tmp_path / name, [(name,)] * 6) for name in ("cat", "dog")))
    assert training_batch(config)[0].masks.any((2, 3)).all()
