"""What pip makes of this project, and of the examples of packages that extend it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fewshot_jax import Segmenter, backbones, command
from fewshot_jax.commands import cli
from fewshot_jax.errors import InputError
from fewshot_jax.runtime import tensors
from tests import docs, tiny

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
SAME_EPISODES = ["--config.data.name=scenes", "--config.eval.episodes=40"]


def python(*arguments, **options):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)


def test_the_wheel_holds_every_module_and_config(tmp_path):
    folders = {name: name for name in ("fewshot_jax", "vat_jax", "taft_jax", "hsnet_jax")}
    folders["configs"] = "fewshot_configs"
    for folder in folders:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    python("pip", "wheel", *OFFLINE, ".", cwd=tmp_path)

    shipped = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    bundled = {
        f"fewshot_jax/{model}/{name}"
        for model in ("bundled", "large")
        for name in ("config.json", "weights.safetensors")
    }
    assert {*bundled, "vat_jax/device_check/stored.safetensors"} <= {*shipped}
    static = (ROOT / "fewshot_jax/commands/page/static").iterdir()
    assert {path.relative_to(ROOT).as_posix() for path in static} <= {*shipped}
    assert {name for name in shipped if name.endswith(".py")} == {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, package in folders.items()
        for path in (ROOT / folder).rglob("*.py")
    }


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A folder with examples/extension in `site`, and in `vat` a run with both of its parts."""
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "examples/extension", folder / "source")  # pip builds in the source.
    python("pip", "install", *OFFLINE, "--target=site", "./source", cwd=folder)
    parts = ["--config.backbone.name=convnet", "--config.model.aggregator=axial"]
    flags = ["--config=demo", *tiny.VAT, *parts, *SAME_EPISODES, f"--workdir={folder / 'vat'}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        command.main("vat", flags)
    return folder


@pytest.mark.slow
def test_a_package_adds_a_backbone_and_an_aggregator(extended, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(extended / "site")
    names = tensors.read(extended / "vat/model/weights.safetensors")
    assert "state/backbone/params/conv3/kernel" in names
    assert any("MultiHeadAttention_1" in name for name in names)
    recorded = json.loads((extended / "vat/model/config.json").read_text())["preprocessing"]
    assert (recorded["mean"], recorded["std"]) == ([0.5] * 3, [0.25] * 3)

    reload = ["--mode=eval", f"--model={extended / 'vat'}", f"--workdir={tmp_path}"]
    command.main("vat", ["--config=demo", *reload, *SAME_EPISODES])
    trained, again = (
        json.loads((x / "report.json").read_text()) for x in (extended / "vat", tmp_path)
    )
    assert (again["miou"], again["fb_iou"]) == (trained["miou"], trained["fb_iou"])


@pytest.mark.slow
def test_a_model_names_the_entry_point_that_it_misses(extended):
    backbones.find.cache_clear()
    with pytest.raises(InputError, match=r"entry point 'convnet' in the group .*\.backbones"):
        Segmenter.load(extended / "vat")


@pytest.mark.slow
def test_a_model_is_refused_once_its_backbone_preprocesses_otherwise(extended, monkeypatch):
    monkeypatch.syspath_prepend(extended / "site")
    upgraded = backbones.find("convnet")._replace(preprocessing=backbones.Preprocessing())
    monkeypatch.setattr(backbones, "find", lambda name: upgraded)
    with pytest.raises(InputError, match=r"0\.25.*0\.229"):
        Segmenter.load(extended / "vat")


@pytest.mark.slow
def test_the_manuals_method_installs_trains_loads_and_is_compared(
    extended, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for name in ("pyproject.toml", "prototypes.py"):
        Path(name).write_text(docs.code("methods.md", f"`{name}`:"))
    python("pip", "install", *OFFLINE, "--target=site", ".")
    documented = shlex.split(docs.code("methods.md", "pip install -e").replace("\\\n", ""))
    path = os.pathsep.join(["site", *filter(None, [os.environ.get("PYTHONPATH")])])
    python(*documented[2:], *SAME_EPISODES, env=os.environ | {"PYTHONPATH": path})
    trained = json.loads(Path("runs/prototypes/report.json").read_text())
    assert trained["miou"] > 3 * trained["baselines"]["all_foreground_miou"]

    monkeypatch.syspath_prepend(tmp_path / "site")
    flags = ["--config=prototypes.py", "--mode=eval", "--model=runs/prototypes", "--workdir=again"]
    command.main("prototypes", [*flags, *SAME_EPISODES])
    again = json.loads(Path("again/report.json").read_text())
    assert again | {"timing": None} == trained | {"timing": None}

    capsys.readouterr()
    cli.main(["compare", "runs/prototypes", str(extended / "vat")])
    table = capsys.readouterr().out
    assert "prototypes" in table
    assert f"{trained['miou']:.1f}" in table
    assert "paired" in table.lower()
