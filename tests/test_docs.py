"""The manual must name what exists. `make docs` checks its links."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from tests import docs

ROOT = Path(__file__).parents[1]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def untyped_signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def test_the_api_reference_shows_real_names_and_signatures():
    rows = re.findall(r"^\| `([\w.]+)(\(.*?\))?` \|", read("docs/api.md"), re.MULTILINE)
    assert len(rows) == read("docs/api.md").count("\n| `") > 0
    for name, shown in rows:
        found = pkgutil.resolve_name(name)
        assert not shown or shown == untyped_signature(found), name


@pytest.mark.parametrize(
    ("source", "pattern", "shown"),
    [
        ("mkdocs.yml", r"- ([a-z-]+\.md)$", "](docs/{})"),
        ("Makefile", r"^([a-z]+):", "| `make {}` |"),
    ],
    ids=["pages", "targets"],
)
def test_the_readme_lists_all(source, pattern, shown):
    names = re.findall(pattern, read(source), re.MULTILINE)
    assert names
    assert [name for name in names if shown.format(name) not in read("README.md")] == []


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("*_jax/**/*.py"), *ROOT.glob("configs/*.py"), *ROOT.glob("launch/*.py")]
    pages = {page for path in sources for page in re.findall(r"docs/[\w-]+\.md", read(path))}
    assert pages
    assert [page for page in pages if not (ROOT / page).exists()] == []


def test_the_example_of_declared_keys_gives_their_defaults():
    exec(docs.code("methods.md", "## Declare your keys"), scope := {})
    assert (scope["config"].model.dim, scope["config"].optimizer.name) == (64, "adam")
