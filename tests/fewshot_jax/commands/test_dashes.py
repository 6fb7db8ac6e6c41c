"""`--` protects a file name that starts with a dash, in every subcommand that takes one."""

from pathlib import Path

import pytest

from fewshot_jax.commands import cli
from tests.fewshot_jax.commands.segment import folders


@pytest.mark.parametrize("before", [[], ["photos/a.png"]])
def test_a_query_may_be_named_like_an_option(before, tmp_path, monkeypatch):
    folders.prepare(tmp_path, monkeypatch)
    for name in ("-b.png", "--coco"):
        Path(name).write_bytes(Path("photos/a.png").read_bytes())
    folders.segment(*before, *folders.SUPPORT, "--out=out", "--", "-b.png", "--coco")
    queries = [query["query"] for query in folders.listed()["queries"]]
    assert queries == [*before, "-b.png", "--coco"]
    assert not Path("out/coco.json").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "compare -- -gone",
        "compare --out out -- -gone",
        "convert --out out -- -gone",
        "match --model m --keypoints k --out out -- -gone -too",
    ],
)
def test_the_name_reaches_the_command(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="-gone") as stop:
        cli.main(arguments.split())
    assert "See --help" not in str(stop.value)
