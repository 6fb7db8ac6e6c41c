"""`fewshot check` must pass what is right, name what is wrong, and outlive what crashes."""

import getpass
import re
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import safetensors.numpy

from fewshot_jax.commands import cli
from fewshot_jax.config import flags
from fewshot_jax.layers import windows
from tests import tiny
from vat_jax import device_check
from vat_jax.device_check import child, machine, trial, verdict, work, workload
from vat_jax.device_check.verdict import REFERENCE, Choice
from vat_jax.kernels import KERNELS, native

TABLE = "gradients/vtm0/block1/bias_table"


@pytest.fixture
def check(monkeypatch, capsys):
    """Runs the command on an imagined GPU, whose results are the stored ones but for `changes`."""
    stored = safetensors.numpy.load_file(work.STORED)

    def run(*arguments, **changes):
        def ask(module, *arguments, timeout):
            if not arguments:
                return {"Platform": "gpu"}
            kernels, dtype, precision, file, *_ = arguments
            found = changes.get(kernels, dict)(stored)
            safetensors.numpy.save_file(found, file)
            speed = ["plain", "gpu", "cudnn"].index(kernels) + 1 + (precision == "default")
            return {"prediction": 9, "training": speed + (dtype == "bfloat16"), "gib": 1}

        monkeypatch.setattr(child, "ask", ask)
        return said(capsys, *arguments)

    return run


def said(capsys, *arguments):
    """Returns the status, each row's result, and all that was printed."""
    status = 0
    try:
        cli.main(["check", *arguments])
    except SystemExit as end:
        status = end.code
    text = capsys.readouterr().out
    rows = re.findall(r"^(\w+) +(\w+) +(\w+) +(ok|WRONG|failed)\b", text, re.MULTILINE)
    return status, {row[:3]: row[3] for row in rows}, text


def in_this_process(module, *arguments, timeout):
    return (trial.run if arguments else machine.describe)(*arguments)


def crash(_):
    raise child.Failure("Out of memory")


def test_it_ends_with_the_fastest_flags_and_a_run_takes_them(check):
    status, rows, text = check()
    assert (status, len(rows), {*rows.values()}) == (0, 7, {"ok"})
    *_, wide, gain, narrow = text.splitlines()
    assert wide.strip() == Choice("gpu", "float32", "default").flags()
    assert "1.67×" in gain
    assert flags.parse_overrides(tiny.config("pascal", []), narrow.split()) == {
        "kernels": "cudnn",
        "dtype": "bfloat16",
        "precision": "default",
    }


@pytest.mark.parametrize(
    "fault",
    [
        lambda stored: stored | {TABLE: 0.8 * stored[TABLE]},
        lambda stored: stored | {TABLE: np.nan * stored[TABLE]},
        lambda stored: {name: x for name, x in stored.items() if name != TABLE},
    ],
    ids=["scaled", "nan", "missing"],
)
def test_one_wrong_gradient_fails_the_command_and_is_never_advised(check, fault):
    status, rows, text = check(cudnn=fault)
    assert status == 1
    assert [row for row, result in rows.items() if result != "ok"] == [
        ("cudnn", "bfloat16", "default")
    ]
    assert f"The farthest is {TABLE}." in text
    assert "kernels=cudnn" not in text


def test_exact_arithmetic_is_held_closer_and_a_wrong_plain_path_condemns_no_other(check):
    status, rows, _ = check(plain=lambda stored: {k: 1.001 * x for k, x in stored.items()})
    assert status == 1
    assert [row for row, result in rows.items() if result != "ok"] == [REFERENCE]


def test_a_choice_that_fails_is_passed_over_unless_all_do(check):
    status, rows, text = check("--dtype", "bfloat16", plain=crash, cudnn=crash)
    assert (status, [*rows.values()]) == (0, ["failed", "failed", "ok", "failed"])
    assert text.split()[-3:] == Choice("gpu", "bfloat16", "default").flags().split()
    status, _, text = check("--kernels", "plain", plain=crash)
    assert status == 1
    assert "--config" not in text


@pytest.mark.parametrize(
    "line", ["--timeout 0", "--kernels fast", "--kernels cudnn --dtype float32"]
)
def test_wrong_flags_start_nothing(check, line):
    status, _, text = check(*line.split())
    assert (status[:6], text) == ("Error:", "")


@pytest.mark.parametrize("lean", [[], ["--lean"]])
def test_lean_reaches_the_model(monkeypatch, capsys, lean):
    def shapes(method, _):
        raise child.Failure(f"chunks: {method.model.kernels.budget == 0}")

    monkeypatch.setattr(trial.methods, "shapes", shapes)
    monkeypatch.setattr(child, "ask", in_this_process)
    assert f"chunks: {bool(lean)}" in said(capsys, "--kernels", "gpu", *lean)[2].splitlines()[-3]


def test_flags_that_were_timed_lean_are_advised_lean(check):
    *_, wide, _, narrow = check("--lean")[2].splitlines()
    assert wide.split()[-1] == narrow.split()[-1] == "--config.lean=true"


