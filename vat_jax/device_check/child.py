"""Calls a function in another process, since a kernel may crash, hang or spoil its device.

The caller never opens a device, so it takes none of the memory, and no TPU's lock.
"""

import json
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

_MARK = "answer: "  # Libraries print too.
_PATH = re.compile(r"""(?<![\w.])(?:[A-Za-z]:\\|~?/)[^\n"']*[/\\]""")
_ADDRESS = re.compile(r"\w+://\S+|\b\d{1,3}(?:\.\d{1,3}){3}\b")
_LONGEST = 300


class Failure(Exception):
    """Says in one line, which holds no folder or address, why there is no answer."""

    def __init__(self, text: str) -> None:
        line = text.strip().partition("\n")[0]
        if host := platform.node().partition(".")[0]:
            line = re.sub(rf"\b{re.escape(host)}\b[\w.-]*", "…", line)
        super().__init__(_PATH.sub("…/", _ADDRESS.sub("…", line))[:_LONGEST])


def ask(module: str, *arguments: str, timeout: float) -> Any:
    """Returns what the module gives to `answer`."""
    command = [sys.executable, "-P", "-m", module, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Failure(f"It took over {timeout} s. Raise --timeout.") from None
    if not (found := re.search(f"^{_MARK}(.*)", done.stdout, re.MULTILINE)):
        raise Failure(_death(done.returncode, done.stderr))
    reply = json.loads(found[1])
    if "error" in reply:
        raise Failure(reply["error"])
    return reply["result"]


def answer(function: Callable[..., Any]) -> None:
    try:
        reply = {"result": function(*sys.argv[1:])}
    except Exception as error:
        full = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
        reply = {"error": f"{'Out of memory' if full else type(error).__name__}: {error}"}
    print(f"\n{_MARK}{json.dumps(reply)}", flush=True)


def _death(code: int, log: str) -> str:
    if code == -9:
        return "It was killed, as happens when the machine runs out of memory."
    cause = signal.strsignal(-code) if code < 0 else f"status {code}"
    # XLA's last words are followed by a stack of indented or starred lines.
    said = re.findall(r"^\w.*", log, re.MULTILINE) or [""]
    return f"It crashed ({cause}). {said[-1]}"
