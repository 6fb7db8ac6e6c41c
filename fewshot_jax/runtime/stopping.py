"""Turns SIGTERM and Ctrl-C into an exception, at a moment when it loses nothing."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_held: list[int] | None = None
_displaced: list[int | None] = []  # SIGTERM's handlers in C, the one from before ours first.

# `signal` cannot see or restore a handler written in C, such as JAX's for preemptions.
_get_native = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_native = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def at_once() -> contextlib.AbstractContextManager[None]:
    """Makes either signal raise `Stopped` wherever it arrives."""

    def stop(number: int, _: Any) -> NoReturn:
        raise Stopped(number)

    return _handled_by(stop)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Holds a signal back for `pending`. One that nothing acted on is raised at the end."""
    global _held
    if _held is not None or not _in_main_thread():
        yield
        return
    _held = held = []
    try:
        with _handled_by(lambda number, _: held.append(number)):
            yield
    finally:
        _held = None
    if held:
        raise Stopped(held[0])


def pending() -> int | None:
    return _held[0] if _held else None


def pass_on() -> None:
    """Gives a SIGTERM to the handler that ours stands in for, if there was one."""
    handler = _displaced[0] if _displaced else _get_native(signal.SIGTERM)
    if handler and handler != signal.SIG_IGN:
        ctypes.CFUNCTYPE(None, ctypes.c_int)(handler)(signal.SIGTERM)


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    if not _in_main_thread():
        yield
        return
    # A shell's background job ignores Ctrl-C, and should go on doing so.
    native = {s: _get_native(s) for s in _SIGNALS if signal.getsignal(s) != signal.SIG_IGN}
    _displaced.append(_get_native(signal.SIGTERM))
    before = {number: signal.signal(number, handler) for number in native}
    try:
        yield
    finally:
        _displaced.pop()
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)
            _set_native(number, native[number])


def _in_main_thread() -> bool:
    """Signals reach no other."""
    return threading.current_thread() is threading.main_thread()
