"""Tells `fewshot convert` how the authors' checkpoints map to our weights."""

import re
from pathlib import Path

from fewshot_jax.backbones import resnet
from fewshot_jax.commands.convert import converter
from fewshot_jax.errors import require
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime import files, tensors
from hsnet_jax.config import default_config

_BLOCKS = {"squeeze0": "4", "squeeze1": "3", "squeeze2": "2", "mix1": "4to3", "mix2": "3to2"}
_NAMES: tensors.Renames = (
    *resnet.INSIDE_A_MODEL,
    ("^params/", "hpn_learner/"),
    *((f"{ours}_", f"encoder_layer{theirs}/_") for ours, theirs in _BLOCKS.items()),
    # They number convolutions, norms and ReLUs in one sequence.
    *((f"/_{j}/norm", f"/{3 * j + 1}") for j in range(3)),
    *((f"/_{j}/", f"/{3 * j}/") for j in range(3)),
    ("query", "conv1"),
    ("support", "conv2"),
    *((f"decoder{j}/(?=[kb])", f"decoder{j // 2 + 1}/{j % 2 * 2}/") for j in range(4)),
)


def from_state_dict(template: Variables, state_dict: tensors.Tensors) -> Variables:
    remedy = "Give a checkpoint of the released HSNet on ResNet-50 or ResNet-101."
    unused = r"^backbone\.fc\.|num_batches_tracked$"
    filled = tensors.fill_from_torch(
        template._asdict(), state_dict, _NAMES, unused=unused, remedy=remedy
    )
    return Variables(**filled)


def find_origin(log: Path) -> converter.Origin:
    """Their training lists its arguments at the top of log.txt."""
    text = files.read_text(log) if log.exists() else ""
    stated = dict(re.findall(r"(?m)^[|\t ]*(benchmark|fold): *(\S+)", text))
    benchmark, fold = stated.get("benchmark", ""), stated.get("fold")
    require(
        benchmark in ("pascal", "coco", "fss") and fold in (None, *"0123"),
        f"{log} must say what the model was trained on. Put the checkpoint's own there, or one "
        "with the lines `benchmark: pascal` (or coco, or fss) and `fold: 0` (to 3).",
    )
    return converter.Origin(benchmark, None if fold is None else int(fold), 400)


def _convert(path: Path, state_dict: tensors.Tensors, splits: str | None) -> converter.Converted:
    config = default_config()
    variables = converter.on_resnet(config, state_dict, from_state_dict)
    origin = find_origin(path.with_name("log.txt"))
    card, purpose = converter.for_segmentation(config, path, origin, splits, "log.txt")
    return card, variables, purpose


CONVERTER = converter.Converter("HSNet", "hpn_learner.encoder_layer", _convert)
