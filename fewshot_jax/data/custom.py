"""A user's own data: any mix of the known layouts, split by class, by picture or not at all."""

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence

from fewshot_jax.config import keys
from fewshot_jax.config.settings import Settings
from fewshot_jax.data import collection, copies, division, splits
from fewshot_jax.data.collection import Root
from fewshot_jax.data.division import MIN_PICTURES, Scene
from fewshot_jax.data.names import alike, spelling, tidy
from fewshot_jax.data.records import Records
from fewshot_jax.data.roots import given
from fewshot_jax.data.splits import Lists, Split, SplitName
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.reading import layouts
from fewshot_jax.runtime.text import natural, printable

_FEW_CLASSES = 3  # With no more than these, none can be spared for testing.
_MOST_NAMED = 100  # COCO's test2017 alone has 40,670 pictures without masks.


def open_splits(settings: Settings, *names: SplitName) -> list[Split]:
    """Reads the roots and logs their summary once for all these splits. `val` is `test`."""
    data = settings.data
    keys.check("data.layout", data.layout, ("auto", *layouts.LAYOUTS))
    splits.check_fold(settings.fold, division.FOLDS)
    require(
        not (data.test_classes and data.split in ("pictures", "all", "none")),
        f"data.split={data.split} holds no class out. Unset it or data.test_classes.",
    )
    paths, stated = given(data.root), layouts.Stated(data.pictures, data.masks)
    scanned = [
        collection.scan(
            path, data.layout, data.mask_kind, f"{i}/" if len(paths) > 1 else "", stated
        )
        for i, path in enumerate(paths, 1)
    ]
    roots = collection.told_apart(scanned)
    for root in roots:
        skipped = listing(_skipped([root], {}))
        require(root.items, f"{root.tree.root} has no picture with a mask:{skipped}")
    source = collection.source(roots, data.mask_kind, data.drawn_on, data.bands)
    records = splits.prepare(settings, source)
    items = {root.prefix + id_: item for root in roots for id_, item in root.items.items()}
    originals = copies.originals(records, {id_: x.picture.name for id_, x in items.items()})
    found = splits.lists_from_masks(records, _number_by_name(records))
    everything = dataclasses.replace(found, originals=originals, remedy="Label more pictures.")
    usable, summary = _usable(everything), _summary(roots, records, everything)
    require(
        usable.names,
        f"{summary}\nNo class has {MIN_PICTURES} different pictures. Check data.root.",
    )

    whole = Split(
        usable,
        records,
        masks=", ".join(f"{root.tree.name} ({root.layout})" for root in roots),
        all_classes=usable.names,
        file_numbers=_file_numbers(usable, roots),
        roots={root.prefix + id_: i for i, root in enumerate(roots) for id_ in root.items},
        unnamed=_unnamed(found, records, roots),
    )
    if data.split in ("all", "none"):
        use = "Testing" if data.split == "all" else "Training"
        logging.getLogger(__name__).info("%s\n%s on every picture", summary, use)
        return [whole for _ in names]

    tested = _test_classes(usable, settings)
    if tested:
        # To train on `Cats` would be to train on the test class `cat`.
        twins = alike(usable.names.values(), (usable.names[c] for c in tested))
        tested = {c for c, name in usable.names.items() if name in twins}
        train, test = _by_class(usable, roots, tested, share=not data.drop_test_classes)
    else:
        train, test = _by_picture(usable, roots, settings.fold)
    logging.getLogger(__name__).info("%s\n%s", summary, _describe(train, test, bool(tested)))
    require(
        train.names or "train" not in names,
        "Every class is held out for testing. Set data.split=pictures, or name fewer in "
        "data.test_classes.",
    )
    remedy = division.remedy(training="train" in names)
    train, test = (dataclasses.replace(side, remedy=remedy) for side in (train, test))
    former = _former(found, records.notes["stroked"], roots, settings)
    unchanged = former.lines == train.lines and not former.numbers
    training = whole._replace(lists=train, former=None if unchanged else former)
    return [training if name == "train" else whole._replace(lists=test) for name in names]


def _number_by_name(records: Records) -> dict[int, str]:
    """Numbers the classes in name order, whichever picture showed them first."""
    names = records.notes["names"]
    order = sorted(range(len(names)), key=lambda c: natural(spelling(names[c])))
    records.renumber(order)
    return {c: names[stored] for c, stored in enumerate(order)}


def _file_numbers(lists: Lists, roots: Sequence[Root]) -> dict[int, int]:
    """An episode file of a VOC folder numbers the classes as its masks do, less one."""
    listed = collection.numbering(roots[0]) if len(roots) == 1 else {}
    numbers = {
        c: listed[key] for c, name in lists.names.items() if (key := spelling(name)) in listed
    }
    return numbers if numbers.keys() == lists.names.keys() else {}


def _unnamed(lists: Lists, records: Records, roots: Sequence[Root]) -> dict[str, set[str]]:
    titles = {tidy(root.tree.name) for root in roots}
    return {
        name: {records.picture_digest(i) for i, shown in records.classes.items() if shown == [c]}
        for c, name in lists.names.items()
        if name in titles
    }


def _only(lists: Lists, classes: Collection[int]) -> Lists:
    names = {c: name for c, name in lists.names.items() if c in classes}
    kept = lists.keeping(line for line in lists.lines if line.class_id in names)
    return dataclasses.replace(kept, names=names)


def _usable(lists: Lists) -> Lists:
    return _only(lists, {c for c in lists.names if lists.size(c) >= MIN_PICTURES})


