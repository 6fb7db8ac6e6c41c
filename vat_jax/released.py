"""Reads weights under the names and in the layout of the authors' checkpoints."""

import re
import statistics

import numpy as np

from fewshot_jax.backbones import resnet
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime import tensors

_NAMES: tensors.Renames = (
    *resnet.INSIDE_A_MODEL,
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
# Each decoder stage's width without appearance, and what appearance adds to it.
_DECODER_WIDTHS = ((128, 64), (96, 32), (48, 16))


def is_for_matching(state_dict: tensors.Tensors) -> bool:
    return any(name.endswith("pos_embed") for name in state_dict)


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
