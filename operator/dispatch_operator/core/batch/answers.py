"""What people say to a batch."""

from typing import assert_never

from dispatch_operator.api.batch import BatchAnswer
from dispatch_operator.api.status import Outcome
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core import commands
from dispatch_operator.core.answers import record_answer
from dispatch_operator.core.batch import gathering
from dispatch_operator.core.batch.turn import BatchTurn


def take(turn: BatchTurn) -> None:
    if turn.batch.cancel and turn.record.outcome is None:
        _end(turn, "cancelled", "The batch was cancelled.")
    known = {answer.id for answer in turn.record.answers}
    for answer in (answer for answer in turn.batch.answers if answer.id not in known):
        record_answer(turn.record, answer, _apply(turn, answer), turn.now)


def _apply(turn: BatchTurn, answer: BatchAnswer) -> str | None:
    """Carries the answer out, or changes nothing and says why not."""
    match answer.action:
        case "give-up":
            return _give_up(turn, answer.note)
        case "resume":
            return _resume(turn)
        case "retry-failed":
            return _retry_failed(turn)
        case "ack" | "abandon" | "release":
            escalation = turn.record.escalation(answer.target or "")
            if escalation is None:
                return "the target is not the id of any escalation in status.escalations"
            if answer.action not in ("ack", gathering.answer_for(gathering.topic_of(escalation.id))):
                return f"{answer.action} does not answer it; the escalation's detail has its answer"
            if escalation.overtaken_at and answer.action != "ack":
                return "nothing waits on it any more"
            escalation.acked_at = escalation.acked_at or turn.now
            escalation.abandoned |= answer.action == "abandon"
            return None
        case _:
            assert_never(answer.action)


def _end(turn: BatchTurn, result: Result, detail: str) -> None:
    record = turn.record
    record.outcome = Outcome(result=result, cause="cancelled", detail=printable(detail, 1000), at=turn.now)
    record.cancelled_at, record.refusal, record.stopped_by, record.retry_wanted = turn.now, None, None, False
    turn.overtake("refused:")


def _give_up(turn: BatchTurn, note: str | None) -> str | None:
    if turn.record.outcome:
        return "the batch has already finished"
    detail = printable(f"A person gave up: {note}" if note else "A person gave up.", 1000)
    _end(turn, "failed", detail)
    turn.escalate("give-up", f"{detail}\nTo acknowledge: {commands.answer(turn, 'ack', 'give-up')}")
    return None


def _resume(turn: BatchTurn) -> str | None:
    record = turn.record
    if record.stopped_by is None:
        return "submitting is not stopped"
    # A new pass, so that the refused job is never taken for the next one.
    record.stopped_by, record.retries, record.pass_number = None, 0, record.pass_number + 1
    turn.overtake("refused:")
    return None


def _retry_failed(turn: BatchTurn) -> str | None:
    record = turn.record
    if record.cancelled_at:
        return "the batch was stopped by a person, which is final"
    if record.tasks is None or not record.tasks.failed:
        return "no task has failed"
    record.retry_wanted, record.outcome = True, None
    turn.overtake("failed:tasks")
    return None
