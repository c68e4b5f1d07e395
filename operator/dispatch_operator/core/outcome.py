"""Ending a job. An outcome and the escalation that goes with it are always one write."""

from dispatch_operator.api.status import Escalation, Outcome
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Cause, Result
from dispatch_operator.core import commands
from dispatch_operator.core.turn import Turn

DETAIL_LIMIT = 1500
OUTPUT_FOLLOWS = " Its output ended:\n"


def finish(turn: Turn, result: Result, cause: Cause, detail: str) -> None:
    record = turn.record
    assert record.outcome is None, "an outcome never changes"
    headline = printable(detail, DETAIL_LIMIT).partition(OUTPUT_FOLLOWS)[0]
    record.outcome = Outcome(result=result, cause=cause, detail=headline, at=turn.now)
    record.hold = record.recovery = record.refusal = None
    if execution := turn.execution:
        execution.cause, execution.ended_at, execution.provisional = "cancelled", turn.now, None


def fail(turn: Turn, cause: Cause, detail: str, escalation_id: str | None = None) -> None:
    escalation_id = escalation_id or f"failed:{cause}"
    finish(turn, "failed", cause, detail)
    command = commands.answer(turn, "ack", escalation_id)
    commit(turn, escalation_id, f"{printable(detail, DETAIL_LIMIT)}\nTo acknowledge: {command}")


def commit(turn: Turn, escalation_id: str, detail: str) -> None:
    assert turn.record.escalation(escalation_id) is None, "each id is committed once"
    turn.record.escalations.append(Escalation(id=escalation_id, detail=detail, committed_at=turn.now))
