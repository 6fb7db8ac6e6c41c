"""What can be checked of the image without building it."""

import shlex
import subprocess
import sys
import tomllib

import pytest

from tests.launch.sites import ROOT


def instructions(name):
    lines = (ROOT / "launch/Dockerfile").read_text().splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{name} ")]


def test_the_build_context_is_what_is_copied_and_all_that_the_wheel_needs():
    copied = {source for *sources, _ in instructions("COPY") for source in sources}
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layout = project["tool"]["setuptools"]
    packages = {name.partition(".")[0] for name in layout["packages"]}
    folders = {layout["package-dir"].get(name, name) for name in packages}
    assert copied == folders | {"pyproject.toml", "uv.lock", "README.md", "LICENSE"}


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["cuda", "cuda13"])
def test_the_lock_file_satisfies_each_install(extra):
    assert instructions("ARG") == [["EXTRA=cuda"]]
    installs = [words for words in instructions("RUN") if words[:2] == ["uv", "sync"]]
    assert installs
    for _, *arguments in installs:
        uv = [
            ROOT / ".tools/bin/uv",
            *(word.replace("$EXTRA", extra) for word in arguments),
            "--dry-run",
            "--offline",
            "--python",
            sys.executable,
        ]
        result = subprocess.run(uv, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
