"""Reads PyTorch's checkpoints."""

import re
import warnings
from pathlib import Path

import numpy as np

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.runtime import tensors


def read(path: Path) -> tensors.Tensors:
    """Returns the state dict of a `torch.save` or safetensors file. Nothing in it is executed."""
    found = tensors.read(path) if path.suffix.lower() == ".safetensors" else _read_torch(path)
    state_dict = {name.removeprefix("module."): tensor for name, tensor in found.items()}
    broken = [name for name, tensor in state_dict.items() if not np.isfinite(tensor).all()]
    require(not broken, f"These tensors are not finite:{listing(broken)}\nDownload {path} again.")
    return state_dict


def _read_torch(path: Path) -> tensors.Tensors:
    try:
        import torch
    except ImportError:
        raise InputError(
            f"Reading {path} needs PyTorch. Run `pip install torch`, or give a .safetensors file."
        ) from None
    # Torch's own warnings and errors advise loading with weights_only=False, which runs the file.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Each kind of damage raises another type.
            code = re.search(r"GLOBAL (\S+)", str(error))  # A cut in a name also looks like this.
            other = f"asks for {code[1]}, which would run code" if code else "is not a PyTorch file"
            raise InputError(
                f"{path} is cut short or damaged, or {other}. Download it again."
            ) from None
    state_dict = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(state_dict, dict) or not all(map(torch.is_tensor, state_dict.values())):
        raise InputError(f"{path} holds no state_dict of tensors. Give the authors' checkpoint.")
    return {str(name): tensor.detach().float().numpy() for name, tensor in state_dict.items()}
