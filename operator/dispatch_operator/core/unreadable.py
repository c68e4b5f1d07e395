"""The decision for a job or a batch whose record cannot be read: it was damaged, or has a later release's values.

What cannot be read stays as it is stored, since without it the job could run twice. Nothing is started or recovered.
A person is called, and can end it with a cancel or a give-up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic

from dispatch_operator.api.escalation import escalation_id
from dispatch_operator.api.job import Answer
from dispatch_operator.api.status import Outcome
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core import answers, commands, escalations, notices, phases
from dispatch_operator.core.context import Context
from dispatch_operator.core.effects import Decision, E, R
from dispatch_operator.core.inputs import Observation, Subject
from dispatch_operator.core.plan.planner import refusal
from dispatch_operator.core.record import Status


@dataclass(frozen=True)
class Leftovers(Observation, Generic[E]):
    """What a job or a batch still owns. It is found by its labels and owners, with no help from the record."""

    alive: Sequence[str] = ()
    cleanup: Sequence[E] = ()
    """The effects that stop and release it."""


def decide(
    subject: Subject, status: Status, record: R, problem: str, seen: Leftovers[E], now: datetime
) -> Decision[R, E]:
    """`record` is the readable part of `status`."""
    ctx = Context[R, E](subject, record, seen, now)
    escalations.note_trouble(ctx)
    if ctx.record.trouble is None:
        escalations.track(ctx, "unreachable", {})
    if "outcome" not in status and (subject.cancel or subject.deleting):
        _end(ctx, "cancelled", "It was cancelled.")
    if len(record.answers) == len(status.get("answers", ())):
        # The other answers need the record, so they wait until it can be read.
        possible = [answer for answer in subject.answers if answer.action in ("ack", "give-up")]
        answers.record_answers(ctx, possible, lambda ctx, answer: _apply(ctx, answer, "outcome" in status))
    finished = "outcome" in status or ctx.record.outcome is not None
    # A job that settled long ago must not call anyone because its scheduler is down today.
    settled = finished and not seen.alive and (record.holds("Settled") or not seen.error)
    # Only a cancel ends a batch for good. Another operator may have reopened one that merely finished.
    if finished and (subject.ref.kind == "DispatchJob" or ctx.record.cancelled_at):
        ctx.effects += seen.cleanup
    escalations.track_unreadable(ctx, None if settled else problem)
    notices.send(ctx)
    phases.set_phase(ctx, *_phase(ctx, problem, seen.alive, finished=finished), settled=settled)
    return ctx.decision()


def _apply(ctx: Context[R, E], answer: Answer, had_finished: bool) -> str | None:
    if answer.action == "ack":
        return answers.acknowledge(ctx, answer.target)
    if had_finished or ctx.record.outcome:
        return "it has already finished"
    detail, give_up = printable(answers.gave_up(answer.note), 1000), escalation_id("give-up")
    _end(ctx, "failed", detail)
    ctx.escalate(give_up, f"{detail}\nTo acknowledge: {commands.answer(ctx, 'ack', give_up)}")
    return None


def _end(ctx: Context[R, E], result: Result, detail: str) -> None:
    ctx.record.outcome = Outcome(result=result, cause="cancelled", detail=detail, at=ctx.now)
    ctx.record.cancelled_at, ctx.record.refusal = ctx.now, None


def _phase(ctx: Context[R, E], problem: str, alive: Sequence[str], *, finished: bool) -> phases.PhaseAndMessage:
    record = ctx.record
    if not finished:
        why = f"The record cannot be read, so nothing is done until it is repaired or cancelled. {problem}"
        record.refusal = refusal("Invalid", 1, why)
        return "Refused", record.refusal.message
    left = f" Not settled: {phases.short_list(alive)}." if alive else ""
    if record.outcome:
        return phases.FINAL_PHASES[record.outcome.result], record.outcome.detail.partition("\n")[0] + left
    return record.phase or "Failed", f"It has finished; see status.outcome, which this release cannot read.{left}"
