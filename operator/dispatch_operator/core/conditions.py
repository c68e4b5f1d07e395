"""The conditions of a job or a batch, derived from the rest of its record."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from dispatch_operator.api.status import Condition, Record
from dispatch_operator.api.vocabulary import FINAL_PHASES, Phase

Fact = tuple[str, bool, str, str]
"""A condition's type, whether it holds, its reason and its message."""

_KSTATUS: dict[str, tuple[Phase, ...]] = {
    "Ready": ("Planned", "Queued", "Running", "Succeeded"),
    "Reconciling": ("Waiting", "Submitting", "Recovering"),
    "Stalled": ("Refused", "Held", "Failed", "Cancelled"),
}


def facts(record: Record, *, settled: bool, brief: str = "") -> Iterator[Fact]:
    """`brief` is the message without the error, which one condition is enough to repeat."""
    phase, message = str(record.phase), record.message or ""
    brief = brief or message
    if record.refusal:
        yield "Planned", False, record.refusal.kind, record.refusal.message
    else:
        yield "Planned", record.plan is not None, "Planned" if record.plan else phase, ""
    yield "Held", phase == "Held", phase, brief if phase == "Held" else ""
    unanswered = ", ".join(escalation.id for escalation in record.escalations if escalation.open)
    yield "Escalated", bool(unanswered), "PersonNeeded" if unanswered else "NobodyNeeded", unanswered
    # From the outcome, so that both stay as they are if the record later becomes unreadable.
    ending = FINAL_PHASES[record.outcome.result] if record.outcome else phase
    yield "Complete", ending == "Succeeded", ending, ""
    failed = ending in ("Failed", "Cancelled")
    yield "Failed", failed, ending, brief if failed else ""
    yield "Settled", settled, "Settled" if settled else "Cleaning" if record.outcome else "Unfinished", ""
    for kind, phases in _KSTATUS.items():
        yield kind, phase in phases, phase, message if phase in phases else ""


def update(earlier: Sequence[Condition], current: Iterable[Fact], now: datetime) -> list[Condition]:
    """A condition of a type that this release does not know is kept."""
    known = {condition.type: condition for condition in earlier}
    conditions = []
    for kind, holds, reason, message in current:
        status = "True" if holds else "False"
        old = known.pop(kind, None)
        if old and (old.status, old.reason, old.message) == (status, reason, message):
            conditions.append(old)
            continue
        since = old.last_transition_time if old and old.status == status else now.replace(microsecond=0)
        fields = {"type": kind, "status": status, "reason": reason, "message": message, "last_transition_time": since}
        conditions.append(old.model_copy(update=fields) if old else Condition.model_validate(fields))
    return [*conditions, *known.values()]
