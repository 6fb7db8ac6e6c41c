"""Tells `fewshot convert` which model a checkpoint of the authors' code holds."""

import itertools
import logging
import pickletools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fewshot_jax.commands.convert.converter import (
    Converted,
    Converter,
    Origin,
    for_segmentation,
    on_resnet,
)
from fewshot_jax.config import resolve
from fewshot_jax.config.settings import MAX_SIZE, MIN_SIZE
from fewshot_jax.data import pascal
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.matching import spair
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import documents, files
from fewshot_jax.runtime.tensors import Tensors
from vat_jax import matching, released
from vat_jax.config import default_config

log = logging.getLogger("fewshot_jax.convert")  # Commands show this package's messages.

# The released code gives each benchmark its own appearance levels.
_BENCHMARKS: Mapping[tuple[int, ...], str] = {
    (0, 32, 16): "pascal",
    (0, 0, 16): "coco",
    (64, 32, 16): "fss",
}
_IMAGE_SIZES = {"pascal": 473, "coco": 417, "fss": 473}
_MATCHING = {"spair": ("spair", spair.CLASSES), "pfpascal": ("pf_pascal", pascal.CLASSES)}
# The keys of config.yaml that shape the model, and those that only shaped its training.
_MODEL_KEYS = {"BACKBONE", "BENCHMARK", "FOLD", "IMG_SIZE", "MASK"}
# What the released code takes for a key that config.yaml leaves out. Its backbone and benchmark
# need none, since the tensors show them.
_DEFAULTS = {"FOLD": "0", "IMG_SIZE": "473", "MASK": "False"}
_TRAINING_KEYS = {
    *("BSZ", "NITER", "LR", "DECODER_LR", "LR_SCHEDULER", "MILESTONES"),
    *("WEIGHT_DECAY", "DECODER_WEIGHT_DECAY", "CATS_AUGMENTATIONS", "PFENET_AUGMENTATIONS"),
}


def _convert(checkpoint: Path, state_dict: Tensors, splits: str | None) -> Converted:
    if released.is_for_matching(state_dict):
        return _for_matching(checkpoint, state_dict)
    return _for_segmentation(checkpoint, state_dict, splits)


CONVERTER = Converter("VAT", "hpn_learner.ours.", _convert)


def _for_segmentation(checkpoint: Path, state_dict: Tensors, splits: str | None) -> Converted:
    appearance = released.appearance(state_dict)
    config = default_config()
    config.model.decoder.appearance = appearance
    # Tensors first: a missing decoder would otherwise be blamed on config.yaml.
    variables = on_resnet(config, state_dict, released.from_state_dict)
    origin = find_origin(checkpoint.with_name("config.yaml"), config.backbone.name, appearance)
    card, purpose = for_segmentation(config, checkpoint, origin, splits, "config.yaml")
    return card, variables, purpose


def _for_matching(checkpoint: Path, state_dict: Tensors) -> Converted:
    config = matching.default_config()
    variables = on_resnet(config, state_dict, released.from_state_dict)
    arguments = checkpoint.with_name("args.pkl")
    classes: Sequence[str] = ()
    if benchmark := _MATCHING.get(_pickled_benchmark(arguments)):
        config.data.name, classes = benchmark
    else:
        log.warning(
            "What the model was trained on is unknown, since %s is missing or names no benchmark. "
            "Put the checkpoint's own there and convert again.",
            arguments,
        )
    # The released code writes epoch_N.pth after each epoch, and copies the best.
    chosen = "last" if checkpoint.name.startswith("epoch_") else "best on the validation pairs"
    card = ModelCard(resolve(config), [*classes], chosen, step=None)
    return card, variables, f"matching on {config.data.name}" if classes else "matching"


def _pickled_benchmark(path: Path) -> str:
    """Scans the pickle's strings, since loading it would run whatever it holds."""
    try:
        return dict(itertools.pairwise(_strings(path.read_bytes()))).get("benchmark", "")
    except (OSError, ValueError):
        return ""


def _strings(pickled: bytes) -> Iterator[str]:
    """A string that recurs is only a reference to the pickle's memo."""
    memo: dict[Any, Any] = {}
    value = None
    for code, argument, _ in pickletools.genops(pickled):
        if code.name == "MEMOIZE" or code.name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = value
        elif code.name != "FRAME":
            value = memo.get(argument) if code.name.endswith("GET") else argument
            if isinstance(value, str):
                yield value


def find_origin(path: Path, backbone: str, appearance: tuple[int, ...]) -> Origin:
    """Follows the config.yaml at `path`, or without one the benchmark's released settings."""
    stated = _DEFAULTS | _read_settings(path) if path.exists() else {}
    implied = _BENCHMARKS.get(appearance)
    benchmark = stated.get("BENCHMARK", implied or "")
    require(
        benchmark in _IMAGE_SIZES,
        f"{path} must give TRAIN.BENCHMARK as one of {', '.join(_IMAGE_SIZES)}. The checkpoint's "
        f"appearance channels, {appearance}, are those of {implied or 'none of them'}.",
    )
    for key, actual in (("BACKBONE", backbone), ("BENCHMARK", implied or benchmark)):
        require(
            stated.get(key, actual) == actual,
            f"{path} gives TRAIN.{key} as {stated.get(key)}, but the tensors are those of "
            f"{actual}. Put this checkpoint's own config.yaml there.",
        )
    mask = stated.get("MASK", "true")
    require(
        mask.lower() == "true",
        f"{path} gives TRAIN.MASK as {mask}, or leaves it out, which the released code takes as "
        "False. This VAT always masks the support's features, and would score such a model "
        "wrongly. Convert one that was trained with MASK: true.",
    )

    def number(key: str, low: int, high: int) -> int | None:
        text = stated.get(key)
        require(
            text is None or (text.isdecimal() and low <= int(text) <= high),
            f"{path} gives TRAIN.{key} as {text}. It must be a whole number from {low} to {high}.",
        )
        return None if text is None else int(text)

    size = number("IMG_SIZE", MIN_SIZE, MAX_SIZE) or _IMAGE_SIZES[benchmark]
    return Origin(benchmark, 0 if benchmark == "fss" else number("FOLD", 0, 3), size)


def _read_settings(path: Path) -> dict[str, str]:
    """Returns the TRAIN section as text, since the released code takes "473" and 473 alike."""
    remedy = "Restore the one that came with the checkpoint."
    document = documents.parse_yaml(files.read_text(path), path, remedy)
    section = document.get("TRAIN") if isinstance(document, dict) else None
    if not isinstance(section, dict):
        raise InputError(f"{path} has no TRAIN section. {remedy}")
    unknown = [str(key) for key in document if key not in ("SYSTEM", "TRAIN")]
    unknown += [f"TRAIN.{key}" for key in section if key not in _MODEL_KEYS | _TRAINING_KEYS]
    require(
        not unknown,
        f"{path} has settings that the released code lacks:{listing(unknown)}\n"
        "Remove them if they leave the model's computation alone.",
    )
    return {key: str(value) for key, value in section.items()}
