"""The results of a job, or of each task of a batch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dispatch_operator.client.subjects import Subject
from dispatch_operator.kube.api import Api

State = Literal["succeeded", "failed", "cancelled", "active", "pending", "unsubmitted", "unknown"]


@dataclass(frozen=True)
class Row:
    """One task. A job is one row, with the index 0."""

    index: int
    state: State
    params: dict[str, str] = field(default_factory=dict)
    """The variables that are the task's own."""
    reason: str | None = None
    """Why it failed, and what is wrong with its result."""
    seconds: float | None = None
    """How long its last run took."""
    result: dict[str, Any] | None = None
    result_problem: str | None = None
    """Why `result` is None although something was written. `reason` has it too."""


async def rows(api: Api, subject: Subject) -> list[Row]:
    """In the order of their indexes."""
    return []
