"""The directions of imports, as docs/architecture.md draws them."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = [  # Each imports only from the rows below it.
    "commands __init__",
    "command",
    "experiment inference",
    "training segmentation matching",
    "evaluation",
    "models sam",
    "data exports",
    "reading backbones",
    "layers",
    "config protocols",
    "runtime",
    "errors",
]
ROW = {name: row for row, names in enumerate(ROWS) for name in names.split()}
PACKAGES = ("fewshot_jax", "vat_jax", "taft_jax", "hsnet_jax")
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def imported(path, top_only=False):
    tree = ast.parse(path.read_text())
    for node in tree.body if top_only else ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else node.module for name in names)


def within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def folder(module):
    return [*module.split("."), "__init__"][1]


IMPORTS = {module: {*imported(path)} for module, path in PATHS.items()}
EDGES = [(module, target) for module, targets in IMPORTS.items() for target in sorted(targets)]


def reached(module, seen):
    for target in IMPORTS.get(module, set()) - seen:
        seen.add(target)
        reached(target, seen)
    return seen


def test_each_folder_imports_only_from_the_rows_below_it():
    assert {folder(module) for module in PATHS if within(module, "fewshot_jax")} == ROW.keys()
    shared = [edge for edge in EDGES if all(within(end, "fewshot_jax") for end in edge)]
    across = [(a, b) for a, b in shared if folder(a) != folder(b)]
    assert across
    assert not [(a, b) for a, b in across if ROW[folder(a)] >= ROW[folder(b)]]


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter({m: {*imported(p, True)} - {m} for m, p in PATHS.items()}).prepare()


@pytest.mark.parametrize("method", PACKAGES[1:])
def test_nothing_else_imports_a_methods_package(method):
    assert not [(a, b) for a, b in EDGES if within(b, method) and not within(a, method)]


def test_only_the_top_sees_a_config_dict():
    top = ("config", "command", "commands", "experiment", "matching.config", "models.prototype")
    top += ("models.adaptive.config", "models.adaptive.build")
    users = {a for a, b in EDGES if within(a, "fewshot_jax") and within(b, "ml_collections")}
    assert users
    assert not [user for user in users if not within(user, *(f"fewshot_jax.{t}" for t in top))]


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("fewshot_jax.reading", ("jax", "flax", "tensorflow_datasets", "grain")),
        ("fewshot_jax.exports", ("jax", "flax", "tensorflow_datasets", "grain")),
        ("fewshot_jax.inference", ("tensorflow_datasets", "grain")),
        ("vat_jax.model", ("fewshot_jax.data", "fewshot_jax.config", "ml_collections")),
        ("hsnet_jax.model", ("fewshot_jax.data", "fewshot_jax.config", "ml_collections")),
        ("taft_jax.model", ("fewshot_jax.data", "fewshot_jax.config", "ml_collections")),
    ],
)
def test_what_must_stay_light(modules, unwanted):
    needed = {name for m in PATHS if within(m, modules) for name in reached(m, set())}
    assert needed
    assert not [name for name in needed if within(name, *unwanted)]


@pytest.mark.slow
def test_a_run_leaves_the_root_logger_for_the_user_to_set_up(tmp_path):
    code = (
        "import logging, pathlib, sys; from tests.fewshot_jax import painter; "
        "painter.run(pathlib.Path(sys.argv[1])); assert not logging.root.handlers"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, cwd=ROOT)
