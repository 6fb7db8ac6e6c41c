"""PATNet's skin lesion benchmark: ISIC 2018's training pictures, in three diagnoses."""

import csv

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import patnet, published
from fewshot_jax.data.splits import Split, SplitName
from fewshot_jax.errors import require

CLASSES = ("nevus", "seborrheic keratosis", "melanoma")  # In the order of IFA's folders.
_PICTURES = "ISIC2018_Task1-2_Training_Input"
_MASKS = "ISIC2018_Task1_Training_GroundTruth"


def diagnoses(folder: str | None) -> dict[str, int]:
    """Returns each picture's class. ISIC's own download does not say."""
    (content,) = published.read(["isic/class_id.csv"], folder)
    _, *rows = csv.reader(content.decode("utf-8-sig").splitlines())
    return {id_: CLASSES.index(name.replace("_", " ")) for id_, name in sorted(rows)}


def open_split(settings: Settings, split: SplitName) -> Split:
    folder = patnet.locate(settings, "ISIC", _PICTURES)
    masks = patnet.locate(settings, "ISIC", f"{_MASKS}/*_segmentation.png").parent
    classes = diagnoses(settings.data.splits)
    # Other code has its users sort the pictures into folders, and an archive may unpack into one.
    pictures = {path.stem: path for path in sorted(folder.rglob("*.jpg"))}
    pairs = {
        id_: patnet.Pair(pictures[id_], masks / f"{id_}_segmentation.png", class_id)
        for id_, class_id in classes.items()
        if id_ in pictures
    }
    require(pairs, f"{folder} has none of ISIC 2018's training pictures. Check data.root.")
    whole = patnet.is_whole(folder, len(pairs), len(classes))
    return patnet.split(patnet.prepare(settings, pairs), CLASSES, _MASKS, whole)
