"""What `fewshot convert` does once its flags are read."""

import contextlib
from importlib import metadata
from pathlib import Path

from fewshot_jax.commands.convert import state_dicts
from fewshot_jax.commands.convert.converter import Converter
from fewshot_jax.errors import listing, require
from fewshot_jax.models import model_folder
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime.tensors import Tensors


def run(checkpoint: Path, out: Path, splits: str | None) -> None:
    state_dict = state_dicts.read(checkpoint)
    converter = _converter(checkpoint, state_dict)
    card, variables, purpose = converter.convert(checkpoint, state_dict, splits)
    _save(out, card, variables)
    print(
        f"Wrote {out}: {converter.name} on {card.settings.backbone.name} for {purpose}, at "
        f"{card.settings.image_size} pixels. Training classes: "
        f"{len(card.training_classes) or 'unknown'}. Checkpoint: {card.checkpoint}."
    )


def _converter(checkpoint: Path, state_dict: Tensors) -> Converter:
    known = [entry.load() for entry in metadata.entry_points(group="fewshot_jax.converters")]
    found = [c for c in known if any(name.startswith(c.prefix) for name in state_dict)]
    require(
        len(found) == 1,
        f"{checkpoint} has the tensors of {'several' if found else 'none'} of these methods:"
        f"{listing([f'{c.name}, whose names begin with {c.prefix}' for c in found or known])}\n"
        "Give a checkpoint of the released code of one of them.",
    )
    return found[0]


def _save(out: Path, card: ModelCard, variables: Variables) -> None:
    """Leaves nothing behind where the disk fills up or the user interrupts."""
    is_new = not out.exists()
    try:
        model_folder.save(out, card, variables)
    except BaseException:
        if is_new:
            with contextlib.suppress(OSError):
                out.rmdir()
        raise
