"""Starts `fewshot label`, and the installed Chromium with its calls to other hosts switched off."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def launched() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def command(*arguments: str | Path) -> Iterator[tuple[str, subprocess.Popen]]:
    """Gives the page's address, and the server's process."""
    code = "from fewshot_jax.commands.cli import main; main()"
    line = [sys.executable, "-c", code, "label", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1], process
        finally:
            process.terminate()


def spot(page: Page, x: float, y: float, size: tuple[int, int] = (3, 2)) -> tuple[float, float]:
    """Returns where a fitted picture of this `size` has the point at these shares of its sides."""
    box = page.locator("#canvas").bounding_box()
    assert box
    scale = min((box["width"] - 24) / size[0], (box["height"] - 24) / size[1])
    return (
        box["x"] + box["width"] / 2 + (x - 0.5) * size[0] * scale,
        box["y"] + box["height"] / 2 + (y - 0.5) * size[1] * scale,
    )
