import json

import jax
import numpy as np
import pytest

from fewshot_jax import Segmenter
from fewshot_jax.commands.convert.converter import Origin
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.layers import cross_entropy
from fewshot_jax.models import methods
from hsnet_jax import convert
from tests import filled, tiny
from tests.fewshot_jax import painter


def config(**values):
    return tiny.config("hsnet_pascal_small", tiny.HSNET, **values)


def test_the_loss_weighs_the_labelled_pixels_of_the_vote_that_prediction_casts():
    method, variables = filled.build(config())
    batch = filled.with_features(method, variables, tiny.batch(episodes=2, shots=2))
    pair = jax.tree.map(lambda x: x[:, 1:], batch).replace(shots=1)
    pair = pair.replace(void=~pair.masks & (pair.pictures[..., 1] > 128))

    @jax.jit
    def both(variables):
        shots, query = (
            jax.tree.map(lambda f, s=s: f[:, s], batch.features) for s in (slice(2), slice(2, 3))
        )
        supports = method.condition(variables, shots, batch.masks[:, :2], batch.valid[:, :2])
        votes = method.predict(variables, supports, query)[:, 0]
        losses = [cross_entropy(votes[:, k], batch.masks[:, 2]) for k in range(2)]
        return losses, method.loss(*variables, pair, None)[0]

    losses, loss = jax.device_get(both(variables))
    first, second = (np.mean(x * (1 + 3 * pair.masks[:, 1]) * ~pair.void[:, 1]) for x in losses)
    assert loss == pytest.approx(second, rel=1e-5)
    assert loss != pytest.approx(first, rel=1e-4)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"model__levels": ("conv3", "late")}, "Choose from conv2"),
        ({"model__levels": ("conv3",)}, "a tuple for each"),
        ({"model__channels": (8, 8)}, "an entry for each"),
        ({"model__channels": (6,)}, "multiples of 4"),
        ({"model__kernels": ((3,), (4,))}, "must be odd"),
        ({"model__strides": ((4,), (4,))}, "one support grid"),
        ({"train__shots": 2}, "one support and one query"),
    ],
)
def test_what_it_cannot_run_is_refused(values, cause):
    settings = resolve(config(**values))
    with pytest.raises(InputError, match=cause):
        methods.shapes(methods.build(settings), settings)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_authors_log_gives_the_benchmark_and_fold(tmp_path, ending):
    arguments = {"benchmark": "coco", "logpath": "fold: 1", "fold": 3, "backbone": "resnet50"}
    lines = [f"| {key:>20}: {value:<24}" for key, value in arguments.items()]
    (log := tmp_path / "log.txt").write_text("\n".join(["", *lines]), "utf-8-sig", newline=ending)
    assert convert.find_origin(log) == Origin("coco", 3, 400)


def test_a_log_may_lack_the_fold_but_not_the_benchmark(tmp_path):
    log = tmp_path / "log.txt"
    for text in ("benchmark: lvis", "benchmark: coco\nfold: 4", "benchmark: coco\nfold: 01"):
        with pytest.raises(InputError, match="must say what the model was trained on"):
            convert.find_origin(log)
        log.write_text(text)
    with pytest.raises(InputError, match="must say"):
        convert.find_origin(log)
    log.write_text("benchmark: coco")
    assert convert.find_origin(log) == Origin("coco", None, 400)


@pytest.mark.slow
def test_a_whole_run_learns_and_its_model_segments(tmp_path):
    flags = ("--config.train.steps=30", "--config.optimizer.learning_rate=0.01")
    report = painter.run(tmp_path, "--config=hsnet_pascal_small", *tiny.HSNET, *flags, of="hsnet")
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    losses = [line["loss"] for line in lines if "loss" in line]
    assert report["method"] == "hsnet"
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:3])

    batch = tiny.batch()
    task = Segmenter.load(tmp_path).condition([(batch.pictures[0, 0], batch.masks[0, 0])])
    assert task.predict(batch.pictures[0, 1]).labels.shape == (32, 32)
