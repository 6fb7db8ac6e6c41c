"""Fills SAM from the tensors that the hub holds, under the names that `transformers` gives them."""

import functools

import jax
import numpy as np

from fewshot_jax.backbones import hub
from fewshot_jax.errors import require
from fewshot_jax.protocols import Tree
from fewshot_jax.runtime import tensors, traces
from fewshot_jax.sam.model import SAM

PUBLISHED = hub.Reference(
    "facebook/sam2.1-hiera-tiny",
    revision="de431c4043854a71d8101e17995dfe596bf101a5",
    sha256="3cff45ea61d08f45a4f8650ac25accef3300f0c1a031f37ff338811519f54e6a",
)

_TORCH_NAMES: tensors.Renames = (
    (r"^params/", ""),
    (r"/patches/", "/patch_embed/projection/"),
    (r"/block(\d+)/(qkv|proj)/", r"/block\1/attn/\2/"),
    (r"/block(\d+)/", r"/blocks/\1/"),
    (r"/shortcut/", "/proj/"),
    (r"/fc1/", "/mlp/proj_in/"),
    (r"/fc2/", "/mlp/proj_out/"),
    (r"/neck(\d)/", r"/neck/convs/\1/"),
    (r"^vision_encoder/(no_memory_embedding)", r"\1"),
    (r"^vision_encoder/(no_mask_embed)", r"prompt_encoder/\1"),
    (r"^vision_encoder/(conv_s\d)", r"mask_decoder/\1"),
    (r"/frequencies$", "/shared_embedding/positional_embedding"),
    (r"(layers|mlps)_(\d)", r"\1/\2"),
    (r"(point_embed|mask_embed|_tokens?)$", r"\1/weight"),
)
# What serves videos and masks as prompts, and a second copy of the frequencies.
_UNUSED = (
    r"^(memory_|mask_downsample|no_memory_pos|no_object|object_pointer|occlusion_|temporal_)"
    r"|\.(mask_embed|pred_obj_score_head)\.|^shared_image_embedding"
)


def fill(model: SAM, named: tensors.Tensors, remedy: str) -> Tree:
    picture = jax.ShapeDtypeStruct((model.size, model.size, 3), np.uint8)
    prompt = np.zeros((1, 2), np.float32), np.zeros(1, np.int32)
    init = functools.partial(jax.eval_shape, model.init)
    shapes = traces.remembered(model, lambda: init(jax.random.key(0), picture, *prompt))
    return tensors.fill_from_torch(shapes, named, _TORCH_NAMES, unused=_UNUSED, remedy=remedy)


def published() -> Tree:
    """Returns the variables of `SAM()`, and downloads them if the hub's cache has none."""
    path = hub.locate_reference(PUBLISHED, "Clicks and boxes need this model once.")
    remedy = f"Delete {path.resolve()}, so that it is downloaded again."
    variables = fill(SAM(), tensors.read(path, remedy), remedy)
    require(
        tensors.digest(variables) == PUBLISHED.sha256,
        f"This copy of {PUBLISHED.hub} is damaged. {remedy}",
    )
    return variables
