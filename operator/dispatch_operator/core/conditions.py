"""The conditions of a job, derived from the rest of its record."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.status import Condition, JobStatus
from dispatch_operator.api.vocabulary import Phase

Fact = tuple[str, bool, str, str]
"""A condition's type, whether it holds, its reason and its message."""

_KSTATUS: dict[str, tuple[Phase, ...]] = {
    "Ready": ("Planned", "Queued", "Running", "Succeeded"),
    "Reconciling": ("Waiting", "Submitting", "Recovering"),
    "Stalled": ("Refused", "Held", "Failed", "Cancelled"),
}


def facts(record: JobStatus | BatchStatus, *, settled: bool) -> Iterator[Fact]:
    phase, message = str(record.phase), record.message or ""
    if record.refusal:
        yield "Planned", False, record.refusal.kind, record.refusal.message
    else:
        yield "Planned", record.plan is not None, "Planned" if record.plan else phase, ""
    yield "Held", phase == "Held", phase, message if phase == "Held" else ""
    unanswered = ", ".join(escalation.id for escalation in record.escalations if escalation.open)
    yield "Escalated", bool(unanswered), "PersonNeeded" if unanswered else "NobodyNeeded", unanswered
    yield "Complete", phase == "Succeeded", phase, ""
    failed = phase in ("Failed", "Cancelled")
    yield "Failed", failed, phase, message if failed else ""
    yield "Settled", settled, "Settled" if settled else "Cleaning" if record.outcome else "Unfinished", ""
    for kind, phases in _KSTATUS.items():
        yield kind, phase in phases, phase, message if phase in phases else ""


def update(earlier: Sequence[Condition], current: Iterable[Fact], now: datetime) -> list[Condition]:
    known = {(condition.type, condition.status == "True"): condition for condition in earlier}
    conditions = []
    for kind, holds, reason, message in current:
        condition = known.get((kind, holds))
        if condition is None or (condition.reason, condition.message) != (reason, message):
            condition = Condition(
                type=kind,
                status="True" if holds else "False",
                reason=reason,
                message=message,
                last_transition_time=condition.last_transition_time if condition else now.replace(microsecond=0),
            )
        conditions.append(condition)
    return conditions
