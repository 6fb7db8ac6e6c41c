"""The commands on a Python that lacks what Windows lacks. It stands in for Windows itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fewshot_jax import command
from tests.release.conftest import released  # noqa: F401  Its tiny models.

_LACKING = """
import json, os, signal, sys
from unittest import mock

for name in "array_record uvloop fcntl grp pty pwd resource termios tty".split():
    sys.modules[name] = None
import jax  # Like other libraries, it goes by the platform's name, which is not changed here.

for name in "fork getuid sched_getaffinity statvfs sysconf uname".split():
    vars(os).pop(name, None)
for name in "SIGALRM SIGHUP SIGKILL SIGPIPE SIGUSR1 pthread_sigmask".split():
    vars(signal).pop(name, None)
from fewshot_jax import Segmenter
from fewshot_jax.commands import cli

support, query = ["data/apart/red/0.png", "data/apart/red/0_mask.png"], "data/apart/red/1.png"
cli.main(["segment", "--model=models/vat", "--support", *support, "--out=out", "--coco", query])
assert Segmenter.load("models/vat").condition([support]).predict(query).labels.shape == (32, 40)
assert not {"grain", "tensorflow_datasets", "orbax.checkpoint"} & {*sys.modules}
cli.main(["compare", "finished/scenes"])
options = ["--model=models/matching", "--keypoints=points.csv", "--out=moved"]
cli.main(["match", *options, support[0], query])

with mock.patch("platform.system", return_value="Windows"):
    import grain  # There it leaves ArrayRecord out.
from fewshot_jax import command

command.main("vat", ["--config=demo"])
"""


@pytest.mark.slow
@pytest.mark.usefixtures("released")
def test_trained_models_run_and_training_says_why_it_cannot():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(
        [sys.executable, "-c", _LACKING], env=environment, capture_output=True, text=True
    )
    assert "Traceback" not in ended.stderr, ended.stderr
    assert ended.returncode == 1
    assert "no Windows build" in ended.stderr.splitlines()[-1]
    assert len(json.loads(Path("out/predictions.json").read_text())["queries"]) == 1
    assert len(json.loads(Path("moved/matches.json").read_text())["matches"]) == 2


@pytest.mark.usefixtures("released")
@pytest.mark.parametrize("flags", [[], ["--mode=eval", "--model=models/vat"]])
def test_a_run_says_so_before_it_asks_for_data_or_writes(monkeypatch, flags):
    monkeypatch.setitem(sys.modules, "array_record", None)
    with pytest.raises(SystemExit, match="no Windows build"):
        command.main("vat", ["--config=pascal", *flags])
    assert not Path("runs").exists()
