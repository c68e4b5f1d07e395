import re
from pathlib import Path

from dispatch_operator.core.diagnosis.signatures import HINTS, TABLE

PAGE = (Path(__file__).parents[2] / "docs" / "reasons.md").read_text()


def test_the_manual_lists_each_reason_with_its_hint_and_only_texts_that_give_it():
    rows = re.findall(r"^\| `([a-z-]+)` \| (.*) \| (.*) \|$", PAGE, re.MULTILINE)
    assert {reason: hint for reason, _, hint in rows} == dict(HINTS)
    for reason, examples, _ in rows:
        texts = {text.strip() for given, _, texts in TABLE if given == reason for text in texts}
        assert set(re.findall(r"`([^`]+)`", examples)) <= texts
