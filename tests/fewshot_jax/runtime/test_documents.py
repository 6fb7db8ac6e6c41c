import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fewshot_jax.errors import InputError
from fewshot_jax.runtime.documents import MAX_DEPTH, Malformed, parse_json, parse_xml, parse_yaml
from tests import limits

TRICKY = st.text('[]{}"\\é', max_size=8)


def multiplying(levels, line="{0}: &{0} [{1}]"):
    lines = [line.format(f"a{i}", ", ".join([f"*a{i - 1}"] * 9)) for i in range(1, levels)]
    return "\n".join(["a0: &a0 {k: v}", *lines])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(TRICKY, TRICKY)
def test_brackets_in_strings_are_no_nesting(key, text):
    value = text
    for _ in range(MAX_DEPTH // 2):
        value = {key: [text, value]}
    assert parse_json(json.dumps(value, ensure_ascii=False), "a", "") == value
    with pytest.raises(InputError, match=r"a is nested past the limit of 100 levels\. Mend it"):
        parse_json(json.dumps([value]), "a", "Mend it.")


def test_yaml_may_nest_to_the_limit_also_through_aliases():
    assert parse_yaml("[" * 100 + "]" * 100, "a", "") == json.loads("[" * 100 + "]" * 100)
    chain = ["- &a0 x", *(f"- &a{i} [*a{i - 1}]" for i in range(1, 101))]
    assert len(parse_yaml("\n".join(chain[:-1]), "a", "")) == 100
    for text in ("- " * 101 + "x", "- " * 9999 + "x", "\n".join(chain), "&a [*a]"):
        with pytest.raises(InputError, match="limit of 100 levels"):
            parse_yaml(text, "a", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("entity", ['"text"', 'SYSTEM "other.txt"'])
def test_xml_may_declare_no_entity(encoding, entity):
    assert parse_xml('<a b="é &amp;"/>'.encode(encoding), "a", "").attrib == {"b": "é &"}
    with pytest.raises(InputError, match="declares the XML entity e"):
        parse_xml(f'<!DOCTYPE a [<!ENTITY e {entity}>]><a b="&e;"/>'.encode(encoding), "a", "")


def test_ordinary_aliases_are_read():
    assert parse_yaml(multiplying(4), "a", "") == yaml.safe_load(multiplying(4))


@pytest.mark.parametrize(
    "text",
    [
        multiplying(12),
        multiplying(12, "{0}: &{0} {{<<: [{1}]}}"),
        f"[&a {'x' * 2000}, {'*a, ' * 600}]",
    ],
    ids=["lists", "merges", "text"],
)
def test_aliases_that_multiply_are_refused_under_a_cap(text):
    code = "from fewshot_jax.runtime.documents import *; str(parse_yaml(sys.argv[1], 'a', ''))"
    assert "limit of 1,000,000 characters" in limits.refusal(code, text, megabytes=100, seconds=5)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_json, '{"a": ['),
        (parse_json, "1" * 5000),
        (parse_yaml, "a: ["),
        (parse_yaml, "a: *b"),
        (parse_yaml, "a: 2020-13-01"),
    ],
    ids=range(5),
)
def test_bad_syntax_is_named(parse, text):
    with pytest.raises(Malformed, match=r"(?s)^a\.txt .*Mend it\.$"):
        parse(text, "a.txt", "Mend it.")
