import functools
import json
import shutil

import jax
import numpy as np
import pytest

from fewshot_jax.config import flags, resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import limits, methods, model_folder
from tests import tiny
from tests.fewshot_jax.inference.fakes import RED, Colours, bands, segmenter
from tests.limits import capped

COMMAND = ["-c", "from fewshot_jax.commands import cli; cli.main()", "segment", "examples/photos"]
SUPPORT = ["--support", "examples/astronaut.jpg", "examples/astronaut_mask.png"]


def edit(folder, key, value):
    document = json.loads((folder / "config.json").read_text())
    *sections, name = key.split(".")
    functools.reduce(dict.get, sections, document["config"])[name] = value
    (folder / "config.json").write_text(json.dumps(document))


def huge(value):
    return jax.tree.map(lambda number: type(number)(100_000), value)


def test_every_number_of_a_model_has_a_limit(tmp_path):
    settings = model_folder.read_card(tiny.RELEASED).settings.select()
    numbers = {
        key: value
        for key, value in settings.items()
        if key.startswith(("image_size", "model."))
        and type(jax.tree.leaves(value)[0]) in (int, float)
    }
    assert len(numbers) > 15
    changes = [(key, huge(value)) for key, value in numbers.items()]
    changes += [("image_size", 0), ("model.depths", [1] * 65), ("model.window", 9)]
    for key, value in changes:
        shutil.copy(tiny.RELEASED / "config.json", tmp_path)
        edit(tmp_path, key, value)
        with pytest.raises(InputError, match=rf"{key} in .*config\.json .*(limit of|from \d+ to)"):
            model_folder.read_card(tmp_path)


def test_no_run_makes_a_model_that_would_be_refused():
    config = flags.load_config("pascal")
    config.model.decoder.depth = 33
    with pytest.raises(InputError, match="from 0 to 32"):
        methods.build(resolve(config))


@pytest.mark.parametrize("step", ["encode", "condition", "predict"])
def test_a_step_that_cannot_fit_is_refused_before_any_runs(step, monkeypatch):
    method, real = Colours(), getattr(Colours, step)

    def greedy(self, variables, *inputs):
        square = jax.numpy.arange(2**20) * variables.params["margin"]
        extra = jax.numpy.sort(square[:, None] + square).sum()  # 4 TiB.
        return jax.tree.map(lambda x: x + extra, real(self, variables, *inputs))

    monkeypatch.setattr(Colours, step, greedy)
    with pytest.raises(InputError, match=r"needs [\d,]{5,}\.\d GiB of memory"):
        segmenter(method).condition([(bands(RED), bands(1, 0))])
    jax.effects_barrier()
    assert not method.encoded


def test_attention_counts_though_the_compiler_fuses_it_away(monkeypatch):
    attend = jax.jit(lambda x: jax.lax.map(lambda y: jax.nn.softmax(y @ y.mT) @ y, x))
    tokens = jax.ShapeDtypeStruct((1, 2, 2**14, 8), "f4")  # Its weights take 2 GiB.
    monkeypatch.setattr(limits, "capacity", lambda: 1.9 * limits.GIB)
    with pytest.raises(InputError, match=r"needs 2\.0 GiB"):
        limits.check_memory(attend, tokens)
    monkeypatch.setattr(limits, "capacity", lambda: 7 * limits.GIB)
    assert limits.check_memory(attend, tokens) == tokens


def test_a_containers_cap_is_the_capacity(tmp_path, monkeypatch):
    cap = tmp_path / "memory.max"
    monkeypatch.setattr(limits, "_CONTAINER_CAPS", [cap])
    if jax.default_backend() != "cpu":
        pytest.skip("An accelerator has its own memory")
    cap.write_text("max\n")
    assert limits.capacity() > 2**28
    cap.write_text("1000000\n")
    assert limits.capacity() == 1_000_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        pytest.param({"image_size": 100_000}, "from 32 to 4096", marks=pytest.mark.slow),
        # Two heads' attention, on 292² + 1 tokens.
        pytest.param({"image_size": 4088}, "needs 54.2 GiB", marks=pytest.mark.slow),
        pytest.param(
            {"model.grids": [128], "model.decoder.grids": [1024]},
            "GiB of memory",
            marks=pytest.mark.verify,
        ),
    ],
)
def test_the_command_refuses_a_huge_model_within_a_cap(changes, message, tmp_path):
    config = tiny.config("lite", tiny.LITE, model__vcm=(((4, 1, 1, 2),),), model__depths=(2,))
    config.model.window = 2
    shapes = methods.shapes(methods.build(config := resolve(config)), config)
    variables = jax.tree.map(lambda x: np.zeros(x.shape, "f4"), shapes)
    model_folder.save(tmp_path, model_folder.ModelCard(config, [], "last", 0), variables)
    for key, value in changes.items():
        edit(tmp_path, key, value)
    arguments = [*COMMAND, *SUPPORT, "--model", tmp_path, "--out", tmp_path / "out"]
    assert message in capped(*arguments, megabytes=2000, seconds=40, status=1)