def test_the_flags_offer_every_set():
    assert {*device_check.KERNELS} == {*KERNELS}
    assert {c.kernels for c in verdict.choices("cpu", None, device_check.DTYPES)} == {
        "plain",
        "cpu",
    }
    assert verdict.choices("METAL", None, ["float32"])[-1] == Choice("plain", "float32", "default")


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("os.kill(os.getpid(), 9)", "^It was killed"),
        (
            "os.write(2, b'Check failed \\xff\\n  @ 0x1'); os.kill(os.getpid(), 15)",
            "crashed.*Check",
        ),
        ("raise RuntimeError('RESOURCE_EXHAUSTED: 9GiB\\nbuffers')", "^Out of memory.*9GiB$"),
        ("open('/home/Ada King/lib.so')", "^FileNotFoundError.* '…/lib.so'$"),
        ("time.sleep(600)", "took over"),
    ],
    ids=["killed", "crashed", "full", "path", "hung"],
)
def test_a_process_that_fails_gives_one_line(tmp_path, monkeypatch, body, message):
    code = f"import os, time, child\ndef run():\n    {body}\nchild.answer(run)"
    (tmp_path / "failing.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(child.__file__).parent}")
    with pytest.raises(child.Failure, match=message):
        child.ask("failing", timeout=0.2 if "sleep" in body else 600)


def test_the_text_holds_nothing_private(monkeypatch):
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "secret:1234")
    words = {*re.findall(r"[\w./-]+", " ".join(machine.describe().values()))}
    assert {jax.__version__, "JAX_COORDINATOR_ADDRESS"} <= words
    assert not words & {"secret", getpass.getuser(), socket.gethostname()}
    monkeypatch.setattr(child.platform, "node", lambda: "node7.lab")
    error = child.Failure(r"node7.lab:12 No 10.0.0.7 or grpc://secret:1 in C:\Users\Ada King\x.dll")
    assert str(error) == "…:12 No … or … in …/x.dll"


def test_a_sketch_keeps_distances_and_misses_no_element():
    x, noise = np.random.RandomState(0).normal(size=(2, 10_000))
    for change in (noise, np.ones_like(x), np.eye(1, len(x), 4321)[0]):
        moved = np.linalg.norm(trial.sketch("x", x + change) - trial.sketch("x", x))
        assert 0.6 < moved / np.linalg.norm(change) < 1.4


@pytest.mark.parametrize("faulty", [0, 2])
def test_a_wrong_prediction_shows_whichever_device_made_it(tmp_path, monkeypatch, faulty):
    def sketches(logits):
        results = iter([None, logits.reshape(-1, 5), (1.0, {"w": np.ones(3)})])
        monkeypatch.setattr(trial, "_measure", lambda *_: (next(results), 1, 1))
        monkeypatch.setattr(trial, "_BUSY", logits.size // 5 // jax.device_count())
        trial.run(*REFERENCE, tmp_path / "found")
        return safetensors.numpy.load_file(tmp_path / "found")

    monkeypatch.setattr(trial.devices, "platform", lambda: "gpu")
    monkeypatch.setattr(trial.methods, "build", lambda _: SimpleNamespace(encode=None))
    monkeypatch.setattr(trial.methods, "shapes", lambda *_: ({}, {}))
    logits = np.ones((3 * jax.device_count(), workload.DISTINCT, 5), "f4")
    right = sketches(logits)
    logits[faulty] *= 1.01
    assert verdict.faults(verdict.distances(sketches(logits), right), REFERENCE) == [
        "values/logits"
    ]


@pytest.mark.slow
def test_a_fault_that_is_planted_in_a_kernels_gradient_is_caught(tmp_path, monkeypatch, capsys):
    """The real trials run, in this process and on a tiny model."""
    config = tiny.config("demo", tiny.VAT)
    keys = flags.parse_overrides(config, [f for f in tiny.VAT if "train" not in f])
    monkeypatch.setattr(workload, "MODEL", keys)
    monkeypatch.setattr(trial, "_ROUNDS", 1)
    monkeypatch.setattr(work, "STORED", tmp_path / "stored")
    trial.run(*REFERENCE, work.STORED)

    def convolve(params, *rest, right=native.convolve):
        return right(params | {"query": jax.lax.stop_gradient(params["query"])}, *rest)

    monkeypatch.setattr(native, "convolve", convolve)
    monkeypatch.setattr(child, "ask", in_this_process)
    status, rows, text = said(capsys, "--kernels", "gpu", "--dtype", "float32")
    assert (status, [*rows.values()]) == (1, ["ok", "WRONG"])
    assert re.search(r"2 of \d+ arrays .* stored. The farthest is gradients/vcm0/conv0/query", text)
    assert text.split()[-3:] == REFERENCE.flags().split()


@pytest.mark.golden
def test_the_stored_values_are_the_plain_paths(capsys):
    status, rows, text = said(capsys, "--kernels", "plain", "--dtype", "float32")
    assert (status, rows[REFERENCE]) == (0, "ok"), text


@pytest.mark.verify
def test_every_choice_for_this_machine_is_right(capsys):
    status, rows, text = said(capsys)
    assert (status, {*rows.values()}) == (0, {"ok"}), text


@pytest.mark.verify
def test_a_forgotten_mask_is_caught_even_in_bfloat16(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "wrapped_regions", lambda *_: None)
    choice = Choice("plain", "bfloat16", "default")
    trial.run(*choice, tmp_path / "found")
    errors = verdict.distances(*map(safetensors.numpy.load_file, (tmp_path / "found", work.STORED)))
    assert TABLE in verdict.faults(errors, choice)
