"""The time that the operator's decisions are given."""

from datetime import UTC, datetime


def now() -> datetime:
    """To the millisecond, which keeps the record readable."""
    exact = datetime.now(UTC)
    return exact.replace(microsecond=exact.microsecond // 1000 * 1000)
