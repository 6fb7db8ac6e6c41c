"""Writes this folder's data with the released code. README.md says how to run it."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
from PIL import Image

from fewshot_jax import Segmenter, backbones, cli, command, flags, methods, model_folder, tensors
from fewshot_jax.config import flatten, resolve
from fewshot_jax.data.records import Record, Records, Source
from fewshot_jax.training.checkpoints import Checkpoints
from launch import sweep, tpu
from tests import tiny
from tests.fewshot_jax.matching import folders

HERE, RELEASE = Path(__file__).absolute().parent, Path.cwd()
_VAT = [*tiny.VAT, "--config.model.window=2"]
MODELS = {
    "vat": ("demo", _VAT),
    "taft": ("taft_demo", tiny.TAFT),
    "lite": ("lite", [*tiny.LITE, "--config.backbone.by_reference=false"]),
    "matching": ("pf_willow_small", folders.TINY),
}
STOP = 3
_RUN = [
    *("--config.train.steps=6", "--config.train.batch_size=2", "--config.train.micro_batch=None"),
    *("--config.train.log_every=1", "--config.train.checkpoint_every=1"),
    *("--config.optimizer.learning_rate=2e-3", "--config.model.decoder.dropout=0.1"),
    *("--config.eval.episodes=6", "--config.eval.validation_episodes=6"),
    *("--config.eval.batch_size=1", "--config.data.threads=1"),
]
_OWN = ["--config=custom", "--model=models/vat", *_RUN, "--config.train.eval_every=0"]
_APART = ["--config.data.root=data/apart", "--config.data.prepared=prepared/apart"]
COMMANDS = {
    "scenes": [
        *("--config=demo", *_VAT, *_RUN, "--config.backbone.weights=backbone.safetensors"),
        *("--config.model.foreground_weight=7", "--config.train.eval_every=1"),
    ],
    "by_class": [*_OWN, *_APART],
    "by_picture": [*_OWN, *_APART, "--config.data.split=pictures"],
    "mixed": [*_OWN, "--config.data.root=data/mixed"],
}


def patterned(shapes):
    """Weights that repeat with a prime period. Random ones would take 2 MB for each model."""
    pattern = np.random.RandomState(0).normal(size=127)

    def fill(name, leaf):
        values = np.resize(np.roll(pattern, sum(name.encode())), leaf.shape)
        if name.endswith("kernel"):
            return (values / np.sqrt(np.prod(leaf.shape[:-1]))).astype("f4")
        return (name.endswith(("scale", "scale1", "scale2", "var")) + 0.1 * values).astype("f4")

    return tensors.map_by_name(fill, shapes)


def save(array, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def write_pictures():
    """In `apart` each picture shows one class, and in `mixed` two."""
    rng = np.random.RandomState(0)
    colours = {"red": (230, 30, 30), "green": (30, 230, 30), "blue": (30, 30, 230), "white": 240}

    def draw(*shown):
        picture = rng.randint(0, 160, (4, 5, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        ids = np.zeros((32, 40), np.uint8)
        for side, index in zip(rng.permutation(2), shown, strict=False):
            y, x = rng.randint(12), 20 * side + rng.randint(4)
            ids[y : y + 20, x : x + 16] = index + 1
            picture[ids == index + 1] = [*colours.values()][index]
        return picture, ids

    for index, name in enumerate(colours):
        for i in range(8):
            picture, ids = draw(index)
            save(picture, f"data/apart/{name}/{i}.png")
            save(ids > 0, f"data/apart/{name}/{i}_mask.png")
    for i in range(18):
        picture, ids = draw(*rng.choice(4, 2, replace=False))
        save(picture, f"data/mixed/JPEGImages/{i}.png")
        save(ids, f"data/mixed/SegmentationClass/{i}.png")
    Path("data/mixed/class_names.txt").write_text("\n".join(["_background_", *colours]))


def write_backbone():
    named = {}
    for path, leaf in tensors.flatten(patterned(backbones.shapes("tiny"))).items():
        name = tensors._rename(path, [*backbones.resnet.TORCH_NAMES, *tensors._TORCH_LEAVES])
        named[name] = np.ascontiguousarray(leaf.transpose(tensors._torch_axes(path, leaf.ndim)))
    safetensors.numpy.save_file(named, "backbone.safetensors")


def write_models():
    Path("answers").mkdir()
    support, query = ("data/apart/red/0.png", "data/apart/red/0_mask.png"), "data/apart/red/1.png"
    for name, (shipped, arguments) in MODELS.items():
        config = resolve(tiny.config(shipped, arguments))
        variables = patterned(methods.shapes(methods.build(config), config))
        card = model_folder.ModelCard(config, ["circle"], "last", 1)
        model_folder.save(Path("models", name), card, variables)
        if name != "matching":
            prediction = Segmenter.load(f"models/{name}").condition([support]).predict(query)
            np.save(f"answers/{name}.npy", prediction.probabilities)
    cli.main(["segment", "--model=models/vat", "--support", *support, "--out=answers/vat", query])
    Path("points.csv").write_text("name,x,y\nnose,10,12\ntail,30,20\n")
    options = ["--model=models/matching", "--keypoints=points.csv", "--out=answers/matching"]
    cli.main(["match", *options, support[0], query])


def write_runs():
    def save_and_stop(self, step, *rest, save=Checkpoints.save):
        save(self, step, *rest)
        if step == STOP:
            signal.raise_signal(signal.SIGTERM)

    for name, arguments in COMMANDS.items():
        command.main("vat", [*arguments, f"--workdir=finished/{name}"])
        with mock.patch.object(Checkpoints, "save", save_and_stop), contextlib.suppress(SystemExit):
            command.main("vat", [*arguments, f"--workdir=stopped/{name}"])
    shutil.copytree("finished/scenes", "best")
    command.main("vat", [*COMMANDS["scenes"], "--workdir=best", "--config.eval.checkpoint=best"])
    shutil.copy("best/report.json", "answers/best.json")
    shutil.rmtree("best")
    cli.main(["compare", "finished/scenes", "finished/by_class", "--out=answers/compare"])
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=2))


def write_records():
    """Two pictures with overlapping masks and some void, under a fingerprint without paths."""
    y, x = np.indices((32, 40))

    def read(id_):
        return Record(Path(f"data/apart/{id_}/0.png").read_bytes(), {3: x < 9, 5: y < 7}, x > y + 9)

    Records(Source("pinned", ["red", "blue"], read, "1"), Path("prepared/pinned").absolute())


def trim():
    """Drops what nothing reads back, and the folder's own path from Orbax's markers."""
    best = json.loads(Path("answers/best.json").read_text())["step"]
    kept = (f"finished/scenes/checkpoints/{best}", "finished/scenes/checkpoints/6")
    kept += ("finished/by_class/checkpoints/6", *(f"stopped/{n}/checkpoints/3" for n in COMMANDS))
    for name in COMMANDS:
        shutil.copy(f"finished/{name}/metrics.jsonl", f"answers/{name}.jsonl")
    for path in (
        *(path for path in Path().glob("*/*/checkpoints/*") if str(path) not in kept),
        *("finished/by_picture", "finished/mixed", *Path().glob("finished/*/pictures")),
    ):
        shutil.rmtree(path, ignore_errors=True)
    for path in Path("answers").glob("[cm]*/*.png"):
        path.unlink()
    for path in Path().rglob("commit_success.txt"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def manual():
    """Returns the flags, keys and configs of the release that its manual mentions."""
    pages = [RELEASE / "README.md", *sorted(RELEASE.glob("docs/*.md"))]
    text = "".join(page.read_text() for page in pages)

    def shown(main, *arguments):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            main([*arguments, "--help"])
        found = {*re.findall(r"^  (--[a-z][a-z-]*)", out.getvalue(), re.MULTILINE)}
        return " ".join(sorted(found & {*re.findall(r"--[a-z][a-z-]*", text)}))

    def keys(config):
        words = {word.removeprefix("config.") for word in re.findall(r"\w+(?:\.\w+)*", text)}
        short = {*re.findall(r"`([\w.]+)", text)}
        every = flatten(flags.load_config(config))
        return " ".join(k for k in every if k in words or k.partition(".")[2] in short)

    commands = ("compare", "convert", "episodes", "fit", "match", "segment")
    return {
        "flags": {
            **{f"fewshot_jax.cli {name}": shown(cli.main, name) for name in commands},
            **{f"launch.tpu {name}": shown(tpu.main, name) for name in tpu.ACTIONS},
            "launch.sweep": shown(sweep.main),
        },
        "keys": {name: keys(name) for name in ("pascal", "taft_pascal", "spair")},
        "configs": sorted(path.stem for path in RELEASE.glob("configs/[!_]*.py")),
        "variables": sorted({*re.findall(r"FEWSHOT_[A-Z]+", text)}),
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    (HERE / "manual.json").write_text(json.dumps(manual(), indent=2) + "\n")
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        os.environ["FEWSHOT_CACHE"] = cache
        os.chdir(folder)
        with mock.patch("socket.gethostname", return_value="host"):  # It names the event files.
            write_pictures()
            write_backbone()
            write_models()
            write_runs()
            write_records()
        trim()
        with tarfile.open(HERE / "files.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
