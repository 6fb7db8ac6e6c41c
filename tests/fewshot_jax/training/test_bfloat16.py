"""The manual's one flag, in a whole run of VAT. TAFT's is in its own tests."""

import numpy as np
import pytest

from fewshot_jax import command
from fewshot_jax.runtime import tensors
from tests import processes, tiny


@pytest.mark.slow
def test_vat_trains_validates_and_is_scored_in_bfloat16_with_float32_weights(tmp_path):
    flags = ["dtype=bfloat16", "train.micro_batch=None", "train.eval_every=4"]
    flags += ["eval.validation_episodes=4"]
    given = [*tiny.VAT, *(f"--config.{flag}" for flag in flags), f"--workdir={tmp_path}"]
    command.main("vat", ["--config=demo", *given])
    *_, last = processes.lines(tmp_path / "metrics.jsonl")
    assert last["step"] == 4
    assert 0 <= last["val/miou"] <= 100
    assert 0 <= last["input_wait"] <= 1
    assert "computed in bfloat16" in str(processes.report(tmp_path)["protocol"])
    weights = tensors.read(tmp_path / "model/weights.safetensors")
    assert {x.dtype for x in weights.values()} == {np.dtype("float32")}
