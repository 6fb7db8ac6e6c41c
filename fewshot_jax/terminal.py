"""How every command talks to its user: one message for a fault, and no traceback."""

import argparse
import contextlib
import logging
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import jax

from fewshot_jax.errors import InputError
from fewshot_jax.files import Location, location, user_path

_CLOUD_CLIENTS = ("gcsfs", "google.", "aiohttp")  # Their errors share no base class.


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")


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
    log = logging.getLogger("fewshot_jax")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # absl, once imported, would print each message again.
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs each error that it raises.
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit(
            "Error: the device is out of memory. Use fewer shots. In a run, you can also lower "
            "train.micro_batch, train.queries or eval.batch_size, or set dtype=bfloat16."
        )
    except KeyboardInterrupt as stop:
        print("Interrupted. It is safe to run the same command again.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    except Exception as error:
        if not type(error).__module__.startswith(_CLOUD_CLIENTS):
            raise
        sys.exit(f"Error: Cloud Storage failed ({error}). Check the path and your credentials.")
    finally:
        log.removeHandler(handler)
        log.propagate = True
