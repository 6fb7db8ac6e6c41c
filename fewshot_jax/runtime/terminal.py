"""How every command talks to its user: one message for a fault, and no traceback."""

import argparse
import contextlib
import contextvars
import logging
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from absl.logging import get_absl_logger

from fewshot_jax.errors import InputError
from fewshot_jax.runtime.files import Location, location, user_path
from fewshot_jax.runtime.text import printable_lines

_CLOUD_CLIENTS = ("gcsfs", "google.", "aiohttp")  # Their errors share no base class.
# Whether the process is a command's own, and not a program that calls one.
own_process = contextvars.ContextVar("own_process", default=False)
STARTED = time.time()  # A command imports this module first.


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Takes what follows `--` as paths. argparse's own loses the `--` between its passes."""
        cut = args.index("--") if "--" in args else len(args)
        paths = [f"./{text}" if text.startswith("-") else text for text in args[cut + 1 :]]
        return super().parse_intermixed_args([*args[:cut], *paths], namespace)


def local_path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(f"{text} must be a local path")
    return user_path(text)


def local_or_bucket(text: str) -> Location:
    try:
        return location(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).removesuffix(".")) from None


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Ends a command with one message, and no traceback, where the user can mend the cause."""
    try:
        with _own_messages(), _no_echoes():
            yield
    except (InputError, OSError) as error:
        sys.exit(f"Error: {printable_lines(error)}")
    except KeyboardInterrupt as stop:
        print("Interrupted. It is safe to run the same command again.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    except Exception as error:  # Known without their classes, whose packages are slow to import.
        if getattr(error, "error_code_string", None) == "RESOURCE_EXHAUSTED":
            sys.exit(
                "Error: the device is out of memory. Use fewer shots. In a run, you can also lower "
                "train.micro_batch, train.queries or eval.batch_size, or set lean=true or "
                "dtype=bfloat16."
            )
        if not type(error).__module__.startswith(_CLOUD_CLIENTS):
            raise
        sys.exit(f"Error: Cloud Storage failed ({error}). Check the path and your credentials.")


def ignore_late_arrays() -> None:
    """After Orbax fails, each array still under way prints a traceback, until the process ends."""
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda x: None if "loop is closed" in str(x.exc_value) else report(x)


@contextlib.contextmanager
def log_level(name: str, level: int) -> Iterator[None]:
    log = logging.getLogger(name)
    before = log.level
    log.setLevel(level)
    try:
        yield
    finally:
        log.setLevel(before)


@contextlib.contextmanager
def root_logger_kept() -> Iterator[None]:
    """Orbax, Grain and TFDS log through absl, which sets up a root logger that has no handler.

    A user's later `logging.basicConfig` would then do nothing.
    """
    stand_in = logging.StreamHandler()
    stand_in.setLevel(logging.WARNING)
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


@contextlib.contextmanager
def _own_messages() -> Iterator[None]:
    log, handler = logging.getLogger("fewshot_jax"), logging.StreamHandler()
    propagate, log.propagate = log.propagate, False  # absl would print each message again.
    handler.setFormatter(_Printable())
    log.addHandler(handler)
    try:
        with log_level(log.name, logging.INFO):
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagate


@contextlib.contextmanager
def _no_echoes() -> Iterator[None]:
    """gcsfs logs each error that it raises, and so does Orbax."""

    def not_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    get_absl_logger().addFilter(not_orbax)
    try:
        with log_level("gcsfs", logging.CRITICAL):
            yield
    finally:
        get_absl_logger().removeFilter(not_orbax)
