"""The command. With the real TPU compiler, it runs in a process of its own, off the network."""

import functools
import math
import os
import re
import shutil
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import jax
import pytest

from fewshot_jax.commands import cli
from fewshot_jax.commands.fit import collectives, program, summary
from fewshot_jax.config import resolve
from fewshot_jax.models import methods
from tests import tiny

LIBTPU = Path(__file__).parents[4] / ".tools/tpu"
NO_COMPILER = "NOTHING WAS COMPILED FOR A TPU, only lowered: `make libtpu` installs the compiler"
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
TOPOLOGIES = {"v5e:2x2": 4, "v5e:4x4": 16}
SMALL_VAT = [  # With the paper's batch.
    *tiny.VAT,
    "--config.model.window=2",
    "--config.train.batch_size=16",
    "--config.train.micro_batch=2",
]
# A config whose episodes see their neighbours' volumes, which must then cross between chips.
LEAKY_VAT = """
import jax.numpy as jnp

from fewshot_configs.demo import get_config
from fewshot_jax.layers import correlation
from vat_jax import kernels

kernels.correlate = lambda *features: jnp.roll(correlation.correlate(*features), 1, axis=0)
"""


@functools.cache
def without_network():
    unshare = ["unshare", "--net"]
    for prefix in (unshare, [*unshare, "--map-root-user"]) if shutil.which("unshare") else ():
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def fit(*arguments, under=()):
    if not ((LIBTPU / "libtpu").is_dir() or find_spec("libtpu")):
        warnings.warn(NO_COMPILER, stacklevel=1)  # A skip alone is easily missed.
        pytest.skip(NO_COMPILER)
    # The command must choose its own platform and libtpu's settings.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TPU_", "JAX_PLATFORMS"))}
    fewshot = Path(sys.executable).with_name("fewshot")
    return subprocess.run(
        [*without_network(), *under, fewshot, "fit", *arguments],
        env=env | {"PYTHONPATH": str(LIBTPU)},
        capture_output=True,
        text=True,
    )


def compiled(folder, name, topology, flags=()):
    """Returns the printed rows and the collectives of a step that must fit."""
    hlo = folder / "step.hlo"
    done = fit(f"--config={name}", f"--topology={topology}", f"--hlo={hlo}", *flags)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert f"fits on {topology}" in done.stdout
    training, evaluation = tables(done.stdout)
    for rows in (training, evaluation):
        used, capacity = map(size, rows["Memory per device"].split(" of "))
        assert size(rows["State and batch"]) < used < capacity
        assert capacity == pytest.approx(16 * 2**30, rel=0.05)
    return training, collectives.find(hlo.read_text())


def tables(printed):
    parts = printed.split("The evaluation step")
    return [dict(re.findall(r"^ *(\S.*?)  +(.*)$", part, re.MULTILINE)) for part in parts]


def size(text):
    number, unit = text.split()
    return float(number) * UNITS[unit]


def weights(config):
    return jax.tree.leaves(methods.shapes(methods.build(resolve(config)), config).params)


def other_than_gradients(found, config):
    """Returns what VAT's collectives carry, besides sums of scalars and of weights' gradients."""

    def sides(shape):  # The compiler transposes, and drops axes of one.
        return tuple(sorted(side for side in shape if side > 1))

    # A bias table's gradient may be summed while it is still spread over a window's token pairs.
    encoder, decoder = config.model, config.model.decoder
    windows = [(encoder.heads, encoder.window**4), (decoder.heads, decoder.window**2)]
    biases = [(heads, tokens, tokens) for heads, tokens in windows]
    shapes = [(), *biases, *(x.shape for x in weights(config))]
    allowed = {*map(sides, shapes)}
    # A vector's may be summed while it is still split into heads or groups.
    lengths = {shape[0] for shape in shapes if len(shape) == 1}

    def is_gradient(shape):
        return sides(shape) in allowed or math.prod(shape) in lengths

    pairs = ((c.kind, array) for c in found for array in c.arrays)
    return [a for kind, a in pairs if kind != "all-reduce" or not is_gradient(a.shape)]


def check_vat(folder, name, topology, flags=()):
    rows, found = compiled(folder, name, topology, flags)
    config = tiny.config(name, flags)
    assert rows["On each device"] == f"{16 // TOPOLOGIES[topology]} × 2 pictures"
    assert rows["Passes"] == {"v5e:2x2": "2", "v5e:4x4": "1"}[topology]
    assert other_than_gradients(found, config) == []
    # The gradients were found. A few biases share theirs.
    summed = sum(math.prod(array.shape) for c in found for array in c.arrays)
    assert summed > 0.9 * sum(x.size for x in weights(config))


@pytest.mark.slow
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_small_vat_fits_and_exchanges_only_gradients(topology, tmp_path):
    check_vat(tmp_path, "demo", topology, SMALL_VAT)


@pytest.mark.slow
def test_a_volume_that_crosses_between_chips_is_found(tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKY_VAT)
    rows, found = compiled(tmp_path, tmp_path / "leaky.py", "v5e:4x4", SMALL_VAT)
    moved = other_than_gradients(found, tiny.config("demo", SMALL_VAT))
    assert 4**4 in [math.prod(array.shape) for array in moved]
    assert "collective-permute" in rows


