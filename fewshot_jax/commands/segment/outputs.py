"""What is in the files that `fewshot segment` writes. docs/segment.md describes them."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import drawing
from fewshot_jax.inference.classes import Legend
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.reading.masks import WRITER
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Content, json_bytes
from fewshot_jax.runtime.text import encodable

FORMAT_VERSION = 1
PREDICTIONS, COCO = "predictions.json", "coco.json"
SUBFOLDERS = ("overlays", "probabilities")
_LARGEST_ID = 65534  # A PNG has 16 bits, and their last value is read as void.
_LISTED = ("query", "labels", "classes", "uncertainty")
_DESCRIPTION = "Predicted by fewshot segment"

Entry = dict[str, Any]  # All that the JSON files say of one query.


def check(legend: Legend) -> None:
    require(
        legend.classes[-1].id <= _LARGEST_ID,
        f"The id {legend.classes[-1].id} does not fit in a PNG. Number the supports' classes "
        f"up to {_LARGEST_ID}.",
    )


def mask_name(stem: str) -> str:
    return f"{stem}.png"


def overlay_name(stem: str) -> str:
    return f"overlays/{stem}.jpg"


def names(stem: str, probabilities: bool) -> list[str]:
    """Returns one query's files. The mask is last, so that it appears only beside all the rest."""
    wanted = [f"probabilities/{stem}.npy"] * probabilities
    return [overlay_name(stem), *wanted, mask_name(stem)]


def contents(stem: str, prediction: Prediction, probabilities: bool) -> dict[str, Content]:
    overlay = drawing.encode(prediction._overlay(), "JPEG")
    mask = drawing.encode(drawing.label_image(prediction.labels, prediction._legend), "PNG")
    made: list[Content] = [overlay, *[_npy(prediction)] * probabilities, mask]
    return dict(zip(names(stem, probabilities), made, strict=True))


def entry(query: Path, stem: str, prediction: Prediction, coco: bool) -> Entry:
    found: list[dict[str, Any]] = [
        {"id": id_, "presence": score, "pixels": int((prediction.labels == id_).sum())}
        for id_, score in prediction.presence.items()
    ]
    listed: Entry = {"query": encodable(query), "labels": mask_name(stem), "classes": found}
    listed["uncertainty"] = prediction.uncertainty
    if coco:
        height, width = prediction.labels.shape
        listed["size"] = {"width": width, "height": height}
        listed["annotations"] = [_annotation(prediction, c["id"]) for c in found if c["pixels"]]
    return listed


def predictions(
    legend: Legend, entries: Sequence[Entry], failed: Sequence[dict[str, str]], remaining: int
) -> bytes:
    content = {
        "classes": [c | {"colour": legend.colour(c["id"])} for c in _categories(legend)],
        "queries": [
            {key: e[key] for key in _LISTED} | {"labels": encodable(e["labels"])} for e in entries
        ],
        "failed": failed,
        "remaining": remaining,
    }
    return json_bytes("predictions", FORMAT_VERSION, content)


def coco(legend: Legend, entries: Sequence[Entry]) -> bytes:
    numbered = [(n, e) for n, e in enumerate(entries, 1) if "annotations" in e]
    found = [{"image_id": n} | annotation for n, e in numbered for annotation in e["annotations"]]
    document = {
        "info": {"description": _DESCRIPTION, "contributor": WRITER},
        "images": [{"id": n, "file_name": e["query"]} | e["size"] for n, e in numbered],
        "annotations": [{"id": n} | annotation for n, annotation in enumerate(found, 1)],
        "categories": _categories(legend)[1:],
    }
    return json.dumps(document).encode()  # As ASCII: pycocotools reads in the locale's encoding.


def listed_in(out: Path) -> list[str]:
    """Returns the files that a folder's `predictions.json` stands for. Some may not exist."""
    try:
        queries = files.read_json(out / PREDICTIONS, "predictions", FORMAT_VERSION)["queries"]
        stems = [query["labels"].removesuffix(".png") for query in queries]
    except (InputError, OSError, LookupError, TypeError, AttributeError):
        return []  # It is another program's.
    start = json.dumps({"info": {"description": _DESCRIPTION}}).rstrip("}").encode()
    has_coco = (out / COCO).is_file() and (out / COCO).read_bytes().startswith(start)
    return [name for stem in stems for name in names(stem, True)] + [COCO] * has_coco


def _categories(legend: Legend) -> list[dict[str, Any]]:
    return [{"id": id_, "name": encodable(name)} for id_, name in legend.classes]


def _annotation(prediction: Prediction, id_: int) -> dict[str, Any]:
    runs = rle.encode(np.asfortranarray(prediction.labels == id_).view(np.uint8))
    return {
        "category_id": id_,
        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
        "area": int(rle.area(runs)),
        "bbox": rle.toBbox(runs).tolist(),
        "iscrowd": 0,
        "score": prediction.presence[id_],
    }


def _npy(prediction: Prediction) -> Iterator[bytes]:
    """Goes strip by strip, so that the probabilities are never in memory whole."""
    shape = (*prediction.labels.shape, len(prediction.classes))
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(start := io.BytesIO(), header)
    yield start.getvalue()
    yield from (strip.tobytes() for strip in prediction._strips())
