"""Reads weights under the names and in the layout of the authors' checkpoints."""

import re
import statistics
import warnings
from pathlib import Path

import numpy as np

from fewshot_jax.backbones import resnet
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime import tensors

_NAMES: tensors.Renames = (
    (r"^(state|params)/backbone/((params|batch_stats)/)?", "backbone/"),
    *resnet.TORCH_NAMES[1:],
    (r"^params/(vat/)?", "hpn_learner/ours/"),
    (r"vcm(\d)/conv(\d)/query", r"encoders/\1/conv4d/\2/0/query_conv"),
    (r"vcm(\d)/conv(\d)/support", r"encoders/\1/conv4d/\2/0/supp_conv"),
    (r"vcm(\d)/norm(\d)", r"encoders/\1/conv4d/\2/1"),
    (r"positions(\d)/query", r"transformer/\1/transformer/query_pos_embed"),
    (r"positions(\d)/support", r"transformer/\1/transformer/supp_pos_embed"),
    (r"vtm(\d)", r"transformer/\1/transformer/layer"),
    (r"decoder/appearance(\d)", r"proj_query_feat/\1/0"),
    (r"decoder/swin(\d)", r"swin_decoder/\1/0/transformer/layers/0"),
    (r"decoder/norm(\d)", r"swin_decoder/\1/0/transformer/norm"),
    (r"decoder/reduce(\d)", r"swin_decoder/\1/1"),
    (r"head0", "0"),
    (r"head1", "2"),
    (r"block(\d)(/layer)?", r"blocks/\1"),
    (r"/bias_table", "/attn/relative_position_bias_table"),
    (r"/(qkv|proj)/", r"/attn/\1/"),
    (r"/(fc\d)/", r"/mlp/\1/"),
)
_UNUSED = (
    r"^backbone\.fc\.|(num_batches_tracked|attn_mask|relative_position_index)$"
    r"|ours\.transformer\.\d\.transformer\.norm\.|proj_query_feat\."
)
_REMEDY = "Give a checkpoint of the released VAT."
_CONV4_BLOCKS = {"resnet50": 6, "resnet101": 23}
# Each decoder stage's width without appearance, and what appearance adds to it.
_DECODER_WIDTHS = ((128, 64), (96, 32), (48, 16))


def read(path: Path) -> tensors.Tensors:
    """Returns the state dict of a `torch.save` or safetensors file. Nothing in it is executed."""
    require(path.is_file(), f"{path} is not a file. Give the checkpoint, such as best_model.pt.")
    found = tensors.read(path) if path.suffix.lower() == ".safetensors" else _read_torch(path)
    state_dict = {name.removeprefix("module."): tensor for name, tensor in found.items()}
    require(
        any(name.startswith("hpn_learner.ours.") for name in state_dict),
        f"{path} has none of VAT's tensors, whose names begin with hpn_learner.ours. {_REMEDY}",
    )
    broken = [name for name, tensor in state_dict.items() if not np.isfinite(tensor).all()]
    require(not broken, f"These tensors are not finite:{listing(broken)}\nDownload {path} again.")
    return state_dict


def is_for_matching(state_dict: tensors.Tensors) -> bool:
    return any(name.endswith("pos_embed") for name in state_dict)


def backbone(state_dict: tensors.Tensors) -> str:
    """Returns the nearest ResNet, so that a stray tensor is later named as the fault it is."""
    blocks = {name.split(".")[2] for name in state_dict if name.startswith("backbone.layer3.")}
    return min(_CONV4_BLOCKS, key=lambda name: abs(_CONV4_BLOCKS[name] - len(blocks)))


def appearance(state_dict: tensors.Tensors) -> tuple[int, ...]:
    """Returns each decoder stage's appearance channels, by the width that most of its norms have.

    The projections cannot tell, since a checkpoint also holds those of the levels that are off.
    """
    channels = []
    for stage, (width, added) in enumerate(_DECODER_WIDTHS):
        norm = rf"swin_decoder\.{stage}\..*\.norm"
        sizes = [tensor.size for name, tensor in state_dict.items() if re.search(norm, name)]
        channels.append(added if statistics.mode(sizes or [width]) == width + added else 0)
    return tuple(channels)


def from_state_dict(template: Variables, state_dict: tensors.Tensors) -> Variables:
    """Fills `template`, which holds arrays or their shapes, from a released state dict."""
    ours = {name: _as_ours(name, tensor) for name, tensor in state_dict.items()}
    filled = tensors.fill_from_torch(
        template._asdict(), ours, _NAMES, unused=_UNUSED, remedy=_REMEDY
    )
    return Variables(**filled)


def _as_ours(name: str, tensor: np.ndarray) -> np.ndarray:
    """A position embedding is saved channels first, with an axis of 1 wherever it repeats."""
    is_embedding = name.endswith("pos_embed") and tensor.ndim == 6
    return np.moveaxis(tensor, 1, -1).squeeze() if is_embedding else tensor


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
        raise InputError(f"{path} holds no state_dict of tensors. {_REMEDY}")
    return {str(name): tensor.detach().float().numpy() for name, tensor in state_dict.items()}
