"""The copy of the clone that the workers get: the files that git tracks, as they now stand."""

import os
import subprocess
import tarfile
from pathlib import Path

from fewshot_jax.errors import listing, require
from launch.commands import say

ROOT = Path(__file__).parents[1]
_MOST_NAMED = 20


def pack(archive: Path, config: str | None) -> Path:
    """Untracked files stay here, since keys and `.env` are among them."""
    tracked = _files("--cached", "--recurse-submodules")
    require("launch/worker.sh" in tracked, f"git does not track the files of {ROOT}. Add them.")
    if config and not Path(config).is_absolute() and (ROOT / config).is_file():
        require(
            os.path.normpath(config) in tracked,
            f"git does not track {config}, so the workers would not get it. Run `git add` on it.",
        )
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for name in tracked:
            if os.path.lexists(ROOT / name):
                tar.add(ROOT / name, name, recursive=False)
    say(f"Packed the tracked files of {ROOT} into {archive.stat().st_size / 1e6:.1f} MB.")
    if others := _files("--others", "--exclude-standard", "--directory", "--no-empty-directory"):
        if len(others) > _MOST_NAMED:
            others[_MOST_NAMED:] = [f"and {len(others) - _MOST_NAMED} more: see `git status`"]
        say(f"Left out, besides what git ignores. `git add` sends a file:{listing(others)}")
    return archive


def _files(*flags: str) -> list[str]:
    result = subprocess.run(["git", "ls-files", "-z", *flags], cwd=ROOT, capture_output=True)
    require(not result.returncode, f"{ROOT} must be a git clone, so that git can list its files.")
    return os.fsdecode(result.stdout).split("\0")[:-1]
