"""Workdirs, models and prepared data in a stand-in for Cloud Storage.

`test_buckets.py` runs these, in a network that has only loopback.
"""

import json
import os
import re
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from etils import epath
from PIL import Image

from fewshot_jax import Segmenter, command
from fewshot_jax.commands import cli
from tests import tiny
from tests.processes import Run, checkpoints, lines, report

ROOT = Path(__file__).parents[2]
assert "STORAGE_EMULATOR_HOST" in os.environ, "These must not reach the real Cloud Storage."
WORKDIR = epath.Path("gs://bucket/runs/first run")
FLAGS = ("--config.data.prepared=gs://bucket/prepared", "--config.train.checkpoint_every=1")


def forget_listings():
    import gcsfs

    for filesystem in gcsfs.GCSFileSystem._cache.values():
        filesystem.invalidate_cache()


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Two hosts that share nothing but the bucket."""
    caches = {host: {"FEWSHOT_CACHE": str(tmp_path_factory.mktemp("cache"))} for host in (0, 1)}
    flags = (*FLAGS, "--config.train.steps=3")
    return Run("vat", WORKDIR, *flags, hosts=2, devices=2, env=caches).finish()


def test_the_first_host_prepares_and_writes_the_whole_workdir(outputs):
    assert ["Preparing" in output for output in outputs] == [True, False]
    assert checkpoints(WORKDIR) == [2, 3]
    assert (WORKDIR / report(WORKDIR)["picture"]).read_bytes().startswith(b"\x89PNG")
    assert b"loss" in next(WORKDIR.glob("events.out.tfevents.*")).read_bytes()


def test_its_model_segments_and_its_report_compares(outputs, tmp_path, capsys):
    picture, mask = (ROOT / "examples" / name for name in ("astronaut.jpg", "astronaut_mask.png"))
    labels = Segmenter.load(str(WORKDIR)).condition([(picture, mask)]).predict(picture).labels
    arguments = ["--model", WORKDIR, "--support", picture, mask, "--out", tmp_path, picture]
    cli.main(["segment", *map(str, arguments)])
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / "astronaut.png")), labels)
    capsys.readouterr()
    cli.main(["compare", str(WORKDIR)])
    assert f"{report(WORKDIR)['miou']:.1f}" in capsys.readouterr().out


def test_a_new_machine_resumes_past_a_torn_and_a_damaged_checkpoint(outputs):
    before = lines(WORKDIR / "metrics.jsonl")
    (WORKDIR / "checkpoints/4/state/_METADATA").write_text("{")  # Never committed.
    (WORKDIR / "checkpoints/3/state/manifest.ocdbt").write_text("damaged")
    (output,) = Run("vat", WORKDIR, *FLAGS).finish()
    assert "Preparing" not in output
    assert "The checkpoint of step 3 is damaged" in output
    assert "Resuming from step 2." in output

    forget_listings()
    after = lines(WORKDIR / "metrics.jsonl")
    assert [x["step"] for x in after] == [1, 2, 3, 4, 5]
    assert [x["loss"] for x in after[:3]] == pytest.approx([x["loss"] for x in before], rel=1e-4)
    assert checkpoints(WORKDIR) == [4, 5]
    assert report(WORKDIR)["rows"] == "reports/0002.jsonl"


@pytest.mark.parametrize(
    ("bucket", "message"), [("absent", "does not exist"), ("private", "credentials")]
)
def test_a_bucket_that_cannot_be_used_gets_a_message(bucket, message):
    with pytest.raises(SystemExit, match=message):
        command.main("vat", ["--config=demo", *tiny.VAT, f"--workdir=gs://{bucket}/run"])


def test_the_default_clients_found_the_machines_credentials_and_called_nothing_else(outputs):
    with urlopen(f"http://{os.environ['GCE_METADATA_HOST']}/seen") as answer:
        calls = json.load(answer)["calls"]
    with_token = {(service, re.match(r"[\w-]+", agent)[0]) for service, agent, ok in calls if ok}
    assert with_token >= {
        ("objects", "python-gcsfs"),
        ("objects", "tensorstore"),
        ("layout", "python-gcsfs"),  # Only its default, extended file system asks.
        ("layout", "grpc-python"),  # Orbax, as it chooses TensorStore's driver.
    }
    assert "elsewhere" not in {service for service, *_ in calls}
