"""PATNet's chest X-ray benchmark: lungs, from Kaggle's "Chest Xray Masks and Labels"."""

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import patnet
from fewshot_jax.data.splits import Split, SplitName

_ENDING = "_mask.png"
# PATNet's code reads only masks with that ending, which Shenzhen's have. It reads Montgomery's
# too once they are renamed.
PICTURES = 566, 704


def open_split(settings: Settings, split: SplitName) -> Split:
    folder = patnet.locate(settings, "LungSegmentation", f"masks/[!.]*{_ENDING}").parent
    masks = {p.name.removesuffix(_ENDING): p for p in sorted(folder.glob(f"[!.]*{_ENDING}"))}
    pairs = {
        id_: patnet.Pair(folder.parent / "CXR_png" / f"{id_}.png", mask, 0)
        for id_, mask in masks.items()
    }
    whole = patnet.is_whole(folder, len(pairs), *PICTURES)
    return patnet.split(patnet.prepare(settings, pairs), ["lung"], f"{len(pairs)} masks", whole)
