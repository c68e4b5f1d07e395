"""Values are read as kubectl reads them. e2e/tests/test_plugin.py compares the two directly."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_operator.client.manifests import documents


def load(text, warn=lambda _: None):
    return documents.load(text.encode(), warn)[0]


@pytest.mark.parametrize("text", ["2024-01-01", "1:30", "=", "<<", "yEs", "0x", "_1", "1e999", "1.2.3"])
def test_what_only_other_readers_convert_stays_text(text):
    assert load(f"a: {text}") == {"a": text}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("y", True), ("N", False), ("off", False), ("~", None), ('"y"', "y"), ("!!str 5", "5"), ('!!int "5"', 5)],
        *[("1e3", 1000), ("2.0", 2), (".5", 0.5), ("0o17", 15), ("017", 15), ("089", 89), ("0x1F", 31), ("1_0", 10)],
    ],
)
def test_a_value_gets_kubectls_type(text, value):
    assert repr(load(f"a: {text}")["a"]) == repr(value)


def test_a_key_that_kubectl_changes_or_drops_is_warned_of():
    warnings = []
    assert load("N: a\n1: b\nc: d\nc: e", warnings.append) == {"false": "a", "1": "b", "c": "e"}
    assert warnings == [
        "line 1: kubectl reads the key N as false; put it in quotes",
        "line 4: c is given twice, and kubectl keeps only the last",
    ]


def test_a_merge_overrides_what_stands_before_it_only():
    assert load("a: &a {p: 1, q: 1}\nb: {p: 2, <<: [*a, {p: 3}], q: 2}")["b"] == {"p": 1, "q": 2}


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text() | st.text("01exon._-+:yN<\n "))
def test_what_is_printed_is_harmless_and_reads_back(text):
    printed = documents.dump({"env": {text: text}})
    assert printed.isascii()
    assert printed.replace("\n", "").isprintable()
    assert load(printed) == {"env": {text: text}}
