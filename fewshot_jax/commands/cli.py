"""The `fewshot` command. Its subcommands are entry points, so a method can bring its own."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from fewshot_jax.runtime.terminal import Parser, own_process, plain_errors


def main(arguments: Sequence[str] | None = None) -> None:
    own_process.set(arguments is None)
    if own_process.get():
        gc.set_threshold(20_000)  # Imports make many objects, and little garbage.
        # They would print guesses of their own before our message about a damaged video.
        os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "0")
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    commands = metadata.entry_points(group="fewshot_jax.commands")
    parser = Parser(prog="fewshot", epilog="`fewshot COMMAND --help` explains each command.")
    parser.add_argument("command", choices=sorted(commands.names))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the command's own")
    with plain_errors():
        options = parser.parse_args(arguments[:1])  # The rest goes on whole, with any `--`.
        commands[options.command].load()(arguments[1:])
    if own_process.get():
        gc.freeze()  # Python would otherwise search all of JAX for garbage as it exits.
