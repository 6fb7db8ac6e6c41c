"""A task as data: `task.json`, and its supports' pixels. It holds nothing of a model."""

import hashlib
import math
import operator
import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import safetensors.numpy

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import classes, supports
from fewshot_jax.inference.pairs import Reading, Support
from fewshot_jax.inference.supports import Supports
from fewshot_jax.inference.views import View
from fewshot_jax.reading.masks import Key
from fewshot_jax.reading.pictures import check_bands
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.text import encodable

FORMAT_VERSION = 1
DESCRIPTION = "task.json"
_PIXELS = re.compile(r"supports-[0-9a-f]{16}\.safetensors")


def save(folder: Location, task: Supports) -> None:
    """The pixels' file is named by its content, so an old task is whole until the new one is."""
    if (folder / DESCRIPTION).exists():
        files.read_json(folder / DESCRIPTION, "task", FORMAT_VERSION)  # Keeps any other file.
    arrays: dict[str, np.ndarray] = {}

    def stored(array: np.ndarray) -> str:
        arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
        return name

    content = {
        **task.reading._asdict(),
        "names": [(key, encodable(name)) for key, name in task.reading.names.items()],
        "supports": [_described(support, stored) for support in task.given],
    }
    name = _name(pixels := safetensors.numpy.save(arrays))
    try:
        files.write(folder / name, pixels)
        files.write_json(folder / DESCRIPTION, "task", FORMAT_VERSION, {"pixels": name, **content})
        for path in [*folder.iterdir()]:
            if _PIXELS.fullmatch(path.name) and path.name != name:
                path.unlink()
    except OSError as error:
        raise InputError(f"Cannot save the task in {folder} ({error}).") from None


def load(folder: Location) -> Supports:
    require(
        (folder / DESCRIPTION).is_file(),
        f"{folder} holds no task: it lacks {DESCRIPTION}. Give a folder that --save-task or "
        "task.save wrote.",
    )
    saved = files.read_json(folder / DESCRIPTION, "task", FORMAT_VERSION)
    try:
        require(_PIXELS.fullmatch(name := saved["pixels"]), f"{name!r} is no file of a task")
        require(_name(pixels := (folder / name).read_bytes()) == name, f"{name} has changed")
        arrays = safetensors.numpy.load(pixels)
        names = classes.check_names({_key(key): name for key, name in saved["names"]})
        reading = Reading(names, saved["mask_kind"], saved["drawn_on"], check_bands(saved["bands"]))
        reading = reading._replace(rectangles=saved.get("rectangles", reading.rectangles))
        # Each array is handed out once, so that a short file cannot ask for much memory.
        return supports.gather([_support(s, arrays.pop) for s in saved["supports"]], reading)
    except (OSError, LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = error if isinstance(error, InputError | OSError) else repr(error)
        raise InputError(
            f"The task in {folder} is damaged ({cause}). Restore it from a copy, or save it again."
        ) from None


def _name(pixels: bytes) -> str:
    return f"supports-{hashlib.sha256(pixels).hexdigest()[:16]}.safetensors"


def _described(support: Support, stored: Callable[[np.ndarray], str]) -> dict[str, Any]:
    views = [
        {
            "picture": stored(view.picture),
            "masks": [(key, stored(np.packbits(mask))) for key, mask in view.masks.items()],
            "subjects": view.subjects,
            "side": view.side,
        }
        for view in support.views
    ]
    return {
        # A task may be shared, so it does not say where its author kept their files.
        "mask_name": encodable(PureWindowsPath(support.mask_name).name),
        "shape": support.shape,
        "palette": bytes(
            channel for colour in support.palette.values() for channel in colour
        ).hex(),
        "blurred": support.blurred,
        "views": views,
    }


def _support(saved: dict[str, Any], take: Callable[[str], np.ndarray]) -> Support:
    height, width = map(_positive, saved["shape"])
    colours = np.frombuffer(bytes.fromhex(saved["palette"]), np.uint8).reshape(-1, 3).tolist()
    views = tuple(_view(view, take) for view in saved["views"])
    palette = {id_: (red, green, blue) for id_, (red, green, blue) in enumerate(colours)}
    return Support((height, width), views, palette, bool(saved["blurred"]), str(saved["mask_name"]))


def _view(saved: dict[str, Any], take: Callable[[str], np.ndarray]) -> View:
    picture = take(saved["picture"])
    shape = picture.shape[:2]
    require(picture.dtype == np.uint8 and picture.shape[2:] == (3,) and picture.size, "no picture")
    masks = {
        _key(key): np.unpackbits(take(name))[: math.prod(shape)].reshape(shape).view(bool)
        for key, name in saved["masks"]
    }
    subjects = tuple(map(_key, saved["subjects"]))
    require(all(masks[key].any() for key in subjects), "a class has no pixels")
    return View(picture, masks, subjects, _positive(saved["side"]))


def _key(saved: Any) -> Key:
    if isinstance(saved, str):
        return saved
    (key,) = classes.check_names({tuple(saved) if isinstance(saved, list) else saved: "a class"})
    return key


def _positive(saved: Any) -> int:
    require(0 < operator.index(saved) < 2**31, f"{saved} is no size")
    return saved
