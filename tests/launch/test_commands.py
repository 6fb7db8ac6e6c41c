"""What the launchers refuse, and what the manual's commands come to. Nothing is started."""

import re
import shlex
from pathlib import Path

import jax
import pytest

from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods
from fewshot_jax.training.layout import training_layout
from launch import sweep, tpu
from launch.commands import flag_value
from tests import docs, tiny


@pytest.fixture(autouse=True)
def no_tools(monkeypatch, tmp_path):
    """Whatever goes wrong, no real gcloud can be found."""
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("launcher", "arguments", "message"),
    [
        (tpu, "run pod --type=v4-8 -- train", "must outlive the slice"),
        (tpu, "run pod --type=v4-8 -- train --workdir runs/a", "must outlive the slice"),
        (tpu, "run pod --type=v4-8 -- train --workdir=~/a", "must outlive the slice"),
        (tpu, "run pod --type=v4-8 -- train --workdir=gs:///a", "must outlive the slice"),
        (tpu, "run pod --type=v4-8", "needs a command"),
        (tpu, "delete pod -- train", "no other action"),
        (tpu, "delete me@pod", "cannot name a slice"),
        (tpu, "create pod --type=v5e-16", "v5litepod-16"),
        (tpu, "create pod --type=v4-8 --poll=0", "not a positive number"),
        (tpu, "run pod --type=v4-8 --restarts=-1", "not a whole number"),
        (sweep, "", "Give the command"),
        (sweep, "-- train 0 --config.fold=1", "--folds"),
        (sweep, "-- train 0 --workdir=a{fold} --workdir b", "Every fold would write to b"),
        (sweep, "--folds 4 -- train 0", "invalid choice"),
    ],
)
def test_bad_input_is_refused(launcher, arguments, message, capsys):
    words = arguments.split()
    if launcher is tpu:
        words[1:1] = ["--zone=z", "--dry-run"]
    with pytest.raises((InputError, SystemExit)) as refusal:
        launcher.main(words)
    printed = capsys.readouterr()
    assert message in f"{refusal.value} {printed.err}"
    assert not printed.out


@pytest.mark.parametrize(
    ("action", "word"),
    [("create", "--node-id=pod"), ("logs", "follow"), ("stop", "stop"), ("delete", "--force")],
)
def test_each_action_has_a_dry_run(action, word, capsys):
    size = ["--type=v4-8"] if action == "create" else []
    assert tpu.main([action, "pod", "--zone=z", "--dry-run", *size]) == 0
    assert word in capsys.readouterr().out


def launched(words, capsys):
    """Returns the type of each slice that a command requests, and what it starts there."""
    if words[2] == "launch.sweep":
        assert sweep.main(["--dry-run", *words[3:]]) == 0
        folds = map(shlex.split, capsys.readouterr().out.splitlines())
        return [run for fold in folds for run in launched(fold, capsys)]
    assert words[:3] == ["python", "-m", "launch.tpu"]
    assert tpu.main([words[3], "--dry-run", *words[4:]]) == 0
    printed = shlex.split(capsys.readouterr().out)
    start = next(re.search(r" start \w+ \w+ (.*); else", w)[1] for w in printed if " start " in w)
    return [(flag_value(printed, "--accelerator-type"), shlex.split(start))]


@pytest.mark.parametrize(
    ("after", "chips", "batches"),
    [
        ("## Cloud TPU", 16, [16]),
        ("**A larger batch.**", 32, [32]),
        ("**Four folds side by side.**", 64, [16] * 4),
    ],
)
def test_the_manuals_commands_parse_and_use_every_chip(after, chips, batches, capsys):
    text = docs.code("launch.md", after).replace("\\\n", "")
    assert episodes(text, chips, capsys) == batches


def test_the_manuals_table_of_large_slices_holds(capsys):
    page = (Path(__file__).parents[2] / "docs/launch.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| v5e-(\d+) \| `(.*)` and `(.*)` \| `(.*)` \|$", page, re.MULTILINE)
    assert [row[0] for row in rows] == ["32", "64"]
    one, four = (docs.code("launch.md", s).replace("\\\n", "") for s in ("**A larger", "**Four f"))
    for chips, whole, batch, quarter in rows:
        larger = re.sub(r"--config.train.batch_size=\d+", batch, re.sub(r"--type=\S+", whole, one))
        assert episodes(larger, int(chips), capsys) == [int(chips)]
        assert episodes(re.sub(r"--type=\S+", quarter, four), int(chips), capsys) == [16] * 4


def episodes(text, chips, capsys):
    """Returns the batch of each run, as it divides over the run's slice."""
    runs, batches = launched(shlex.split(text), capsys), []
    assert len({flag_value(command, "--workdir") for _, command in runs}) == len(runs)
    for kind, command in runs:
        count = int(kind.removeprefix("v5litepod-"))
        assert count * len(runs) == chips
        flags = [word for word in command if word.startswith("--config.")]
        config = resolve(tiny.config(flag_value(command, "--config"), flags))
        mesh = jax.sharding.AbstractMesh((count,), ("data",))
        layout = training_layout(methods.build(config), config.train, mesh)
        batches.append(count * layout.batch.shard_shape((config.train.batch_size,))[0])
    return batches
