"""Durations and quantities, as Go and Kubernetes read them."""

from datetime import timedelta
from decimal import Decimal

import pytest

from dispatch_operator.api.units import amount, duration_text, span


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (".5m", 30), ("250ms", 0.25), ("87600h", 315_360_000)],
)
def test_a_duration_is_the_sum_of_its_terms_and_survives_printing(text, seconds):
    assert span(text) == timedelta(seconds=seconds)
    assert span(duration_text(span(text))) == span(text)


@pytest.mark.parametrize("text", ["", "5", "1d", "1 h", "-5s", "1h30", "h", "1.2.3s", "4:00:00", "1H", "5s\n"])
def test_anything_else_is_not_a_duration(text):
    with pytest.raises(ValueError, match="use the units h, m and s"):
        span(text)


def test_a_duration_too_long_for_a_date_names_the_limit():
    with pytest.raises(ValueError, match="limit of 87600h"):
        span("9" * 30 + "h")


@pytest.mark.parametrize(
    ("text", "value"),
    [("2", "2"), ("500m", "0.5"), (".5", "0.5"), ("1k", "1000"), ("1.5Ki", "1536"), ("1e3", "1000"), ("1E", "1e18")],
)
def test_a_quantity_is_exact(text, value):
    assert amount(text) == Decimal(value)


@pytest.mark.parametrize("text", ["", "4GB", "4gi", "4 Gi", "1K", "-1", "1,5", "1e3Mi", "Gi"])
def test_what_kubernetes_would_not_take_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        amount(text)
