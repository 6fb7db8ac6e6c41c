"""What the launchers share: reading the training command, and ending without a traceback."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from fewshot_jax.errors import InputError


def flag_value(command: Sequence[str], flag: str) -> str | None:
    """Returns the last value of `--flag=VALUE` or `--flag VALUE`, which is the one that counts."""
    value = None
    for word, following in zip(command, [*command[1:], ""], strict=False):
        if word == flag:
            value = following
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
    return value


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Divides the launcher's own arguments from the command after the first `--`."""
    words = list(arguments)
    at = words.index("--") if "--" in words else len(words)
    return words[:at], words[at + 1 :]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def exit_with(main: Callable[[Sequence[str]], int]) -> NoReturn:
    try:
        sys.exit(main(sys.argv[1:]))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
