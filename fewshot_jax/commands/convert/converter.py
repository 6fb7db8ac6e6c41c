"""What a method tells `fewshot convert`, and the steps that methods have in common."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import resolve
from fewshot_jax.data import coco, fss, pascal
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime.tensors import Tensors

log = logging.getLogger(__name__)

Converted = tuple[ModelCard, Variables, str]  # The last says what the model is for.
_CONV4_BLOCKS = {"resnet50": 6, "resnet101": 23}


class Converter(NamedTuple):
    """What an entry point of the group `fewshot_jax.converters` gives a name to."""

    name: str  # Of the method, for messages.
    prefix: str  # Some of its tensors' names begin with this, and none of another method's.
    convert: Callable[[Path, Tensors, str | None], Converted]  # Of the file, its tensors, --splits.


class Origin(NamedTuple):
    """What a checkpoint was trained on."""

    benchmark: str
    fold: int | None  # None where nothing says.
    image_size: int


def resnet(state_dict: Tensors) -> str:
    """Returns the nearest ResNet, so that a stray tensor is later named as the fault it is."""
    blocks = {name.split(".")[2] for name in state_dict if name.startswith("backbone.layer3.")}
    return min(_CONV4_BLOCKS, key=lambda name: abs(_CONV4_BLOCKS[name] - len(blocks)))


def on_resnet(
    config: ConfigDict, state_dict: Tensors, fill: Callable[[Variables, Tensors], Variables]
) -> Variables:
    """Sets the checkpoint's backbone in `config`, and has `fill` fill that model's shapes."""
    backbone = resnet(state_dict)
    config.backbone.name, config.backbone.weights = backbone, backbones.find(backbone).weights
    settings = resolve(config)
    return fill(methods.shapes(methods.build(settings), settings), state_dict)


def for_segmentation(
    config: ConfigDict, checkpoint: Path, origin: Origin, splits: str | None, record: str
) -> tuple[ModelCard, str]:
    """Returns the card and the purpose. `record` names the file that `origin` was sought in."""
    config.data.name, config.image_size = origin.benchmark, origin.image_size
    config.fold = 0 if origin.benchmark == "fss" else origin.fold or 0
    classes = training_classes(origin, splits, record)
    card = ModelCard(resolve(config), classes, how_chosen(checkpoint, origin.benchmark), step=None)
    fold = "" if origin.fold is None or origin.benchmark == "fss" else f", fold {origin.fold}"
    return card, f"{origin.benchmark}{fold}"


def training_classes(origin: Origin, splits: str | None, record: str) -> list[str]:
    """Returns their names, or none, with a warning, where they cannot be known."""
    if origin.benchmark == "fss":
        try:
            return [*fss.published_lists(0, "train", splits).names.values()]
        except InputError:
            if splits:
                raise
            cause = "FSS-1000's list could not be downloaded. Pass --splits"
    elif origin.fold is None:
        cause = f"no {record} beside the checkpoint gives the fold. Put it there"
    else:
        class_names = pascal.class_names if origin.benchmark == "pascal" else coco.class_names
        return [*class_names(origin.fold, "train").values()]
    log.warning(
        "The training classes are unknown, so scoring on them will not be noticed: %s and "
        "convert again.",
        cause,
    )
    return []


def how_chosen(checkpoint: Path, benchmark: str) -> str:
    """The authors write best_model.pt after the best epoch, and VAT's also model.pt after each."""
    if checkpoint.name == "model.pt":
        return "last"
    return f"best on the {'validation' if benchmark == 'fss' else 'test'} classes"
