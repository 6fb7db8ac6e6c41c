"""Makes masks of clicks and boxes. JAX is imported only once they have been checked."""

import functools
import logging
import numbers
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fewshot_jax.errors import require
from fewshot_jax.inference.views import Picture
from fewshot_jax.reading import pictures
from fewshot_jax.reading.masks import Key, Labels, Mask, check_classes
from fewshot_jax.reading.prompts import Prompt, Prompts, check_inside
from fewshot_jax.runtime import terminal
from fewshot_jax.runtime.text import nfc, printable

if TYPE_CHECKING:
    from fewshot_jax.sam.outliner import Outliner

Given = Prompt | Sequence[Prompt] | Mapping[Any, Prompt | Sequence[Prompt]]

_LOADING = threading.Lock()
_LOG = logging.getLogger(__name__)


def outliner() -> "Outliner":
    """Returns the process's one outliner. The first call loads it, and may download it."""
    with _LOADING:
        return _load()


@functools.cache
def _load() -> "Outliner":
    from fewshot_jax.models import programs
    from fewshot_jax.sam import weights
    from fewshot_jax.sam.model import SAM
    from fewshot_jax.sam.outliner import Outliner

    if not terminal.own_process.get():
        return Outliner(SAM(), weights.published())
    with programs.kept():
        return Outliner(SAM(), weights.published(), programs.Programs(SAM()).run)


def outline(source: pictures.Source, prompt: Prompt, bands: pictures.Bands = None) -> Mask:
    require(isinstance(prompt, Prompt), "Give one prompt, such as Prompt(points=[(120, 80)]).")
    name = pictures.describe(source, "picture")
    if not (isinstance(source, np.ndarray) or (isinstance(source, Path) and source.is_file())):
        source, bands = pictures.read_picture(source, bands), None  # A pipe is read only once.
    if isinstance(source, Path):
        check_inside(prompt, pictures.picture_shape(source), name)
    elif isinstance(source, np.ndarray):
        check_inside(prompt, pictures.channels_last(source, name, many=True).shape[:2], name)
    model = outliner()
    return model.outline(model.encode(source, bands), prompt)


def given(value: Any) -> Prompts | None:
    """Returns the prompts that stand in a mask's place, or None for anything else."""
    if not isinstance(value, Prompt | list | tuple | Mapping):
        return None
    by_class = value if isinstance(value, Mapping) else {1: value}
    found = tuple(
        (_class(key), prompt)
        for key, each in by_class.items()
        for prompt in (each if isinstance(each, list | tuple) else [each])
    )
    require(
        found and all(isinstance(prompt, Prompt) for _, prompt in found),
        "A mask must be a path, a PIL image or an array. In its place may stand a Prompt, such as "
        "Prompt(points=[(120, 80)]), a list of prompts, or a dict of those by class.",
    )
    return found


def _class(key: Any) -> Key:
    if isinstance(key, str) and key.strip():
        return nfc(key.strip())
    require(
        isinstance(key, numbers.Integral) and 0 < int(key) < 255,
        f"{key!r} is no class for a prompt. Give a name, or an id from 1 to 254.",
    )
    return int(key)


def with_outlines(picture: Picture, labels: Labels, name: str) -> dict[Key, Mask]:
    """Returns the masks with each prompt's object. What was drawn stays, and then what is smaller.

    So the box around a person does not take the bag that they hold.
    """
    if not labels.prompts:
        return labels.masks
    shape = len(picture), picture.shape[1]
    check_classes(len(labels.keys), shape, name)
    for _, prompt in labels.prompts:
        check_inside(prompt, shape, name)
    _LOG.info("Outlining the clicks and boxes on %s.", printable(name))
    model, found = outliner(), dict[Key, Mask]()
    encoded = model.encode(picture)
    for key, prompt in labels.prompts:
        if (mask := model.outline(encoded, prompt)).any():
            found[key] = mask | found.get(key, False)
        else:
            _LOG.warning("No object was found at %s of %s.", prompt, printable(name))
    masks = dict(labels.masks)
    # As an empty mask, it would teach that its object is background.
    require(found or masks, f"{name} has no object where it is marked. Click or box it again.")
    taken = np.logical_or.reduce([labels.void, *masks.values()])
    for key in sorted(found, key=lambda key: found[key].sum()):
        if (free := found[key] & ~taken).any():
            masks[key], taken = free | masks.get(key, False), taken | free
        elif key not in masks:
            _LOG.warning("On %s, the object of %r is that of another class.", printable(name), key)
    return masks
