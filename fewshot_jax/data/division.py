"""Which classes, or which pictures, of a user's data are held out for testing."""

import collections
import hashlib
from collections.abc import Collection, Mapping, Sequence

from fewshot_jax.data.names import spelling
from fewshot_jax.errors import require

FOLDS = 4
MIN_PICTURES = 2  # A query and a support. Were it to follow `shots`, so would the split.

Scene = tuple[int, str]  # A root's position, and the name that a picture's copies share.


def held_out_classes(names: Mapping[int, str], fold: int, chosen: str | None) -> set[int]:
    if not chosen:
        classes = set(sorted(names)[fold::FOLDS])
        require(
            classes,
            f"Fold {fold} has none of the {len(names)} classes. Choose a lower fold, or set "
            "data.test_classes or data.split=pictures.",
        )
        return classes
    known = {spelling(name): c for c, name in names.items()}
    wanted = [chosen] if spelling(chosen) in known else [*filter(str.strip, chosen.split(","))]
    unknown = [name.strip() for name in wanted if spelling(name) not in known]
    require(
        wanted and not unknown,
        f"data.test_classes names {', '.join(unknown) or 'no class'}. Choose from the classes "
        f"with enough pictures: {', '.join(names.values())}.",
    )
    return {known[spelling(name)] for name in wanted}


def held_out_scenes(
    classes: Mapping[Scene, Collection[int]], fixed: Mapping[Scene, bool], fold: int
) -> set[Scene]:
    """Holds out a quarter by a hash of each name, so that new pictures move no others.

    `fixed` says which scenes their tool held out and which it did not. Only a class that would be
    left without an episode on one side borrows from the other.
    """
    rank = {scene: (_uniform(scene[1]) - fold / FOLDS) % 1 for scene in classes}
    sides = _Sides(classes, {s for s in classes if fixed.get(s, rank[s] < 1 / FOLDS)})
    free = sorted((scene for scene in classes if scene not in fixed), key=rank.__getitem__)
    least = dict.fromkeys(sides.sizes, MIN_PICTURES)
    for class_id in sides.sizes:
        sides.borrow(class_id, True, free, least, least)
        sides.borrow(class_id, False, free[::-1], least, least)
    return sides.held


def scenes_of_test_classes(
    classes: Mapping[Scene, Collection[int]], tested: Collection[int], share: bool
) -> set[Scene]:
    """Holds out the scenes that show a test class.

    That may be all of them. So with `share`, a training class takes scenes back until it has half
    of its own, as far as each test class keeps half of its own. An episode's worth comes first.
    """
    sides = _Sides(classes, {s for s, shown in classes.items() if any(c in tested for c in shown)})
    order = sorted(sides.held, key=lambda scene: (-_uniform(scene[1]), scene))
    half = {c: max(size // 2, MIN_PICTURES) for c, size in sides.sizes.items()}
    for least in (dict.fromkeys(half, MIN_PICTURES), half) if share else ():
        kept = {c: least[c] * (c in tested) for c in least}
        for class_id in (c for c in sides.sizes if c not in tested):
            sides.borrow(class_id, False, order, least, kept)
    return sides.held


def remedy(training: bool) -> str:
    """Advises a user whose split leaves one side too few pictures for an episode."""
    whole = "none to train on all of them and score nothing" if training else "all to score them"
    return (
        "The others are on the other side of the split into training and test pictures. Label "
        f"more pictures, or set data.split={whole}."
    )


class _Sides:
    """Scenes on either side of a split, counted by class. True is the held-out side."""

    def __init__(self, classes: Mapping[Scene, Collection[int]], held: set[Scene]) -> None:
        self._classes, self.held = classes, held
        self._counts = collections.Counter((c, s in held) for s in classes for c in classes[s])
        sizes = collections.Counter(c for shown in classes.values() for c in shown)
        self.sizes = dict(sorted(sizes.items(), key=lambda item: item[::-1]))  # Rarest first.

    def borrow(
        self,
        class_id: int,
        side: bool,
        order: Sequence[Scene],
        wanted: Mapping[int, int],
        kept: Mapping[int, int],
    ) -> None:
        """Moves scenes to `side` until the class has its `wanted`, leaving each its `kept`."""
        for scene in order:
            if self._counts[class_id, side] >= wanted[class_id]:
                return
            shown = self._classes[scene]
            movable = class_id in shown and (scene in self.held) != side
            if movable and all(self._counts[c, not side] > kept[c] for c in shown):
                self.held ^= {scene}
                self._counts.update((c, side) for c in shown)
                self._counts.subtract((c, not side) for c in shown)


def _uniform(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48
