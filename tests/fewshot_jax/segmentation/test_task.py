import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fewshot_jax.config import base_config, resolve
from fewshot_jax.data import loader
from fewshot_jax.data.episodes import Episode
from fewshot_jax.errors import InputError
from fewshot_jax.evaluation import evaluator
from fewshot_jax.models import limits
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Example, Variables
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation.examples import Truth, squash_mask
from fewshot_jax.segmentation.task import vote
from tests.fewshot_jax.segmentation.listed import Listed, segmentation


class Brightness:
    """A method that calls every bright pixel foreground."""

    def encode(self, variables, pictures):
        return variables.params * (pictures[..., 0] - 127.5)

    def condition(self, variables, features, masks, valid):
        return None

    def predict(self, variables, supports, features):
        return jnp.stack([jnp.zeros_like(features), features], -1)[:, :, None]


def example(bright_columns):
    """The query is 8 × 16, with its left half foreground and its top two rows void."""
    void = np.tile(np.arange(8)[:, None] < 2, (1, 16))
    mask = (np.arange(16) < 8) & ~void
    pictures = np.zeros((2, 4, 4, 3), np.uint8)
    pictures[1, :, :bright_columns] = 255
    truth = Truth(Episode(3, ("support",), ("query",)), [mask], [void])
    return Example(pictures, np.stack([squash_mask(mask, 4)] * 2), truth)


def task(**scoring):
    settings = resolve(base_config("brightness")).replace({"data.threads": 2})
    settings = settings.replace({f"eval.{key}": value for key, value in scoring.items()})
    return segmentation(settings)


def spread(scored):
    return Predictor.spread(Brightness(), scored.settings, devices.make_mesh())


def weights(gain=1.0):
    return Variables(np.float32(gain), {})


def evaluate(examples, gain=1.0, **scoring):
    scored = task(**scoring)
    return evaluator.evaluate(spread(scored).using(weights(gain)), scored, Listed(examples))


def logits(margins):
    return np.float32(np.stack([np.zeros_like(margins), margins], -1))


@pytest.mark.parametrize(
    ("votes", "rule", "expected"),
    [
        ([0, 1, 2, 3, 4], "paper", [0, 0, 0, 1, 1]),  # More than half of the four shots.
        ([0, 1, 2, 3, 4], "released", [0, 0, 1, 1, 1]),  # At least half of the most votes.
        ([0, 1, 2], "paper", [0, 0, 0]),
        ([0, 1, 2], "released", [0, 1, 1]),
        ([0, 0], "released", [0, 0]),
    ],
)
def test_k_shot_rules(votes, rule, expected):
    margins = np.where(np.arange(4)[:, None] < votes, 1.0, -1.0)[:, None]
    assert vote(margins, rule)[0].tolist() == expected


def test_the_mean_rule_averages_probabilities():
    probabilities = np.array([[0.99, 0.9999], [0.3, 0.2], [0.3, 0.2]])  # Means 0.53 and 0.47.
    margins = np.log(probabilities / (1 - probabilities))[:, None]
    assert vote(margins, "mean")[0].tolist() == [True, False]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [6, 0, 0, 6]),
        ({"ignore_void": False}, [6, 2, 0, 8]),
        ({"size": "original"}, [48, 0, 0, 48]),
        ({"size": "32", "ignore_void": False}, [384, 128, 0, 512]),
    ],
)
def test_scoring_size_and_void(settings, expected):
    (row,) = evaluate([example(2)], **settings).rows
    assert [row[name] for name in ("tp", "fp", "fn", "tn")] == expected


def test_scales_are_run_apart_and_their_logits_averaged():
    scored = task(scales=(0.7, 1.0, 1.3), ignore_void=False)
    pictures = np.zeros((jax.device_count(), 1, 512, 512, 3), np.uint8)
    masks = pictures[..., 0] > 0
    scores = spread(scored).using(weights()).answer(pictures, masks, masks[..., 0, 0], pictures)
    assert [x.shape[-2] for x in scores] == [358, 512, 665]

    outvoted = [logits(np.full((1, 1, side, side), m)) for side, m in [(2, -1), (4, 3), (6, -1)]]
    (row,) = scored.rows(outvoted, example(0))
    assert row["tp"] + row["fp"] == 16


@pytest.mark.parametrize("per_device", [1, 3, 8])
def test_every_episode_counts_once_whatever_the_batch(per_device):
    rows, sheet = evaluate([example(n) for n in range(5)], batch_size=per_device)
    assert [(row["episode"], row["tp"] + row["fp"]) for row in rows] == [
        (n, 3 * n) for n in range(5)
    ]
    assert sheet.shape == (5 * 248, 4 * 228, 3)


def test_an_episode_with_fewer_supports_is_padded_and_the_padding_has_no_vote():
    short = example(4)._replace(absent=2)
    batch = loader.collate([short], shots=3)
    assert batch.valid.tolist() == [[True, False, False, True]]
    assert batch.pictures.max((2, 3, 4)).tolist() == [[0, 0, 0, 255]]

    margins = np.array([1.0, -1.0, -1.0]).reshape(1, 3, 1, 1)
    (row,) = task(ignore_void=False, vote="paper").rows([logits(margins)], short)
    assert row["tp"] + row["fp"] == 16


def test_a_model_that_gives_nan_is_not_scored_as_background():
    with pytest.raises(InputError, match="not finite"):
        evaluate([example(2)], gain=np.nan)


def test_a_model_that_does_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "capacity", lambda: 10)
    with pytest.raises(InputError, match="GiB of memory"):
        evaluate([example(2)])


def test_other_weights_and_batches_compile_nothing_again(caplog):
    scored, examples = task(), Listed([example(2)] * 3)
    predictor = spread(scored)
    with jax.log_compiles():
        found = [evaluator.evaluate(predictor.using(weights(g)), scored, examples) for g in (1, -1)]
    assert [evaluation.rows[2]["tp"] for evaluation in found] == [6, 0]
    assert caplog.text.count("Finished XLA compilation") == 3


def test_timing_compiles_nothing_and_is_per_episode(caplog, monkeypatch):
    scored, examples = task(batch_size=2), Listed([example(2)] * 6 * jax.device_count())
    predictor = spread(scored)
    evaluator.evaluate(predictor.using(weights()), scored, examples)
    with jax.log_compiles():
        evaluator.cost(predictor, weights(), scored, examples)
    assert "Compiling" not in caplog.text
    monkeypatch.setattr(evaluator.timeit, "repeat", lambda *_, **__: [9.0, 1.0, 3.0])
    timing = evaluator.cost(predictor, weights(), scored, examples)["timing"]
    assert timing["seconds_per_episode"] == 3 / (2 * jax.device_count())


def test_a_batch_starts_before_the_one_before_it_is_fetched(monkeypatch):
    events, answer, fetch = [], Predictor.answer, devices.own_share
    monkeypatch.setattr(Predictor, "answer", lambda *a: events.append("start") or answer(*a))
    monkeypatch.setattr(devices, "own_share", lambda x: events.append("fetch") or fetch(x))
    evaluate([example(2)] * 3 * jax.device_count())
    assert events == ["start", "start", "fetch", "start", "fetch", "fetch"]
