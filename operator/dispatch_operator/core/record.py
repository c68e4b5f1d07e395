"""Reads a job's status, and makes sure that its parts fit together, as `decide` relies on."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from dispatch_operator.api.plan import Plan
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.turn import attempts


def read_record(status: dict[str, Any]) -> JobStatus:
    try:
        plan = {"plan": _plan(to_json(status["plan"]))} if "plan" in status else {}
        record = JobStatus.model_validate(status | plan, by_name=False)
    except ValidationError:
        # Several times slower, but it says what is wrong.
        record = read(JobStatus, status, "status")
    if fault := next(_contradictions(record), None):
        raise UnreadableError(fault)
    return record


@lru_cache(maxsize=256)
def _plan(text: bytes) -> Plan:
    """A plan takes as long to check as all the rest, and is the same on every pass."""
    return Plan.model_validate_json(text, by_name=False)


def _contradictions(record: JobStatus) -> Iterator[str]:
    if record.submissions and record.plan is None:
        yield "status.plan: is missing, although the job was submitted"
    if not all(submission.attempts for submission in record.submissions):
        yield "status.submissions: one of them has no attempts"
    for last in record.executions[-1:]:
        if not any(s.number == last.submission and a.number == last.attempt for s, a in attempts(record)):
            yield f"status.submissions: lacks attempt {last.submission}/{last.attempt}, which ran last"
    for field, due in (("hold", record.hold), ("recovery", record.recovery)):
        if due and not (record.executions and record.executions[-1].cause):
            yield f"status.{field}: follows no execution that has ended"
        if due and record.plan and due.rule is not None and due.rule not in range(len(record.plan.rules)):
            yield f"status.{field}.rule: is not a rule of the plan"
