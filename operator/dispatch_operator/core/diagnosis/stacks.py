"""Reads the stacks that a Python rank prints when it is stopped."""

from dataclasses import dataclass

from dispatch_operator.core.port import Tail


@dataclass(frozen=True)
class Stack:
    place: str
    """The innermost frame of the job's own code, as `load_batch (train.py:3)`."""
    evidence: str
    """The innermost few frames."""
    waits: bool
    """Whether every process of the rank was waiting for other ranks."""


def find_stack(tail: Tail) -> Stack | None:
    return None