def _test_classes(lists: Lists, settings: Settings) -> set[int]:
    """Returns none where the split is by picture."""
    data = settings.data
    few = len(lists.names) <= _FEW_CLASSES and not data.test_classes
    if data.split == "pictures" or (data.split == "auto" and few):
        return set()
    return division.held_out_classes(lists.names, settings.fold, data.test_classes)


def _by_class(
    lists: Lists, roots: Sequence[Root], tested: set[int], share: bool
) -> tuple[Lists, Lists]:
    scenes = _Scenes(lists, roots)
    train, test = scenes.apart(division.scenes_of_test_classes(scenes.classes, tested, share))
    return _only(train, lists.names.keys() - tested), _only(test, tested)


def _by_picture(lists: Lists, roots: Sequence[Root], fold: int) -> tuple[Lists, Lists]:
    scenes = _Scenes(lists, roots)
    return scenes.apart(division.held_out_scenes(scenes.classes, scenes.fixed, fold))


def _former(
    found: Lists, stroked: Mapping[str, list[str]], roots: Sequence[Root], settings: Settings
) -> Lists:
    """Returns what a version 1 run trains on. It knew of no copies, and drew no strokes."""
    roots = [*map(collection.formerly_divided, roots)]
    names = {c: spelling(name) for c, name in found.names.items()}
    drawn = found.keeping(x for x in found.lines if names[x.class_id] not in stroked.get(x.id, ()))
    numbers = {c: number for number, c in enumerate(drawn.pools) if number != c}
    lists = _usable(dataclasses.replace(drawn, numbers=numbers))
    try:
        tested = _test_classes(lists, settings)
    except InputError:  # No such run can have begun.
        return lists
    if not tested:
        return _by_picture(lists, roots, settings.fold)[0]
    if settings.data.drop_test_classes:
        return _by_class(lists, roots, tested, share=False)[0]
    return _only(lists, lists.names.keys() - tested)


class _Scenes:
    """A scene is a picture with its copies, and goes to one side whole."""

    def __init__(self, lists: Lists, roots: Sequence[Root]) -> None:
        named: dict[str, Scene] = {}
        tested: dict[str, bool] = {}
        for i, root in enumerate(roots):
            parts = {id_: item.listed or item.part for id_, item in root.items.items()}
            divided = {*parts.values()} >= {"train", "test"}
            for id_, part in parts.items():
                # Roboflow's hashes change with each export, and must not move a picture.
                named[root.prefix + id_] = (i, id_ if divided else id_.partition(".rf.")[0])
                if divided:
                    tested[root.prefix + id_] = part == "test"
        self._lists = lists
        self._scenes = {id_: named[lists.original(id_)] for id_ in named}
        self.classes: dict[Scene, set[int]] = {}
        for id_, class_id in lists.lines:
            self.classes.setdefault(self._scenes[id_], set()).add(class_id)
        # A tool that put copies on both sides has not said where their scene belongs.
        sides = {(self._scenes[id_], side) for id_, side in tested.items()}
        self.fixed = {scene: side for scene, side in sides if (scene, not side) not in sides}

    def apart(self, held: set[Scene]) -> tuple[Lists, Lists]:
        lists = self._lists
        return (
            lists.keeping(line for line in lists.lines if self._scenes[line.id] not in held),
            lists.keeping(line for line in lists.lines if self._scenes[line.id] in held),
        )


def _describe(train: Lists, test: Lists, by_class: bool) -> str:
    how = f"class, testing on {', '.join(test.names.values())}" if by_class else "picture"
    sizes = [len({line.id for line in side.lines}) for side in (train, test)]
    short = _short(train, "training") + _short(test, "testing")
    return (
        f"Split by {printable(how)}: {sizes[0]} pictures to train on, {sizes[1]} to test on{short}"
    )


def _counts(lists: Lists, enough: bool) -> list[str]:
    counts = {name: lists.size(c) for c, name in lists.names.items()}
    return [f"{name} ({n})" for name, n in counts.items() if (n >= MIN_PICTURES) == enough]


def _short(lists: Lists, use: str) -> str:
    short = ", ".join(_counts(lists, enough=False))
    return short and f"\nSkipped in {use}, classes with too few pictures there: {printable(short)}"


def _summary(roots: Sequence[Root], records: Records, lists: Lists) -> str:
    found = [
        f"{root.tree.root}: {root.layout} layout, "
        f"{sum(root.prefix + id_ in records.classes for id_ in root.items)} pictures"
        for root in roots
    ]
    classes = _counts(lists, enough=True)
    later = records.notes["skipped"] | {"classes with too few pictures": _counts(lists, False)}
    listed = f"Classes, with their pictures ({len(classes)}): {', '.join(classes)}"
    copied = f"Copies of another picture, which count as one with it: {len(lists.originals)}"
    lines = [*[copied] * bool(lists.originals), *[listed] * bool(classes)]
    return "\n".join(map(printable, [*found, *lines, *_skipped(roots, later)]))


def _skipped(roots: Sequence[Root], later: Mapping[str, list[str]]) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for root in roots:
        for reason, names in root.skipped.items():
            reasons.setdefault(reason, []).extend(map(root.label, names))
    for reason, names in later.items():
        reasons.setdefault(reason, []).extend(names)
    return [
        f"Skipped, {reason} ({len(names)}): {', '.join(names[:_MOST_NAMED])}"
        + (", …" if len(names) > _MOST_NAMED else "")
        for reason, names in reasons.items()
        if names
    ]
