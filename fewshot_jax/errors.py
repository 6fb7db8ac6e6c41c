"""Faults in what the user supplied, as opposed to faults in the library."""

from collections.abc import Sequence


class InputError(ValueError):
    """Names a cause and its remedy. Commands print the message and no traceback."""


def require(condition: object, message: str, kind: type[InputError] = InputError) -> None:
    if not condition:
        raise kind(message)


def listing(items: Sequence[str]) -> str:
    """Returns indented lines to end a message with."""
    return "".join(f"\n  {item}" for item in items)
