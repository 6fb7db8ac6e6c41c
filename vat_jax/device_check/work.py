"""What `fewshot check` does once its flags are read. Only its child processes import JAX."""

import argparse
import functools
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.numpy

from fewshot_jax.errors import InputError
from vat_jax.device_check import child, verdict
from vat_jax.device_check.verdict import REFERENCE, Choice, Sketches

STORED = Path(__file__).with_name("stored.safetensors")  # What `trial` saves for the reference.
_ROW = "{:<8}{:<10}{:<10}{:<8}{:<16}{:<16}{:>8}{:>8}{:>7}"
_HEAD = (
    "Errors are relative, as values / gradients. Speeds are episodes a second of a small VAT.\n\n"
    + _ROW.format(*Choice._fields, "result", "from stored", "from plain", "predict", "train", "GiB")
)
_say = functools.partial(print, flush=True)


def run(options: argparse.Namespace) -> None:
    try:
        machine = child.ask(f"{__package__}.machine", timeout=options.timeout)
    except child.Failure as failure:
        raise InputError(f"JAX cannot open a device. {failure}\nSee docs/install.md.") from None
    _say(*(f"{name:<10}{value}" for name, value in machine.items()), "", _HEAD, sep="\n")

    references: dict[str, Sketches] = {"stored": safetensors.numpy.load_file(STORED)}
    speeds, wrong = {}, []
    for choice in verdict.choices(machine["Platform"], options.kernels, options.dtype):
        try:
            found, figures = _try(choice, options)
        except child.Failure as failure:
            _say(_ROW.format(*choice, "failed", *[""] * 5).rstrip(), f"  {failure}", sep="\n")
            continue
        if not _report(choice, found, figures, references):
            wrong.append(choice)
            continue
        speeds[choice] = figures["training"]
        if choice == REFERENCE:
            references["plain"] = found

    if wrong:
        _say("\nDo not use the rows marked WRONG. Please report them, with all of this text.")
    _say(f"\n{_advice(speeds, options.lean)}")
    if wrong or not speeds:
        sys.exit(1)


def _try(choice: Choice, options: argparse.Namespace) -> tuple[Sketches, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder) / "sketches.safetensors")
        lean = ["lean"] if options.lean else []
        figures = child.ask(f"{__package__}.trial", *choice, file, *lean, timeout=options.timeout)
        return safetensors.numpy.load(Path(file).read_bytes()), figures


def _report(
    choice: Choice,
    found: Sketches,
    figures: Mapping[str, float],
    references: Mapping[str, Sketches],
) -> bool:
    """Prints a choice's row, and returns whether it is right."""
    cells, notes = {"stored": "-", "plain": "-"}, []
    for name, expected in references.items():
        errors = verdict.distances(found, expected)
        cells[name] = "{:.0e} / {:.0e}".format(*verdict.largest(errors))
        if faults := verdict.faults(errors, choice):
            notes.append(
                f"  {len(faults)} of {len(errors)} arrays are too far from {name}. "
                f"The farthest is {faults[0]}."
            )
    numbers = (f"{figures[name]:.2f}" for name in ("prediction", "training", "gib"))
    _say(
        _ROW.format(*choice, "WRONG" if notes else "ok", *cells.values(), *numbers),
        *notes,
        sep="\n",
    )
    return not notes


def _advice(speeds: Mapping[Choice, float], lean: bool) -> str:
    """Names the fastest right choice in float32, and then any that trains faster still."""
    if not speeds:
        return "No choice ran and gave the right results, so there are no flags to use."
    ranked = sorted(speeds, key=lambda choice: -speeds[choice])
    fastest, wide = ranked[0], next((c for c in ranked if c.dtype == "float32"), ranked[0])
    also = " --config.lean=true" if lean else ""  # The speeds hold only for what was timed.
    advice = f"To train VAT here in {wide.dtype}, use:\n  {wide.flags()}{also}"
    if fastest != wide:
        gain = speeds[fastest] / speeds[wide]
        advice += f"\nIn {fastest.dtype}, which was {gain:.2f}× as fast, use:"
        advice += f"\n  {fastest.flags()}{also}"
    return advice
