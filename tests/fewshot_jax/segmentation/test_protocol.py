import pytest

from fewshot_jax.config import resolve
from fewshot_jax.data import coco, pascal
from fewshot_jax.data.splits import Line, Lists, Split
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation import protocol
from tests import tiny


class Pictures:
    """Records in which a picture's digest is its id."""

    digest, digests = "0" * 64, dict.fromkeys(["test1", "test2", "own"])
    picture_digest = staticmethod(str)


def split_of(names, published=True, masks="Aug"):
    return Split(Lists(names, [Line("test1", 0), Line("test2", 0)], {}, published), Pictures, masks)


def describe(
    name="pascal",
    flags="",
    episodes=1000,
    published=True,
    masks="Aug",
    trained=("cat",),
    pictures=("other",),
    tested=pascal.CLASSES[:5],
):
    config = resolve(tiny.config(name, flags.split()))
    card = ModelCard(config, list(trained), "last", 1, None, frozenset(pictures))
    split = split_of(dict(enumerate(tested)), published, masks)
    return protocol.describe(config, split, card, [config.eval.shots] * episodes)


def test_each_papers_protocol_is_published_for_either_method():
    assert describe()["published"]
    assert describe("taft_pascal", episodes=30_000)["published"]
    assert describe("taft_pascal", "--config.eval.protocol=vat --config.eval.size=473")["published"]
    assert describe("pascal", "--config.eval.protocol=taft", episodes=30_000)["published"]


@pytest.mark.parametrize(
    ("change", "deviation"),
    [
        ({"episodes": 4}, "4 episodes, not 1000"),
        ({"published": False}, "the lists are made from this folder's masks"),
        ({"masks": "instances_val2014.json"}, "the masks are drawn from COCO's JSON"),
        ({"trained": ["bird", "cat"]}, "the model was trained on the test classes bird"),
        ({"flags": "--config.eval.ignore_void=false"}, "eval.ignore_void is False, not True"),
        ({"flags": "--config.eval.size=original"}, "scored at size original, not 473"),
        ({"flags": "--config.image_size=256"}, "scored at size 256, not 473"),
        ({"flags": "--config.shots=5 --config.eval.vote=mean"}, "eval.vote is mean"),
        ({"trained": ["(unknown)", "cat"]}, "the model's training classes are unknown"),
        ({"trained": []}, "the model's training classes are unknown"),
        ({"flags": "--config.eval.seed=1"}, "eval.seed is 1, not 0"),
        ({"flags": "--config.eval.episode_file=mine.txt"}, "the episodes come from a file"),
        ({"flags": "--config.data.drop_test_classes"}, "training dropped the pictures"),
        ({"flags": "--config.dtype=bfloat16 --config.precision=highest"}, "computed in bfloat16"),
    ],
)
def test_any_departure_is_named(change, deviation):
    described = describe(**change)
    assert not described["published"]
    (stated,) = described["deviations"]
    assert stated.startswith(deviation)


@pytest.mark.parametrize(
    ("platform", "precision", "arithmetic"),
    [
        ("cpu", "default", "float32"),
        ("gpu", "default", "TF32"),
        ("gpu", "high", "TF32"),
        ("gpu", "highest", "float32"),
        ("tpu", "default", "bfloat16"),
        ("tpu", "high", "three passes of bfloat16"),
        ("tpu", "highest", "float32"),
    ],
)
def test_only_float32_is_the_published_protocol(monkeypatch, platform, precision, arithmetic):
    monkeypatch.setattr(devices, "platform", lambda: platform)
    described = describe(flags=f"--config.precision={precision}")
    assert described["arithmetic"] == arithmetic
    assert described["published"] == (arithmetic == "float32")


