"""Outside text becomes small and harmless."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_operator.api.names import job_label
from dispatch_operator.api.text import is_object_name, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[31mred\x1b[0m", "red"),
        ("\x1b]0;title\x07text", "text"),
        ("a\r\nb\tc", "a\nb c"),
        ("a\0\x9b\u202e\ud800b", "a????b"),
        ("café 日本", "café 日本"),
    ],
)
def test_escapes_go_and_words_stay(text, shown):
    assert printable(text, 100) == shown


def test_long_text_keeps_the_end_that_was_asked_for():
    assert printable("0123456789", 8) == "01234..."
    assert printable("0123456789", 8, keep_end=True) == "...56789"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(), st.integers(4, 40), st.booleans())
def test_any_text_fits_its_limit_in_bytes(text, limit, keep_end):
    shown = printable(text, limit, keep_end=keep_end)
    assert len(shown.encode()) <= limit
    assert shown.replace("\n", "").isprintable()


def test_long_names_get_distinct_valid_labels():
    labels = {job_label(f"{'a' * 51}.{'b' * 200}{last}") for last in "xy"}
    assert len(labels) == 2
    assert all(len(label) <= 63 and is_object_name(label) for label in labels)
