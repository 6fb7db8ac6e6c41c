import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewshot_jax.data.division import held_out_classes, held_out_scenes, scenes_of_test_classes
from fewshot_jax.errors import InputError

NAMES = dict(enumerate(["airplane", "bolt, long", "café", "dog", "eel"]))


def scenes(count, name="", shown=(0,)):
    return {(0, f"{name}{i}"): shown for i in range(count)}


@pytest.mark.parametrize(
    ("fold", "chosen", "expected"),
    [
        (0, None, {0, 4}),
        (3, None, {3}),
        (0, "dog, cafe\u0301,", {2, 3}),
        (0, "aeroplane", {0}),
        (0, "bolt, long", {1}),
    ],
)
def test_classes(fold, chosen, expected):
    assert held_out_classes(NAMES, fold, chosen) == expected


def test_bad_classes():
    with pytest.raises(InputError, match=r"names dgo\. Choose from .*dog"):
        held_out_classes(NAMES, 0, "eel,dgo")
    with pytest.raises(InputError, match="Fold 2 has none of the 2 classes"):
        held_out_classes({0: "a", 1: "b"}, 2, None)


def test_new_pictures_move_no_others():
    before, after = (held_out_scenes(scenes(count), {}, 0) for count in (40, 4000))
    assert before == after & scenes(40).keys()
    assert 900 < len(after) < 1100


def test_the_folds_hold_out_each_picture_once():
    held = [scene for fold in range(4) for scene in held_out_scenes(scenes(100), {}, fold)]
    assert sorted(held) == sorted(scenes(100))


@pytest.mark.parametrize("count", [4, 5, 8])
def test_a_small_class_has_an_episode_on_each_side(count):
    for name in "abcdefghijklmnop":
        small = scenes(count, name, (0, 1))
        held = held_out_scenes(scenes(30) | small, {}, 0)
        assert 2 <= len(held & small.keys()) <= count - 2


def test_a_tools_division_is_never_changed():
    fixed = {scene: scene == (0, "3") for scene in scenes(20)}
    assert held_out_scenes(scenes(20), fixed, 0) == {(0, "3")}


def test_test_classes_keep_their_pictures_while_training_has_half_of_its_own():
    shared = scenes(10, "shared", (0, 1))
    assert scenes_of_test_classes(shared | scenes(10, "own", (1,)), {0}, True) == shared.keys()
    assert len(scenes_of_test_classes(shared | scenes(4, "own", (1,)), {0}, True)) == 7
    assert scenes_of_test_classes(shared, {0}, share=False) == shared.keys()


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sets(st.integers(0, 5), min_size=1), max_size=30))
def test_sharing_never_starves_a_test_class(shown):
    classes = {(0, str(i)): found for i, found in enumerate(shown)}
    held = scenes_of_test_classes(classes, {0, 1}, share=True)
    assert all(classes[scene] & {0, 1} for scene in held)
    for c in (0, 1):
        assert sum(c in classes[scene] for scene in held) >= min(2, sum(c in x for x in shown))
