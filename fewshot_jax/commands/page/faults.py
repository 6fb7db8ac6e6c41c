"""Puts what went wrong into words for the page."""

import errno
import sqlite3

from fewshot_jax.errors import InputError
from fewshot_jax.runtime.text import encodable

EXPECTED = (InputError, OSError, sqlite3.Error, MemoryError)


def explain(error: Exception) -> str:
    code = getattr(error, "errno", None), getattr(error, "sqlite_errorname", None)
    if {errno.ENOSPC, errno.EDQUOT, "SQLITE_FULL"} & {*code}:
        return "The disk is full. Make room on it, and try again."
    if isinstance(error, InputError):
        return encodable(error)
    if isinstance(error, OSError | sqlite3.Error):
        return encodable(f"A file could not be read or written ({error}).")
    return encodable(f"Something failed ({error!r}). The terminal may say more.")
