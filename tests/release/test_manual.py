"""All that the manual of release 0.1.0 shows must still exist."""

import contextlib
import importlib
import inspect
import json
import pkgutil
import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from fewshot_jax import command
from fewshot_jax.config import flags, flatten

ROOT = Path(__file__).parents[2]
MANUAL = json.loads(Path(__file__).with_name("manual.json").read_text())
# Each name, with the arguments that the manual passes by keyword.
NAMES = {
    "fewshot_jax:Segmenter.load": "",
    "fewshot_jax:Segmenter.condition": "names mask_kind",
    "fewshot_jax.backbones:build": "",
    "fewshot_jax.backbones:groups": "",
    "fewshot_jax.command:main": "",
    "fewshot_jax.config:base_config": "",
    "fewshot_jax.errors:InputError": "",
    "fewshot_jax.experiment:train_and_evaluate": "",
    "fewshot_jax.layers:cross_entropy": "",
    "fewshot_jax.layers:resize": "",
    "fewshot_jax.matching.config:matching_config": "",
    "fewshot_jax.protocols:Method": "",
    "fewshot_jax.protocols:Variables": "params state",
    "fewshot_jax.reading": "",
    "taft_jax.config:default_config": "",
    "taft_jax.main": "",
    "taft_jax.transform:TAFT": "dim stride ways",
    "taft_jax.transform:TAFT.auxiliary_loss": "",
    "taft_jax.transform:TAFT.condition": "",
    "vat_jax.ablations:AGGREGATORS": "",
    "vat_jax.aggregator:Aggregator": "",
    "vat_jax.config:default_config": "",
    "vat_jax.main": "",
    "vat_jax.model:VAT": "",
}


def flags_of(main, arguments, capsys):
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
    return {*re.findall(r"^  (--[a-z][a-z-]*)", capsys.readouterr().out, re.MULTILINE)}


def test_python_names():
    for name, keywords in NAMES.items():
        found = pkgutil.resolve_name(name)
        assert not keywords or {*keywords.split()} <= {*inspect.signature(found).parameters}, name


def test_the_flags_of_training(capsys):
    shown = {"--config", "--workdir", "--mode", "--model", "--distributed"}
    assert shown <= flags_of(lambda arguments: command.main("vat", arguments), [], capsys)


@pytest.mark.parametrize("line", MANUAL["flags"])
def test_the_flags_of_other_commands(line, capsys):
    module, *arguments = line.split()
    main = importlib.import_module(module).main
    assert {*MANUAL["flags"][line].split()} <= flags_of(main, arguments, capsys)


def test_the_flags_of_the_speed_benchmark(capsys):
    parse = pkgutil.resolve_name("benchmarks.speed.__main__:parse")
    assert {"--authors", "--authors-python", "--only", "--rounds"} <= flags_of(parse, [], capsys)


@pytest.mark.parametrize("name", MANUAL["keys"])
def test_config_keys(name):
    assert {*MANUAL["keys"][name].split()} <= {*flatten(flags.load_config(name))}


def test_configs_load_by_name_and_by_path_outside_a_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in MANUAL["configs"]:
        assert flags.load_config(f"configs/{name}.py") == flags.load_config(name)


def test_entry_points_and_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"cuda", "tpu"} <= {*project["optional-dependencies"]}
    assert callable(pkgutil.resolve_name(project["scripts"]["fewshot"]))
    for group, names in {
        "fewshot_jax.methods": {"taft", "vat", "vat_matching"},
        "fewshot_jax.commands": {"compare", "convert", "episodes", "fit", "match", "segment"},
    }.items():
        assert names <= {*project["entry-points"][group]} & metadata.entry_points(group=group).names


def test_environment_variables_are_still_read():
    """The tests of each one's module check what it does."""
    sources = [*ROOT.glob("fewshot_jax/**/*.py"), *ROOT.glob("launch/*.sh")]
    text = "".join(path.read_text("utf-8") for path in [*sources, ROOT / "tests/conftest.py"])
    assert {*MANUAL["variables"]} <= {*re.findall(r"""(?:["']|\$\{)(FEWSHOT_[A-Z]+)""", text)}
