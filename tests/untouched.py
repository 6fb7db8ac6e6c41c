"""The settings of a process that a library has no business leaving changed."""

import ctypes
import logging
import signal
import sys
import warnings

_native = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


def settings():
    loggers = map(logging.getLogger, ("", "absl", "asyncio", "fewshot_jax", "gcsfs"))
    return {
        "hooks": (sys.unraisablehook, sys.excepthook),
        "warnings": [*warnings.filters],
        "signals": [(signal.getsignal(s), _native(s)) for s in (signal.SIGINT, signal.SIGTERM)],
        "loggers": [(x.level, x.propagate, [*x.filters], [*x.handlers]) for x in loggers],
    }
