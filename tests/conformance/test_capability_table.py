"""The page of capabilities is what the adapters say today."""

from pathlib import Path

from dispatch_operator.capability_table import page


def test_the_page_of_capabilities_is_current():
    assert (Path(__file__).parents[2] / "docs" / "capabilities.md").read_text() == page(), "run make generate"
