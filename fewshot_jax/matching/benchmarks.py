"""The benchmarks of semantic correspondence: opening them, and stating how a score was measured."""

from collections.abc import Collection, Sequence
from typing import Any

from fewshot_jax.config import keys
from fewshot_jax.config.settings import Settings
from fewshot_jax.data import splits
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import require
from fewshot_jax.evaluation import overlap, protocol
from fewshot_jax.matching import pf_pascal, pf_willow, spair
from fewshot_jax.matching.config import check
from fewshot_jax.matching.records import PairRecords
from fewshot_jax.models.model_folder import ModelCard

BENCHMARKS = {"spair": spair, "pf_pascal": pf_pascal, "pf_willow": pf_willow}
_SIZE = 512  # At which the paper scores.


def open_splits(settings: Settings, *names: SplitName) -> list[PairRecords]:
    check(settings)
    keys.check("data.name", settings.data.name, BENCHMARKS)
    benchmark = BENCHMARKS[settings.data.name]
    root = splits.data_root(settings, benchmark.FOLDER)
    lists = {name: benchmark.read_pairs(settings, root, name) for name in names}
    for name, pairs in lists.items():
        require(pairs, f"The {name} list of {settings.data.name} has no pairs. Restore it.")
    # Own photos are read as `fewshot match` reads them. The others' keypoints are on stored pixels.
    as_shown = benchmark is pf_willow
    return [PairRecords(settings, root, pairs, as_shown) for pairs in lists.values()]


def length_rule(settings: Settings) -> str:
    chosen = settings.eval.length
    return BENCHMARKS[settings.data.name].LENGTH if chosen == "auto" else chosen


def describe(
    settings: Settings,
    card: ModelCard,
    classes: Sequence[str],
    pictures: Collection[str],
    episodes: int,
) -> dict[str, Any]:
    name, length, size = settings.data.name, length_rule(settings), settings.eval.size
    benchmark, trained_on = BENCHMARKS[name], card.settings.data.name
    side = str(settings.image_size) if size == "input" else size
    known = overlap.knows_classes(card)
    usual = "pf_pascal" if name == "pf_willow" else name
    seen = overlap.find(card, classes, [[digest] for digest in pictures], ())
    # The other benchmarks test on the classes that they train on, with other pairs.
    held_out = name == trained_on == "pf_willow"
    leaked = seen.classes if held_out else []
    overlap.warn(leaked)
    departures = {
        f"{episodes} pairs, not {benchmark.TEST_PAIRS}": episodes != benchmark.TEST_PAIRS,
        f"eval.length is {length}, not {benchmark.LENGTH}": length != benchmark.LENGTH,
        f"scored at size {side}, not {_SIZE}": side != str(_SIZE),
        f"the model was trained on {trained_on}, not {usual}": known and trained_on != usual,
        "what the model was trained on is unknown": not known,
        f"the model was trained on the test classes {', '.join(leaked)}": leaked,
        # Pictures that a benchmark's own lists share are part of its protocol.
        seen.about_pictures(): seen.pictures and (held_out or trained_on != usual),
    }
    own = {key: getattr(settings.eval, key) for key in ("alphas", "size", "seed")}
    return protocol.stated(settings, card, seen, episodes, departures) | own | {"length": length}
