"""States how a score was measured. Protocol moves scores more than most methods do."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import ADJUSTABLE_KEYS, PROTOCOLS, flatten
from fewshot_jax.data.splits import Split
from fewshot_jax.evaluation import overlap, report
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation import examples

# The sides at which VAT's paper scores. TAFT's protocol names its own.
_INPUT_SIZES = {"pascal": 473, "coco": 417, "fss": 473}
# What products of float32 numbers are really computed in, by platform and `precision`.
_ROUNDED = {
    ("gpu", "default"): "TF32",
    ("gpu", "high"): "TF32",
    ("tpu", "default"): "bfloat16",
    ("tpu", "high"): "three passes of bfloat16",
}


def describe(config: ConfigDict, split: Split, card: ModelCard, episodes: int) -> dict[str, Any]:
    settings, lists, records = config.eval, split.lists, split.records
    data_set = {records.picture_digest(id_) for id_ in records.digests}
    copies: dict[str, set[str]] = {}
    for id_ in records.digests:
        copies.setdefault(lists.original(id_), set()).add(records.picture_digest(id_))
    tested = {id_: copies[lists.original(id_)] for id_, _ in lists.lines}
    seen = overlap.find(card, [*lists.names.values()], [*tested.values()], data_set)
    overlap.warn(seen.classes)
    computed, unlike = computation(config, card)
    deviations = [
        *_in_scoring(config, split, episodes),
        *_in_training(config, card, seen, lists.published),
        *unlike,
    ]
    # Which of its pictures these have depends on the fold.
    by_fold = lists.published or split.masks == "synthetic"
    stated = ("seed", "shots", "queries", "vote", "scales", "size", "ignore_void")
    return {
        "name": settings.protocol,
        "published": not deviations,
        "deviations": deviations,
        "benchmark": config.data.name,
        "fold": config.fold,
        "lists": "published" if split.lists.published else "made from the masks",
        "masks": split.masks,
        "data_set": None if by_fold else records.digest[:12],
        "episode_source": Path(settings.episode_file or settings.sampler).name,
        "episodes": episodes,
        **{key: settings[key] for key in stated},
        **computed,
        "drop_test_classes": card.config.data.drop_test_classes,
        "checkpoint": card.checkpoint,
        **seen.stated(),
    }


def computation(config: ConfigDict, card: ModelCard) -> tuple[dict[str, Any], list[str]]:
    """States how any task's model was run, and lists how that departs from the papers."""
    arithmetic = config.dtype
    if arithmetic == "float32":
        arithmetic = _ROUNDED.get((devices.platform(), config.precision), arithmetic)
    own, used = flatten(card.config), flatten(config)
    adjusted = {key: used[key] for key in ADJUSTABLE_KEYS if used.get(key) != own.get(key)}
    stated = {key: config[key] for key in ("image_size", "dtype", "precision")}
    return stated | {"arithmetic": arithmetic, "adjusted": adjusted}, [
        *(
            f"{key} is {value}, not the model's own {own.get(key)}"
            for key, value in adjusted.items()
        ),
        *report.rounding(arithmetic),
    ]


def _in_scoring(config: ConfigDict, split: Split, episodes: int) -> list[str]:
    """Lists what keeps these episodes and counts from being the paper's."""
    if split.masks == "synthetic":
        return ["the scenes are synthetic"]
    if config.data.name not in _INPUT_SIZES:
        return ["the data is not a benchmark"]
    settings = config.eval
    expected = PROTOCOLS[settings.protocol] | {"seed": 0}
    if settings.shots > 1:
        expected["vote"] = "released"
    paper_side = _side(str(expected.pop("size")), _INPUT_SIZES[config.data.name])
    side, count = (
        _side(settings.size, config.image_size),
        examples.protocol_count(settings.sampler, split),
    )
    departures = {
        **{f"eval.{k} is {settings[k]}, not {v}": settings[k] != v for k, v in expected.items()},
        f"scored at size {side}, not {paper_side}": side != paper_side,
        "the lists are made from this folder's masks": not split.lists.published,
        "the masks are drawn from COCO's JSON, not the authors' PNGs": split.masks.endswith(
            ".json"
        ),
        "the episodes come from a file": settings.episode_file,
        f"{episodes} episodes, not {count}": episodes != count and not settings.episode_file,
    }
    return [text for text, applies in departures.items() if applies]


def _in_training(
    config: ConfigDict, card: ModelCard, seen: overlap.Overlap, published: bool
) -> list[str]:
    data = card.config.data
    departures = {
        f"the model was trained on {data.name}": data.name != config.data.name,
        "training dropped the pictures that show a test class": data.drop_test_classes,
        "the model's training classes are unknown": not overlap.knows_classes(card),
        f"the model was trained on the test classes {', '.join(seen.classes)}": seen.classes,
        # Pictures that a benchmark's own lists share are part of its protocol.
        seen.about_pictures(): seen.pictures and not (published and data.name == config.data.name),
    }
    return [text for text, applies in departures.items() if applies]


def _side(size: str, input_size: int) -> str:
    return str(input_size) if size == "input" else size
