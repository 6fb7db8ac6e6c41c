"""Finds a backbone's weights, on disk or on Hugging Face."""

import re
from pathlib import Path
from typing import NamedTuple

import huggingface_hub

from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import files

_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")


class Reference(NamedTuple):
    """How a model folder names a backbone that it does not hold."""

    hub: str
    revision: str  # A commit, so that a cached copy needs no network.
    sha256: str  # Of its tensors.


def is_name(weights: str) -> bool:
    """Whether this names a model on the hub. A file stays a file where it no longer exists."""
    path = files.user_path(weights)
    is_file = path.exists() or path.suffix in _SUFFIXES or not _NAME.fullmatch(weights)
    return weights != "random" and not is_file


def locate(weights: str) -> Path:
    path = files.user_path(weights)
    if path.exists():
        return path / "model.safetensors" if path.is_dir() else path
    remedy = "Set backbone.weights to a .safetensors file, or to a hub model that you can reach."
    require(is_name(weights), f"The backbone's weights {weights} do not exist. {remedy}")
    return _download(weights, None, remedy)


def locate_reference(
    reference: Reference, need: str = "The model needs this backbone once."
) -> Path:
    folder = f"hub/models--{reference.hub.replace('/', '--')}"
    remedy = (
        f"{need} Check the connection and try again, or copy "
        f"{folder} from another machine's HF_HOME, by default ~/.cache/huggingface."
    )
    return _download(reference.hub, reference.revision, remedy)


def _download(name: str, revision: str | None, remedy: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors", revision=revision))
    except Exception as error:  # The hub passes on its HTTP client's own errors.
        raise InputError(
            f"Could not get {name!r} from Hugging Face ({type(error).__name__}). {remedy}"
        ) from None
