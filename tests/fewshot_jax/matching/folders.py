"""Small folders in each benchmark's layout, and the smallest matching model."""

import json

import jax
import numpy as np
import scipy.io
from PIL import ExifTags, Image

from tests import tiny

TINY = [  # For the pf_willow_small config, or any other.
    "--config.image_size=32",
    "--config.backbone.name=tiny",
    "--config.backbone.weights=random",
    "--config.model.levels=('conv2',)",
    "--config.model.grids=(4,)",
    "--config.model.vcm=(((4, 1, 2, 2),),)",
    "--config.model.depths=(0,)",
    "--config.model.decoder.features=('conv2',)",
    "--config.model.decoder.grids=(4,)",
    "--config.model.decoder.appearance=(4,)",
    "--config.model.decoder.channels=(0,)",
    "--config.model.decoder.depth=0",
    "--config.model.decoder.head_width=4",
    "--config.train.batch_size=2",
    "--config.train.steps=3",
    "--config.train.log_every=1",
]
A, B = np.array([[10.0, 5], [30, 20], [50, 35]]), np.array([[4.0, 8], [20, 40], [36, 70]])


def blind_to_the_source():
    """Returns a config, method and variables whose zero VCM leaves only the target's appearance."""
    config = tiny.config("pf_willow_small", TINY)
    method, variables = tiny.build(config)
    variables.params["vat"]["vcm0"] = jax.tree.map(np.zeros_like, variables.params["vat"]["vcm0"])
    return config, method, variables


def picture(path, width, height, points=()):
    """Black, with a white square around each point."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for x, y in np.array(points, int):
        pixels[max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def store_sideways(path):
    """As a phone does: a viewer still shows the same picture."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")
    return path


def matlab(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, arrays)


def spair(root):
    picture(root / "JPEGImages/cat/2008_1.jpg", 60, 40, A)
    picture(root / "JPEGImages/cat/2008_2.jpg", 40, 80, B)
    line = "000001-2008_1-2008_2:cat"
    saved = {"src_kps": A.tolist(), "trg_kps": B.tolist()}
    saved |= {"src_bndbox": [6, 2, 54, 38], "trg_bndbox": [1, 4, 39, 76]}
    for part in ("trn", "val", "test"):
        write(root / f"Layout/large/{part}.txt", f"{line}\n")
        write(root / f"PairAnnotation/{part}/{line}.json", json.dumps(saved))
    return root


def pf_pascal(root):
    """Each picture hides a point that the other shows."""
    hidden, extra = [np.nan, np.nan], [1, 1]
    picture(root / "JPEGImages/a.jpg", 60, 40, A)
    picture(root / "JPEGImages/b.jpg", 40, 80, B)
    matlab(root / "Annotations/cat/a.mat", kps=[hidden, *A, extra], bbox=[[6, 2, 54, 38]])
    matlab(root / "Annotations/cat/b.mat", kps=[extra, *B, hidden], bbox=[[1, 4, 39, 76]])
    a, b = (f"PF-dataset-PASCAL/JPEGImages/{name}.jpg" for name in "ab")
    header = "source_image,target_image,class"
    write(root / "trn_pairs.csv", f"{header},flip\n{a},{b},8,0\n{a},{b},8,1\n")
    write(root / "val_pairs.csv", f"{header},flip\n{b},{a},8,0\n")
    write(root / "test_pairs.csv", f"{header},XA\n{a},{b},8,1.5;2.5\n")
    return root


def pf_willow(root):
    for name in ("car(G)", "duck(S)"):
        for stem, size, points in (("a", (60, 40), A), ("b", (40, 80), B), ("c", (60, 60), A + 2)):
            picture(root / name / f"{stem}.png", *size, points)
            matlab(root / name / f"{stem}.mat", pts_coord=points.T)
    return root
