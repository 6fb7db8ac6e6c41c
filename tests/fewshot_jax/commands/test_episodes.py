import hashlib
import json
import os
import sys
from pathlib import Path

import pytest

from fewshot_jax.commands import cli
from fewshot_jax.commands import episodes as command
from tests.fewshot_jax.data import folders

REFERENCE = json.loads((Path(__file__).parents[2] / "reference/episodes.json").read_text())


@pytest.mark.parametrize("key", REFERENCE)
def test_the_published_episodes(key, samples, capsys):
    benchmark, fold, shots = key.split("/")
    folds = [] if benchmark == "fss" else ["--fold", fold[-1]]
    command.main([benchmark, *folds, "--shots", shots[0], "--splits", str(samples / "splits")])
    text, expected = capsys.readouterr().out, REFERENCE[key]
    assert text.splitlines()[:2] == expected["first"]
    assert text.count("\n") == expected["episodes"]
    assert hashlib.sha256(text.encode()).hexdigest() == expected["sha256"]


def test_downloaded_lists_and_another_seed(served, monkeypatch, capsys):
    folders.publish(monkeypatch, served, {"fss/test.txt": b"zebra\nabe's_flyingfish\n"})
    cli.main(["episodes", "fss", "--shots", "1"])
    first = capsys.readouterr().out.splitlines()
    assert first[:2] == REFERENCE["fss/test/1shot"]["first"]
    cli.main(["episodes", "fss", "--shots", "1", "--seed", "1"])
    second = capsys.readouterr().out.splitlines()
    assert first != second
    assert [line.split()[:2] for line in first] == [line.split()[:2] for line in second]


def test_a_reader_that_stops_early_is_no_error(monkeypatch, tmp_path):
    folder = folders.publish(monkeypatch, tmp_path, {"fss/test.txt": b"a\n"})
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        cli.main(["episodes", "fss", "--shots", "1", "--splits", folder])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("voc --shots 1", "invalid choice"),
        ("coco", "--shots"),
        ("coco --shots 0", "at least 1"),
        ("coco --shots 1 --seed -1", "--seed is -1"),
        ("pascal --shots 1 --fold 4", "from 0 to 3"),
        ("fss --shots 1 --fold 1", "no folds"),
        ("pascal --shots 1 --splits no-such-folder", "fold0.txt: missing"),
    ],
)
def test_bad_arguments_end_in_one_message(arguments, message):
    with pytest.raises(SystemExit, match=message):
        cli.main(["episodes", *arguments.split()])
