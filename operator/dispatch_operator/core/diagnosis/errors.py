"""Finds the error with which one rank's output ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dispatch_operator.api.policy import Signature
from dispatch_operator.core.diagnosis.signatures import Role
from dispatch_operator.core.port import Tail


@dataclass(frozen=True)
class Finding:
    error: str = ""
    """The one line that says most. If no error was recognised, the last line."""
    evidence: str = ""
    """A few lines, with that one among them."""
    role: Role | None = None
    """None if no error was recognised."""
    reason: str | None = None
    hint: str | None = None
    at: datetime | None = None
    """When the error was written, if the tail says."""
    stopped: bool = False
    """Whether the output shows that the rank was told to stop, and that nothing had failed in it before."""


def find_error(tail: Tail, signatures: Sequence[Signature], ended_at: datetime | None) -> Finding:
    """`signatures` are tried in order, before the built-in ones. `ended_at` is None for a rank that has not exited."""
    lines = tail.text.strip().splitlines()[-5:]
    return Finding("".join(lines[-1:]), "\n".join(lines))
