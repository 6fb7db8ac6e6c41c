"""Turns SIGTERM and Ctrl-C into an exception, at a moment when it loses nothing."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_held: list[int] | None = None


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


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    # A shell's background job ignores Ctrl-C, and should go on doing so.
    heeded = [s for s in _SIGNALS if signal.getsignal(s) != signal.SIG_IGN and _in_main_thread()]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)


def _in_main_thread() -> bool:
    """Signals reach no other."""
    return threading.current_thread() is threading.main_thread()
