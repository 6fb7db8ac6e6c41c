"""Commands answer --help, a wrong flag and a bad input before they import anything slow."""

import json
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]

CLI = "fewshot_jax.commands.cli"
MAINS = [f"{path.parent.name}.main" for path in sorted(ROOT.glob("*/main.py"))]
COMMANDS = [
    CLI,
    *(f"{CLI} {e.name}" for e in sorted(metadata.entry_points(group="fewshot_jax.commands"))),
    *MAINS,
    "launch.sweep",
    "launch.tpu",
]
CONFIGS = [path.stem for path in sorted(ROOT.glob("configs/[!_]*.py"))]
SEGMENT = f"{CLI} segment --out out --support"
CLICK = f"{CLI} segment --out out --click picture.png"
MATCH = f"{CLI} match --out out --model bundled --keypoints"
ANSWERS = {  # A part of each line's answer.
    **{f"{command} --help": "usage:" for command in COMMANDS},
    **{f"{command} --hepl": "rror" for command in COMMANDS},
    **{f"{main} --config=gone.py": "There is no config" for main in MAINS},
    **{
        f"{CLI} fit --topology=v5e:2x2 --config={name} --config.sede=1": "mean --config.seed?"
        for name in CONFIGS
    },
    "vat_jax.main --config=pascal --config.model.haeds=2": "mean --config.model.heads?",
    "vat_jax.main --config=pascal --config.seed=one": "must be a whole number",
    "vat_jax.main --config=pascal --model=gone": "holds no model",
    "vat_jax.main --config=pascal --config.data.root=gone": "folder gone does not exist",
    "vat_jax.main --config=custom --config.data.root=.,gone": "folder gone does not exist",
    "taft_jax.main --config=taft_pascal --mode=eval": "holds no model",
    f"{SEGMENT} gone.png mask.png picture.png": "gone.png cannot be opened",
    f"{SEGMENT} picture.png text.png picture.png": "text.png does not decode",
    f"{SEGMENT} huge.pbm mask.png picture.png": "past the limit",
    f"{SEGMENT} picture.png mask.png gone.png": "no picture to segment",
    f"{SEGMENT} picture.png mask.png text.png": "text.png does not decode",
    f"{SEGMENT} picture.png mask.png huge.pbm": "past the limit",
    f"{SEGMENT} picture.png mask.png picture.png --model gone": "holds no model",
    f"{CLICK} 1,1 --click mask.png 5,32 picture.png": "point 5,32 is outside mask.png",
    f"{CLICK} 1,1 --box mask.png 9,9,4,20 picture.png": "box 9,9,4,20 is empty",
    f"{CLICK} 1,1 --click gone.png 1,1 picture.png": "gone.png cannot be opened",
    f"{MATCH} points.csv picture.png huge.pbm": "past the limit",
    f"{MATCH} gone.csv picture.png picture.png": "gone.csv",
    f"{MATCH} points.csv picture.png picture.png --model gone": "holds no model",
}

_RUN_ALL = """
import contextlib, io, json, runpy, sys

SLOW = "jax flax optax orbax grain tensorflow_datasets matplotlib torch scipy.special scipy.sparse"

class Forbid:
    def find_spec(name, *_):
        if name in SLOW.split():
            sys.exit(f"It imports {name}.")

sys.meta_path.insert(0, Forbid)
answers = []
for sys.argv in json.load(sys.stdin):
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        try:
            scope = runpy.run_module(sys.argv[0], run_name="__main__")
            scope["main"]()  # `fewshot` is a script, whose module only defines this.
        except SystemExit as end:
            print(end)
    answers.append(said.getvalue())
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """All lines run in one fresh process, where a slow import ends the command."""
    folder = tmp_path_factory.mktemp("inputs")
    Image.new("RGB", (32, 32), "red").save(folder / "picture.png")
    Image.linear_gradient("L").point(lambda x: 255 * (x > 127)).resize((32, 32), 0).save(
        folder / "mask.png"
    )
    (folder / "text.png").write_text("no picture")
    (folder / "huge.pbm").write_text("P4 9000 9000 ")
    (folder / "points.csv").write_text("x,y\n1,2\n")
    code = f"import sys; sys.path.append({str(ROOT)!r}){_RUN_ALL}"  # launch/ is not installed.
    lines = json.dumps([*map(shlex.split, ANSWERS)])
    said = subprocess.check_output([sys.executable, "-c", code], input=lines, cwd=folder, text=True)
    return dict(zip(ANSWERS, json.loads(said), strict=True))


def test_no_answer_waits_for_jax(answers):
    wrong = {
        line: answers[line]
        for line, expected in ANSWERS.items()
        if expected not in answers[line] or "It imports" in answers[line]
    }
    assert not wrong
