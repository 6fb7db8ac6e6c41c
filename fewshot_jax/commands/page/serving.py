"""Runs the server on loopback, at an address that stays the same for a labels folder."""

import contextlib
import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from fewshot_jax.commands.page import guard, routes
from fewshot_jax.commands.page.clicking import Clicks
from fewshot_jax.commands.page.project import Project
from fewshot_jax.commands.page.spreading import Spreader
from fewshot_jax.commands.page.work import Models
from fewshot_jax.errors import InputError
from fewshot_jax.runtime import files, stopping
from fewshot_jax.runtime.text import encodable

_HOST = "127.0.0.1"
_LOG = logging.getLogger(__name__)


def serve(project: Project, models: Models, port: int | None, browse: bool) -> None:
    """Returns on Ctrl-C or SIGTERM, which is how the work ends."""
    with (
        stopping.at_once(),
        contextlib.suppress(KeyboardInterrupt),
        running(project, models, port) as (address, thread),
    ):
        _LOG.info("The labels are kept in %s. Stop with Ctrl-C.", project.labels.folder)
        print(f"Open {address}", flush=True)
        if browse:  # A browser in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while thread.is_alive():
            thread.join(0.5)


@contextlib.contextmanager
def running(
    project: Project, models: Models, port: int | None = None
) -> Iterator[tuple[str, threading.Thread]]:
    """Gives the page's address, and the thread that answers there."""
    listener, token = _listen(project.labels.folder, port)
    clicks = Clicks(models, project.bands)
    with listener, Spreader(project, models, clicks) as spreader:
        app = guard.guarded(routes.application(project, spreader, clicks, token), token)
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=3,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://{_HOST}:{listener.getsockname()[1]}/{token}/", thread
        finally:
            server.should_exit = True
            thread.join(5)


def _listen(out: Path, port: int | None) -> tuple[socket.socket, str]:
    """A tab with an unsaved edit must find the server again after a restart.

    The token is kept in the user's own cache, since a labels folder may be handed on.
    """
    note = files.cache_directory() / "addresses" / files.digest(encodable(out))
    last, token = 0, secrets.token_hex(16)
    with contextlib.suppress(OSError, ValueError):
        written, token = note.read_text().split()
        last = int(written)
    try:
        listener = socket.create_server((_HOST, last if port is None else port))
    except OSError as error:
        if port is not None:
            raise InputError(f"Cannot use port {port} ({error}). Give another --port.") from None
        # Whatever has the old port may have been sent the old token.
        listener, token = socket.create_server((_HOST, 0)), secrets.token_hex(16)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        files.write(note, f"{listener.getsockname()[1]} {token}")
    return listener, token