@pytest.mark.slow
@pytest.mark.parametrize(("topology", "pictures"), [("v5e:2x2", 8), ("v5e:4x4", 16)])
def test_a_small_taft_spreads_its_episode(topology, pictures, tmp_path):
    rows, _ = compiled(tmp_path, "taft_demo", topology, tiny.TAFT)
    assert rows["Batch"].startswith(f"1 × {pictures} pictures")  # 5, and padding.
    assert rows["On each device"] == f"1 × {pictures // TOPOLOGIES[topology]} pictures"
    assert "all-gather" not in rows


@pytest.mark.slow
def test_a_step_that_does_not_fit_fails():
    # The pictures alone take 24 GiB of each chip.
    huge = ["--config.image_size=512", "--config.train.batch_size=65536"]
    done = fit("--config=demo", "--topology=v5e:2x2", *SMALL_VAT, *huge)
    assert done.returncode == 1
    assert "demo does not fit on v5e:2x2 in training" in done.stderr
    assert "hbm" in done.stderr.lower()
    assert "Traceback" not in done.stderr
    assert "fits" not in done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_nothing_is_sent_to_the_network(tmp_path):
    if not without_network():
        pytest.skip("needs a network namespace, lest a failure reach a real host")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "connect,sendto", "-o", tmp_path / "calls"]
    done = fit("--config=demo", "--topology=v5e:2x2", *SMALL_VAT, under=trace)
    assert done.returncode == 0, done.stderr
    assert "AF_INET" not in (tmp_path / "calls").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "message"),
    [
        ("v9:2x2", "libtpu cannot describe v9:2x2"),
        ("v5e:3x3", "libtpu cannot describe v5e:3x3"),
        ("v5e:4x4", "train.batch_size=4 does not divide over 16 devices"),
        ("v4:2x2x2", "train.batch_size=4 does not divide over 8 devices"),  # One for each chip.
    ],
)
def test_an_unusable_topology_is_explained(topology, message):
    done = fit("--config=demo", f"--topology={topology}")
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_one_chip_has_no_collectives(tmp_path):
    rows, found = compiled(tmp_path, "demo", "v5e:1x1", tiny.VAT)
    assert (rows["Devices"], rows["Collectives"], found) == ("1 × TPU v5 lite", "0", [])


@pytest.mark.slow
def test_both_steps_are_reported_and_either_may_not_fit(monkeypatch, tmp_path, capsys):
    """The CPU's compiler stands in for libtpu."""
    monkeypatch.setattr("fewshot_jax.commands.fit.topology.describe", lambda _: jax.devices()[:1])
    monkeypatch.setattr("fewshot_jax.commands.fit.topology.capacity", lambda chip: 2**34)
    steps, lower = {}, program.steps  # Lowered and compiled once, for both commands.
    monkeypatch.setattr(program, "steps", lambda *a: steps or steps.update(lower(*a)) or steps)
    command = ["fit", "--config=taft_demo", "--topology=cpu", *tiny.TAFT]
    command += ["--config.eval.shots=3", "--config.eval.queries=1", "--config.eval.scales=(1.0,)"]
    cli.main([*command, f"--hlo={tmp_path / 'hlo'}"])
    printed = capsys.readouterr().out
    training, evaluation = tables(printed)
    assert (training["On each device"], evaluation["On each device"]) == (
        "1 × 5 pictures",
        "1 × 4 pictures",
    )
    assert size(evaluation["Temporaries"]) < size(training["Temporaries"])
    assert "train_step" in (tmp_path / "hlo").read_text()
    assert "taft_demo fits on cpu" in printed

    monkeypatch.setattr(summary, "needs", lambda _, idle: {"State": 2**35 if idle else 1})
    with pytest.raises(SystemExit, match=r"does not fit on cpu in evaluation.*eval.batch_size"):
        cli.main(command)
    assert "fits" not in capsys.readouterr().out


def test_idle_state_counts_towards_memory():
    step = jax.jit(abs).lower(1.0).compile()
    alone, beside = (summary.needs(step, idle) for idle in (0, 36))
    assert sum(beside.values()) - sum(alone.values()) == 36


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--topology=v5e:2x2", "libtpu, is not installed"),
        ("--topology=v5litepod-16", "no topology 'v5litepod-16'.*such as v5e:2x2"),
        ("--topology=", "no topology ''"),
        ("--method=taft", "demo is a config of vat"),
        ("--config.train.batchsize=2", "Did you mean --config.train.batch_size"),
        ("--hlo=.", "folder"),
    ],
)
def test_bad_input_is_explained(flag, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    with pytest.raises(SystemExit, match=message):
        cli.main(["fit", "--config=demo", "--topology=v5e:2x2", flag])


@pytest.mark.verify
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_papers_vat_fits_and_exchanges_only_gradients(topology, tmp_path):
    check_vat(tmp_path, "pascal", topology)


@pytest.mark.verify
@pytest.mark.parametrize(("topology", "share"), [("v5e:2x2", 4), ("v5e:4x4", 1)])
def test_the_papers_taft_fits(topology, share, tmp_path):
    rows, _ = compiled(tmp_path, "taft_pascal", topology)
    assert rows["Batch"].startswith("1 × 16 pictures of 512×512")  # 13, and padding.
    assert rows["On each device"] == f"1 × {share} pictures"
