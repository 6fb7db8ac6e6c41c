"""Runs Python under a cap on memory and CPU time, to show that oversized input costs neither."""

import os
import subprocess
import sys
from pathlib import Path

_REFUSING = """
from pathlib import Path
from fewshot_jax.errors import InputError
import sys
try:
    exec(sys.argv.pop(1))
except InputError as error:
    print(error)
else:
    sys.exit("Nothing was refused.")
"""


def capped(*arguments, megabytes=1000, seconds=20, status=0):
    """Returns all that `python ARGUMENTS` printed. It must end with `status`, and no traceback.

    The caps include Python's start and its imports. CPU time does not grow on a busy machine.
    """
    # The cap is on data, since JAX and BLAS reserve far more address space than they use.
    shell = f'ulimit -d {megabytes * 1024} && ulimit -t {seconds} && exec "$@"'
    ended = subprocess.run(
        ["sh", "-c", shell, "sh", sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert ended.returncode == status, f"It ended with {ended.returncode}:\n{ended.stdout}"
    assert "Traceback" not in ended.stdout, ended.stdout
    return ended.stdout


def refusal(code, *arguments, **caps):
    """Returns the message of the `InputError` that `code` raises. It has `sys.argv` and `Path`."""
    return capped("-c", _REFUSING, code, *arguments, **caps)