@pytest.mark.parametrize(
    ("trained", "tested", "pictures", "verdict"),
    [
        (["Cat"], "cat", ["other"], "seen classes"),
        (["Potted_Plant"], "potted plant", ["other"], "seen classes"),
        (["airplanes"], "Aeroplane", ["other"], "seen classes"),
        (["puppy"], "puppies", ["other"], "seen classes"),
        (["CAFÉ"], "cafe", ["other"], "seen classes"),
        (["(unknown)", "cat"], "cat", ["other"], "seen classes"),
        (["cat"], "cattle", ["other"], "unseen classes"),
        (["猫"], "犬", ["other"], "unseen classes"),
        ([], "cat", ["other"], "unknown"),
        (["(unknown)", "dog"], "unknown", ["other"], "unknown"),
        # Numbers and colours name a class only within one data set.
        (["cat"], "class 1", ["other"], "unknown"),
        (["#ff0000"], "cat", ["other"], "unknown"),
        (["class 1"], "class 1", ["other"], "unknown"),
        (["class 2"], "class 1", ["own", "other"], "unknown"),
        (["class 2"], "class 1", ["own"], "unseen classes"),
        (["class 1"], "class 1", ["own", "(unknown)"], "seen classes"),
    ],
)
def test_classes_are_unseen_only_with_evidence(trained, tested, pictures, verdict):
    assert describe(trained=trained, tested=[tested], pictures=pictures)["classes"] == verdict


@pytest.mark.parametrize(
    ("pictures", "stated"),
    [
        (["own"], ("unseen pictures", 0)),
        (["own", "(unknown)"], ("unknown", 0)),
        (["test2", "(unknown)"], ("seen pictures", 1)),
    ],
)
def test_pictures_that_the_model_trained_on_are_counted(pictures, stated):
    described = describe(pictures=pictures)
    assert (described["pictures"], described["seen_pictures"]) == stated
    assert described["published"]  # What its own lists share is part of a benchmark.
    named = describe(pictures=pictures, published=False)["deviations"]
    assert ("the model was trained on 1 of the 2 test pictures" in named) == bool(stated[1])


def test_a_coco_model_has_seen_every_pascal_class():
    split = split_of(dict(enumerate(pascal.CLASSES)))
    card = ModelCard(resolve(tiny.config("coco", [])), list(coco.CLASSES), "last", 1)
    described = protocol.describe(resolve(tiny.config("pascal", [])), split, card, [1] * 1000)
    assert described["seen_classes"] == list(pascal.CLASSES)
    assert described["deviations"][0] == "the model was trained on coco"


@pytest.mark.parametrize(
    ("source", "target", "deviations"),
    [
        ("name=pascal split=pictures", "data.name=isic", []),
        ("name=pascal split=pictures", "data.name=fss eval.protocol=patnet", []),
        ("name=pascal", "data.name=deepglobe", ["the model was trained on a fold of PASCAL"]),
        ("name=coco", "data.name=isic", ["the model was trained on coco", "the model was"]),
        (
            "name=pascal split=pictures",
            "data.name=isic eval.protocol=vat eval.size=400",
            ["eval.protocol is vat, not patnet"],
        ),
        (
            "name=pascal split=pictures",
            "eval.protocol=patnet",
            ["PATNet does not test on pascal", "the model was trained on the test classes bus"],
        ),
        (
            "name=pascal split=pictures",
            "data.name=custom eval.protocol=patnet",
            ["the data is not", "the model was trained on pascal", "the model was trained on the"],
        ),
        (
            "name=coco",
            "data.name=coco_to_pascal eval.size=417",
            ["the classes are RePRI's", "the model was trained on the test classes bus"],
        ),
    ],
)
def test_a_cross_domain_score_expects_its_own_source(source, target, deviations):
    trained = resolve(tiny.config("pascal", [f"--config.data.{x}" for x in source.split()]))
    scored = resolve(tiny.config("pascal", [f"--config.{x}" for x in target.split()]))
    card = ModelCard(trained, ["bus"], "last", 1)
    stated = protocol.describe(scored, split_of({0: "bus"}), card, [1] * 1000)["deviations"]
    assert [text[: len(x)] for text, x in zip(stated, deviations, strict=True)] == deviations


def test_all_twenty_classes_are_no_published_fold_even_without_training():
    settings = resolve(tiny.config("pascal", ["--config.data.split=pictures"]))
    card = ModelCard.untrained(settings)
    stated = protocol.describe(settings, split_of({0: "bus"}), card, [1] * 1000)
    assert stated["deviations"] == ["all of PASCAL's classes are scored, not a fold's"]
