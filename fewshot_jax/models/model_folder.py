"""A trained model as data: `config.json` and `weights.safetensors`. Nothing in it is executed."""

import dataclasses
from pathlib import Path, PureWindowsPath
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from fewshot_jax import backbones
from fewshot_jax.backbones import hub
from fewshot_jax.backbones.hub import Reference
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import listing, require
from fewshot_jax.models import limits, locating, methods
from fewshot_jax.protocols import Method, Variables
from fewshot_jax.runtime import files, tensors, traces
from fewshot_jax.runtime.files import Location

UNKNOWN = "(unknown)"  # Stands for the classes or the pictures that a model's card does not list.
_RESIZES = {
    "segmentation": "squash: OpenCV's INTER_LINEAR for pictures, INTER_NEAREST for masks",
    "matching": "squash: Pillow's BILINEAR",
}


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """All that a model folder says besides its weights."""

    settings: Settings
    training_classes: list[str]
    checkpoint: str  # How it was chosen.
    step: int | None  # None where it was trained elsewhere.
    backbone: Reference | None = None  # Of the folder that it came from, if that did not hold it.
    training_pictures: frozenset[str] = frozenset({UNKNOWN})  # Digests of their pixels.

    @classmethod
    def untrained(cls, settings: Settings) -> "ModelCard":
        """Of a method without training, which is known to have seen no class and no picture."""
        return cls(settings, [], "none, since nothing is trained", 0, None, frozenset())

    def tuned_from(self, base: "ModelCard") -> "ModelCard":
        """A fine-tuned model has also seen all that its base saw."""
        classes = dict.fromkeys([*(base.training_classes or [UNKNOWN]), *self.training_classes])
        pictures = base.training_pictures | self.training_pictures
        return dataclasses.replace(
            self, training_classes=[*classes], backbone=base.backbone, training_pictures=pictures
        )


def save(folder: Location, card: ModelCard, variables: Variables) -> None:
    """Writes a whole model, or leaves the one that is there."""
    variables = jax.tree.map(lambda x: np.array(x, order="C"), variables)
    broken = [
        k for k, x in tensors.flatten(variables._asdict()).items() if not np.isfinite(x).all()
    ]
    require(
        not broken,
        f"{folder} was not written, since {len(broken)} tensors are not finite. If training "
        f"diverged, lower its learning rate. The first are:{listing(broken[:5])}",
    )
    backbone, reference = card.settings.backbone, None
    if backbone.by_reference:
        frozen = variables.state.get("backbone")
        reference = backbones.refer(backbone.name, backbone.weights, frozen, card.backbone)
    if reference:
        variables = variables._replace(state=variables.state | {"backbone": {}})
    content = {
        "config": _without_paths(card.settings).to_dict(),
        "preprocessing": {
            "size": card.settings.image_size,
            "resize": _RESIZES[methods.task(card.settings)],
            **backbones.find(backbone.name).preprocessing._asdict(),
        },
        "backbone": reference and reference._asdict(),
        "training_classes": card.training_classes,
        "checkpoint": card.checkpoint,
        "step": card.step,
        "training_pictures": " ".join(sorted(card.training_pictures)),
    }
    with files.together(folder, "weights.safetensors", "config.json") as (weights, described):
        files.write(weights, safetensors.numpy.save(tensors.flatten(variables._asdict())))
        files.write_json(described, "model", locating.FORMAT_VERSION, content)


def read_card(folder: Location) -> ModelCard:
    saved = locating.description(folder)
    try:
        settings = methods.saved_config(saved["config"], folder / "config.json")
        limits.check_values(settings, f" in {folder / 'config.json'}")
        _check_colours(folder, saved["preprocessing"], settings.backbone.name)
        backbone = Reference(**saved["backbone"]) if saved.get("backbone") else None
        pictures = frozenset(saved.get("training_pictures", UNKNOWN).split())
        classes = saved["training_classes"]
        return ModelCard(settings, classes, saved["checkpoint"], saved["step"], backbone, pictures)
    except (AttributeError, KeyError, TypeError) as error:
        raise locating.damaged(folder, error) from None


def _check_colours(folder: Location, saved: dict[str, Any], backbone: str) -> None:
    """An upgraded package would otherwise change a saved model in silence."""
    old = (*saved["mean"],), (*saved["std"],)
    new = tuple(map(tuple, backbones.find(backbone).preprocessing))
    require(
        old == new,
        f"{folder} was trained with the colours' mean and std {old}, but the installed backbone "
        f"{backbone} has {new}. Install the version that it was trained with.",
    )


def read_variables(folder: Location, method: Method, settings: Settings) -> Variables:
    weights = {**tensors.read(folder / "weights.safetensors")}
    if reference := read_card(folder).backbone:
        backbone = backbones.follow(settings.backbone.name, reference)
        weights |= tensors.flatten({"state": {"backbone": backbone}})
    shapes = traces.remembered(settings.select(), lambda: methods.shapes(method, settings))
    filled = tensors.fill(
        shapes._asdict(),
        weights,
        remedy=f"Leave the backbone and model keys as {folder}/config.json has them.",
    )
    return Variables(**filled)


def experiment(settings: Settings) -> dict[str, Any]:
    """Returns, by dotted key and without paths, the settings that made a model's weights."""
    weights = {"backbone.weights": PureWindowsPath(settings.backbone.weights).name}
    return dict(sorted((_without_paths(settings).select(Role.WEIGHTS) | weights).items()))


def _without_paths(settings: Settings) -> Settings:
    """A model is for sharing, so it does not say where its author kept their files."""
    hidden = {k: jax.tree.map(_without_folders, v) for k, v in settings.select().items()}
    hidden |= dict.fromkeys(settings.select(Role.PATH))
    if not hub.is_name(settings.backbone.weights):
        hidden["backbone.weights"] = PureWindowsPath(settings.backbone.weights).name
    return settings.replace(hidden)


def _without_folders(value: Any) -> Any:
    is_path = isinstance(value, str) and value.startswith(("/", "~/", "gs://"))
    return Path(value).name if is_path else value
