"""A kept trace stands only while all that decided it does."""

import itertools
import math
import sys
import types

import jax
import pytest

from fewshot_jax.runtime import traces


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The file of an imported module."""
    monkeypatch.setenv("FEWSHOT_CACHE", str(tmp_path))
    monkeypatch.setattr(traces, "_SETTLED", math.inf)
    (path := tmp_path / "plugin.py").write_text("width = 1")
    monkeypatch.setitem(sys.modules, "plugin", types.SimpleNamespace(__file__=str(path)))
    return path


@pytest.fixture
def traced(source):
    """Returns the number of the trace that answers."""
    numbers = itertools.count(1)

    def ask(key="step", capacity=1):
        with traces.kept(capacity):
            return traces.remembered(key, lambda: next(numbers))

    return ask


def test_a_library_call_keeps_nothing(source):
    assert [traces.remembered("step", lambda n=n: n) for n in (1, 2)] == [1, 2]
    assert not (source.parent / "traces").exists()


def test_each_key_and_setting_has_a_trace_of_its_own(traced, monkeypatch):
    assert [traced(), traced("other"), traced(capacity=2), traced()] == [1, 2, 3, 1]
    with jax.default_matmul_precision("bfloat16"):
        assert traced() == 4
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert traced() == 5
    monkeypatch.setattr(traces, "_processor", lambda: "another")
    assert traced() == 6


def test_changed_code_is_traced_again(traced, source):
    assert traced() == 1
    source.write_text("width = 22")
    assert [traced(), traced()] == [2, 2]
    source.unlink()
    assert traced() == 3


def test_an_upgrade_that_hides_the_old_files_is_traced_again(traced, source):
    assert traced() == 1
    (newer := source.with_name("newer.py")).write_text("width = 2")
    sys.modules["plugin"].__file__ = str(newer)
    assert [traced(), traced()] == [2, 2]


def test_code_that_changed_while_the_process_ran_is_not_kept(traced, source, monkeypatch):
    monkeypatch.setattr(traces, "_SETTLED", source.stat().st_ctime)
    assert [traced(), traced()] == [1, 2]


def test_a_damaged_or_unwritable_cache_only_costs_time(traced, source, monkeypatch):
    traced()
    (entry,) = (source.parent / "traces").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [traced(), traced()] == [2, 2]
    monkeypatch.setenv("FEWSHOT_CACHE", str(source))
    assert [traced(), traced()] == [3, 4]
