"""What pip makes of this project, and of the manual's example of another."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fewshot_jax import command
from fewshot_jax.commands import cli
from tests import docs, tiny

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def python(*arguments, **options):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)


def test_the_wheel_holds_every_module_and_config(tmp_path):
    folders = {name: name for name in ("fewshot_jax", "vat_jax", "taft_jax")}
    folders["configs"] = "fewshot_configs"
    for folder in folders:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    python("pip", "wheel", *OFFLINE, ".", cwd=tmp_path)

    shipped = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    bundled = {f"fewshot_jax/bundled/{name}" for name in ("config.json", "weights.safetensors")}
    assert bundled <= {*shipped}
    assert {name for name in shipped if name.endswith(".py")} == {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, package in folders.items()
        for path in (ROOT / folder).rglob("*.py")
    }


@pytest.mark.slow
def test_the_manuals_method_installs_trains_loads_and_is_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("pyproject.toml", "prototypes.py"):
        Path(name).write_text(docs.code("methods.md", f"`{name}`:"))
    python("pip", "install", *OFFLINE, "--target=site", ".")
    documented = shlex.split(docs.code("methods.md", "pip install -e").replace("\\\n", ""))
    same_episodes = ["--config.data.name=scenes", "--config.eval.episodes=40"]
    python(*documented[2:], *same_episodes, env=os.environ | {"PYTHONPATH": "site"})
    trained = json.loads(Path("runs/prototypes/report.json").read_text())
    assert trained["miou"] > 3 * trained["baselines"]["all_foreground_miou"]

    monkeypatch.syspath_prepend(tmp_path / "site")
    flags = ["--config=prototypes.py", "--mode=eval", "--model=runs/prototypes", "--workdir=again"]
    command.main("prototypes", [*flags, *same_episodes])
    assert json.loads(Path("again/report.json").read_text()) == trained

    command.main("vat", ["--config=demo", *tiny.VAT, *same_episodes, "--workdir=vat"])
    capsys.readouterr()
    cli.main(["compare", "runs/prototypes", "vat"])
    table = capsys.readouterr().out
    assert "prototypes" in table
    assert f"{trained['miou']:.1f}" in table
    assert "paired" in table.lower()
