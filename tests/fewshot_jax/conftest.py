import functools
import http.server
import threading

import pytest

from fewshot_jax.data import published


@pytest.fixture(autouse=True)
def no_download(monkeypatch, tmp_path):
    """A download that a test did not arrange fails without opening a socket."""
    for name in ("URL", "PATNET_URL"):
        monkeypatch.setattr(published, name, (tmp_path / "nowhere").as_uri())


@pytest.fixture
def served(monkeypatch, tmp_path):
    """A folder that a server on loopback offers in place of the authors' repository."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("URL", "PATNET_URL"):
            monkeypatch.setattr(published, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("FEWSHOT_CACHE", str(tmp_path / "cache"))
        yield folder
        server.shutdown()
