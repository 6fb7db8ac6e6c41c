"""gcloud's SSH key, made ready before a slice is paid for, so that no connection asks for it.

`--quiet` silences only gcloud. ssh would still ask the terminal for a passphrase, and `scp` to
several workers refuses a key that a running agent lacks, even one that gcloud has just made.
"""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from fewshot_jax.errors import require
from launch.commands import say


def prepare() -> None:
    key = Path.home() / ".ssh/google_compute_engine"
    public = key.with_suffix(".pub")
    if not (key.exists() or public.exists()):
        _generate(key)
    if _works("ssh-add", "-T", public):  # The agent can sign with it.
        return
    require(
        _works("ssh-keygen", "-y", "-P", "", "-f", key),
        f"The SSH key needs a passphrase, or cannot be read. Run `ssh-add {key}`, and try again.",
    )
    _works("ssh-add", key)  # Without an agent this fails, and nothing needs it.


def _generate(key: Path) -> None:
    """Makes the pair aside, so that of several launchers that start together only one's is kept."""
    key.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=key.parent) as name, contextlib.suppress(FileExistsError):
        new = Path(name, "key")
        made = _works("ssh-keygen", "-t", "ed25519", "-N", "", "-f", new)
        require(made, f"ssh-keygen could not make {key}. Make it yourself, and try again.")
        key.hardlink_to(new)
        new.with_suffix(".pub").replace(key.with_suffix(".pub"))
        say(f"Made the SSH key {key} for gcloud, without a passphrase.")


def _works(*command: str | Path) -> bool:
    return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
