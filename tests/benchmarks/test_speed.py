import os
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.speed import inputs
from benchmarks.speed.measures import Table, compared, median_seconds
from benchmarks.speed.pipe import Worker
from tests.reference import recipe


def test_runs_alternate_and_the_table_gives_their_medians():
    clock = iter([1, 8, 2, 5, 90, 6]).__next__
    table = Table("A note.", [compared(*median_seconds([clock, clock], rounds=3))])
    assert str(table).splitlines() == [
        "| Ours, s | Theirs, s | Speed-up |",
        "| --- | --- | --- |",
        "| 2.000 | 6.000 | 3.00× |",
        "",
        "A note.",
    ]


def test_the_whole_mask_changes_only_the_support():
    pictures, masks = inputs.episodes(32, batch=2, mask="whole")
    np.testing.assert_array_equal(pictures[0, 0], recipe.picture(32, 2)[0])
    assert (masks[0, 1] != masks[1, 1]).any()  # Copies would let a batch skip more than real ones.
    np.testing.assert_array_equal(masks[0, 1], recipe.picture(32, 1)[1])
    assert masks[:, 0].all()


def test_a_worker_replies_whatever_it_prints_and_its_death_is_reported():
    code = "import builtins; from benchmarks.speed import pipe; pipe.serve(lambda: builtins)"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with Worker("builtins", [sys.executable, "-c", code], env) as worker:
        assert worker("print", "noise").value is None
        assert worker("max", 2, 3).value == 3
        for _ in range(2):  # As it dies, and once it is dead.
            with pytest.raises(ChildProcessError, match="builtins ended with 7, in exit"):
                worker("exit", 7)
