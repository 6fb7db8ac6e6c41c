"""What is in the files that `fewshot segment` writes. docs/segment.md describes them."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax import exports
from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import drawing
from fewshot_jax.inference.classes import Legend
from fewshot_jax.inference.prediction import Prediction
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Content, json_bytes
from fewshot_jax.runtime.text import encodable

FORMAT_VERSION = 1
PREDICTIONS = "predictions.json"
SHARED = {format_: name for format_, (name, _) in exports.SHARED.items()}
SUBFOLDERS = ("overlays", "probabilities")
_LARGEST_ID = 65534  # A PNG has 16 bits, and their last value is read as void.
_LISTED = ("query", "labels", "classes", "uncertainty")

Entry = dict[str, Any]  # All that the files about all queries say of one.


class Wanted(NamedTuple):
    """The files that are written beside the masks and overlays."""

    probabilities: bool
    formats: frozenset[str] = frozenset()  # Of `exports.FORMATS`, and "objects".

    @property
    def counted(self) -> bool:
        return "objects" in self.formats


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


def names(stem: str, query: Path | None, wanted: Wanted) -> list[str]:
    """Returns one query's files. The mask is last, so that it appears only beside all the rest."""
    probabilities = [f"probabilities/{stem}.npy"] * wanted.probabilities
    exported = exports.own_names(wanted.formats, stem, query)
    return [overlay_name(stem), *probabilities, *exported, mask_name(stem)]


def contents(
    stem: str, query: Path, prediction: Prediction, entry: Entry, wanted: Wanted
) -> dict[str, Content]:
    legend, pixels = prediction._legend, prediction._picture
    overlay = drawing.encode(prediction._overlay(wanted.counted), "JPEG")
    mask = drawing.encode(drawing.label_image(prediction.labels, legend), "PNG")
    classes, picture = dict(legend.classes[1:]), _picture(stem, entry)
    exported = exports.own_files(wanted.formats, classes, picture, stem, query, pixels)
    made = [overlay, *[_npy(prediction)] * wanted.probabilities, *exported.values(), mask]
    return dict(zip(names(stem, query, wanted), made, strict=True))


def entry(query: Path, stem: str, prediction: Prediction, counted: bool = False) -> Entry:
    found: list[dict[str, Any]] = [
        {"id": id_, "presence": score, "pixels": int((prediction.labels == id_).sum())}
        for id_, score in prediction.presence.items()
    ]
    listed: Entry = {"query": encodable(query), "labels": mask_name(stem), "classes": found}
    listed["uncertainty"] = prediction.uncertainty
    listed["size"] = prediction.labels.shape
    if not counted:
        return listed | {"regions": exports.by_class(prediction.labels, prediction.presence)}
    objects = prediction.instances()
    for each in found:
        each["objects"] = sum(one.class_id == each["id"] for one in objects)
    regions = [exports.Region.of(o.class_id, o._inside, o.score, o.box[:2]) for o in objects]
    return listed | {"regions": regions}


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


def shared(legend: Legend, entries: Sequence[Entry], wanted: Wanted) -> dict[str, Content]:
    """Returns the exports that are about all the queries."""
    named = exports.relative_names([Path(entry["query"]) for entry in entries])
    pictures = [*map(_picture, named, entries)]
    return exports.shared_files(wanted.formats, dict(legend.classes[1:]), pictures)


def listed_in(out: Path) -> list[str]:
    """Returns the files that a folder's `predictions.json` stands for. Some may not exist."""
    try:
        queries = files.read_json(out / PREDICTIONS, "predictions", FORMAT_VERSION)["queries"]
        stems = [query["labels"].removesuffix(".png") for query in queries]
    except (InputError, OSError, LookupError, TypeError, AttributeError):
        return []  # It is another program's.
    start = json.dumps({"info": {"description": exports.coco.DESCRIPTION}}).rstrip("}").encode()
    coco = out / SHARED["coco"]
    has_coco = coco.is_file() and coco.read_bytes().startswith(start)
    return [name for stem in stems for name in names(stem, None, Wanted(True))] + [
        coco.name
    ] * has_coco


def _categories(legend: Legend) -> list[dict[str, Any]]:
    return [{"id": id_, "name": encodable(name)} for id_, name in legend.classes]


def _picture(name: str, entry: Entry) -> exports.Picture:
    regions = [exports.Region(*fields) for fields in entry["regions"]]
    return exports.Picture(name, entry["size"], regions)


def _npy(prediction: Prediction) -> Iterator[bytes]:
    """Goes strip by strip, so that the probabilities are never in memory whole."""
    shape = (*prediction.labels.shape, len(prediction.classes))
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(start := io.BytesIO(), header)
    yield start.getvalue()
    yield from (strip.tobytes() for strip in prediction._strips())
