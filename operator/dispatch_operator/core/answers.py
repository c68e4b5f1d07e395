"""What people say to a job. A cancel and each answer are final once recorded."""

from datetime import datetime
from typing import assert_never

from dispatch_operator.api.job import Answer
from dispatch_operator.api.status import Escalation, Record, RecordedAnswer
from dispatch_operator.api.text import printable
from dispatch_operator.core import outcome, recovery, submitting
from dispatch_operator.core.turn import Turn, attempts

ABANDONABLE = ("foreign", "all-unknown", "unmatched", "cleanup-deadline")


def take_cancel(turn: Turn) -> None:
    if (turn.job.cancel or turn.job.deleting) and turn.record.outcome is None:
        turn.record.cancelled_at = turn.now
        how = "cancelled" if turn.job.cancel else "deleted"
        outcome.finish(turn, "cancelled", "cancelled", f"The job was {how}.")


def take_answers(turn: Turn) -> None:
    known = {answer.id for answer in turn.record.answers}
    for answer in (answer for answer in turn.job.answers if answer.id not in known):
        record_answer(turn.record, answer, _apply(turn, answer), turn.now)


def record_answer(record: Record, answer: Answer, why_not: str | None, now: datetime) -> None:
    record.answers.append(
        RecordedAnswer(
            id=answer.id,
            action=answer.action,
            target=answer.target and printable(answer.target, 330),
            note=answer.note and printable(answer.note, 300),
            result="ignored" if why_not else "applied",
            detail=why_not,
            recorded_at=now,
        )
    )


def _apply(turn: Turn, answer: Answer) -> str | None:
    """Carries the answer out, or changes nothing and says why not."""
    match answer.action:
        case "give-up":
            return _give_up(turn, answer.note)
        case "release":
            return _release(turn, answer.target)
        case "ack" | "abandon":
            if (escalation := turn.record.escalation(answer.target or "")) is None:
                return "the target is not the id of any escalation in status.escalations"
            return _ack(turn, escalation) if answer.action == "ack" else _abandon(turn, escalation)
        case _:
            assert_never(answer.action)


def _give_up(turn: Turn, note: str | None) -> str | None:
    if turn.record.outcome:
        return "the job has already finished"
    cause = turn.record.hold.cause if turn.record.hold else "cancelled"
    outcome.fail(turn, cause, f"A person gave up: {note}" if note else "A person gave up.", "give-up")
    return None


def _release(turn: Turn, target: str | None) -> str | None:
    if (hold := turn.record.hold) is None:
        return "the job is not held"
    if target not in (hold.instance, f"overdue:{hold.instance}"):
        return f"the target is not the hold in force, which is {hold.instance}"
    if turn.job.spec_hash != turn.record.spec_hash:
        return "the spec was changed after it was submitted; change it back, and release under a new id"
    recovery.release(turn, hold)
    return None


def _ack(turn: Turn, escalation: Escalation) -> str | None:
    if escalation.acked_at:
        return "it is already acknowledged"
    escalation.acked_at = turn.now
    return None


def _abandon(turn: Turn, escalation: Escalation) -> str | None:
    if escalation.kind not in ABANDONABLE:
        return f"only {', '.join(ABANDONABLE)} can be abandoned; the escalation's detail has its answer"
    if escalation.abandoned or escalation.overtaken_at:
        return "nothing waits on it any more"
    escalation.abandoned, escalation.acked_at = True, escalation.acked_at or turn.now
    for submission, attempt in attempts(turn.record):
        named = (f"unmatched:{submission.number}/{attempt.number}", f"all-unknown:{submission.number}")
        if escalation.id in named and attempt.state in submitting.UNDECIDED:
            attempt.state = "Abandoned"
    if escalation.kind == "all-unknown" and turn.record.outcome is None:
        detail = "No attempt to submit the job was ever answered, and a person abandoned them."
        outcome.finish(turn, "failed", "launch-failed", detail)
    return None
