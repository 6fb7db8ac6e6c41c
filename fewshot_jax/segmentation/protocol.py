"""States how a score was measured. Protocol moves scores more than most methods do."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fewshot_jax.config.settings import OWN_PROTOCOLS, PROTOCOLS, Settings
from fewshot_jax.data.splits import Split
from fewshot_jax.evaluation import overlap
from fewshot_jax.evaluation.protocol import Departures, stated
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.segmentation import examples

# The sides at which VAT's paper scores, and RePRI's. The other protocols name their own.
_INPUT_SIZES = {"pascal": 473, "coco": 417, "fss": 473, "coco_to_pascal": 417}
_INPUT_SIZES |= dict.fromkeys(OWN_PROTOCOLS, 400)
_PATNET = (*OWN_PROTOCOLS, "fss")  # What it tests on.


def describe(
    settings: Settings,
    split: Split,
    card: ModelCard,
    shots: Sequence[int],
    pictures: Collection[str] = (),
) -> dict[str, Any]:
    """Takes the number of supports in each episode, and any `pictures` in place of the split's."""
    scoring, lists, records = settings.eval, split.lists, split.records
    data_set = {records.picture_digest(id_) for id_ in records.digests}
    copies = grouped((lists.original(id_), records.picture_digest(id_)) for id_ in records.digests)
    ids = pictures or [line.id for line in lists.lines]
    tested = {id_: {*copies[lists.original(id_)]} for id_ in ids}
    seen = overlap.find(card, [*lists.names.values()], [*tested.values()], data_set, split.unnamed)
    overlap.warn(seen.classes)
    episodes, short = len(shots), sum(count < scoring.shots for count in shots)
    departures = {
        **_in_scoring(settings, split, episodes),
        f"{short} episodes have under {scoring.shots} supports": short,
        **_in_training(settings, card, seen, lists.published),
    }
    # Which of its pictures these have depends on the fold.
    by_fold = lists.published or split.masks == "synthetic"
    keys = ("seed", "shots", "queries", "vote", "scales", "size", "ignore_void", "resize")
    return {
        "name": scoring.protocol,
        **stated(settings, card, seen, episodes, departures),
        "fold": settings.fold,
        "lists": "published" if lists.published else "made from the masks",
        "masks": split.masks,
        "data_set": None if by_fold else records.digest[:12],
        "episode_source": Path(scoring.episode_file or scoring.sampler).name,
        **{key: getattr(scoring, key) for key in keys},
        "drop_test_classes": card.settings.data.drop_test_classes,
    }


def _in_scoring(settings: Settings, split: Split, episodes: int) -> Departures:
    """Returns what keeps these episodes and counts from being the paper's."""
    if split.masks == "synthetic":
        return {"the scenes are synthetic": True}
    if settings.data.name not in _INPUT_SIZES:
        return {"the data is not a benchmark": True}
    scoring, used = settings.eval, vars(settings.eval)
    expected: dict[str, Any] = PROTOCOLS[scoring.protocol] | {"seed": 0}
    if scoring.shots > 1:
        expected["vote"] = "released"
    paper_side = expected.pop("size").replace("input", str(_INPUT_SIZES[settings.data.name]))
    side = scoring.size.replace("input", str(settings.image_size))
    count, drawn = examples.protocol_count(scoring.sampler, split), split.masks.endswith(".json")
    name, own = settings.data.name, OWN_PROTOCOLS.get(settings.data.name, scoring.protocol)
    unfolded = name == "pascal" and settings.data.split == "pictures"
    return {
        "all of PASCAL's classes are scored, not a fold's": unfolded,
        f"eval.protocol is {scoring.protocol}, not {own}": scoring.protocol != own,
        f"PATNet does not test on {name}": own == "patnet" and name not in _PATNET,
        "the classes are RePRI's, but the episodes are drawn as on PASCAL-5i": name
        == "coco_to_pascal",
        **{f"eval.{k} is {used[k]}, not {v}": used[k] != v for k, v in expected.items()},
        f"scored at size {side}, not {paper_side}": side != paper_side,
        "the lists are made from this folder's masks": not split.lists.published,
        "the masks are drawn from COCO's JSON, not the authors' PNGs": drawn,
        "the episodes come from a file": scoring.episode_file,
        f"{episodes} episodes, not {count}": episodes != count and not scoring.episode_file,
    }


def _in_training(
    settings: Settings, card: ModelCard, seen: overlap.Overlap, published: bool
) -> Departures:
    data, name = card.settings.data, settings.data.name
    patnet = name in _PATNET and OWN_PROTOCOLS.get(name, settings.eval.protocol) == "patnet"
    source = "pascal" if patnet else name.removesuffix("_to_pascal")
    same = data.name == source or card.step == 0
    # PATNet trains on all of PASCAL, although FSS-1000 tests on its buses.
    from_pascal = patnet and data.name == source and card.step != 0
    return {
        f"the model was trained on {data.name}": not same,
        "the model was trained on a fold of PASCAL, not on all its classes": from_pascal
        and data.split != "pictures",
        "training dropped the pictures that show a test class": data.drop_test_classes,
        "the model's training classes are unknown": not overlap.knows_classes(card),
        f"the model was trained on the test classes {', '.join(seen.classes)}": seen.classes
        and not from_pascal,
        # Pictures that a benchmark's own lists share are part of its protocol.
        seen.about_pictures(): seen.pictures and not (published and same),
    }
