"""The model that ships. The slow tests download its backbone, and SAM."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewshot_jax import Segmenter
from fewshot_jax.config import differences, flags, resolve
from fewshot_jax.config.keys import Role
from fewshot_jax.models import locating, model_folder

ROOT = Path(__file__).parents[1]


def readme_command():
    lines = (ROOT / "README.md").read_text().splitlines()
    return shlex.split(next(line for line in lines if line.startswith("fewshot segment")))


def check_results(folder):
    """The photographer's coat and head are found; the sky, the lawn and the coffee are not."""
    labels = np.asarray(Image.open(folder / "camera.png"))
    assert labels[200:400, 40:120].mean() > 0.95
    assert labels[90:150, 190:230].mean() > 0.95
    assert not labels[:, 420:].any()
    assert np.asarray(Image.open(folder / "coffee.png")).mean() < 0.02
    queries = json.loads((folder / "predictions.json").read_text())["queries"]
    camera, coffee = (query["classes"][0]["presence"] for query in queries)
    assert camera > coffee + 0.3


def crack(seed, shown=True):
    """Returns rough ground with a dark line across it, a quarter as wide as a patch."""
    rng = np.random.RandomState(seed)
    middle = rng.uniform(100, 200) + rng.normal(0, 1, 400).cumsum()
    mask = (np.abs(np.arange(300)[:, None] - middle) < 1.5) & shown
    grey = rng.normal(rng.uniform(110, 170), 12, mask.shape) - 50 * mask
    return grey[..., None].repeat(3, -1).astype(np.uint8), mask


def iou(labels, mask):
    return (mask & (labels > 0)).sum() / (mask | (labels > 0)).sum()


def test_it_is_small_and_is_what_the_adaptive_config_describes():
    folder = locating.find(Path("bundled"))
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5_000_000
    card, config = model_folder.read_card(folder), resolve(flags.load_config("adaptive"))
    assert differences(card.settings, config, config.select(Role.MODEL)) == []


def test_large_is_the_same_model_on_a_larger_backbone():
    folders = [locating.find(Path(name)) for name in ("bundled", "large")]
    small, large = (model_folder.read_card(folder).settings for folder in folders)
    changed = differences(small, large, small.select(Role.MODEL))
    assert changed == ["backbone.name: 'dinov2_small' there, 'dinov2_base' here"]
    assert len({(folder / "weights.safetensors").read_bytes() for folder in folders}) == 1


@pytest.mark.slow
def test_it_outlines_generated_cracks_and_no_negative_undoes_that():
    (support, *queries), empty = map(crack, range(3)), crack(3, shown=False)
    task = Segmenter.load().condition([support])
    assert min(iou(task.predict(picture).labels, mask) for picture, mask in queries) > 0.6
    assert not task.predict(empty[0]).labels.any()
    # Even a negative that is wrong, since it shows a crack that nobody marked.
    task = task.add(*empty).add(queries[0][0], empty[1])
    assert iou(task.predict(queries[1][0]).labels, queries[1][1]) > 0.6


@pytest.mark.slow
@pytest.mark.usefixtures("sam_download")
def test_the_readmes_command_finds_the_person_and_again_without_tracing(tmp_path):
    def run(out):
        code = "from fewshot_jax.commands.cli import main; main()"
        line = [sys.executable, "-c", code, *readme_command()[1:], "--probabilities", "--out", out]
        return subprocess.check_output(line, cwd=ROOT, env=env, stderr=subprocess.STDOUT, text=True)

    env = os.environ | {
        "FEWSHOT_CACHE": str(tmp_path),
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_LOG_COMPILES": "1",
        "JAX_PLATFORMS": "cpu",
    }
    first, second = run(tmp_path / "first"), run(tmp_path / "second")
    for step in ("encode_picture", "decode_prompt", "encode", "condition", "predict"):
        assert f"jit({step})" in first
        assert f"jit({step})" not in second
    assert not [*tmp_path.glob("jax/*")]  # A program from there could not be saved whole.
    check_results(tmp_path / "second")
    ours, again = (tmp_path / out / "probabilities/camera.npy" for out in ("first", "second"))
    assert ours.read_bytes() == again.read_bytes()


@pytest.mark.verify
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_when_installed_outside_the_checkout(source, tmp_path):
    def run(*arguments):
        subprocess.run(arguments, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""})

    uv, scripts = ROOT / ".tools/bin/uv", tmp_path / "venv/bin"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path / "dist", ROOT)
        package = next(tmp_path.glob("dist/*.whl"))
    run(uv, "venv", "--python", sys.executable, "venv")
    run(uv, "pip", "install", "--python", scripts / "python", package)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run(scripts / "fewshot", *readme_command()[1:])
    check_results(tmp_path / "results")
    run(scripts / "python", "-m", "vat_jax.main", "--config=demo")
    assert json.loads((tmp_path / "runs/demo-fold0-1shot/report.json").read_text())["miou"] > 70
