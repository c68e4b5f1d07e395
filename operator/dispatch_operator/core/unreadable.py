"""The decision for a job or a batch whose record cannot be read: it was damaged, or has a later release's values.

What cannot be read stays as it is stored, since without it the job could run twice. Nothing is started or recovered.
A person is called, and can end it with a cancel or a give-up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Generic

from dispatch_operator.api.escalation import escalation_id
from dispatch_operator.api.job import Answer, JobTemplate
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import FINAL_PHASES
from dispatch_operator.core import answers, commands, escalations, notices, phases
from dispatch_operator.core.context import Context
from dispatch_operator.core.effects import Decision, E, R
from dispatch_operator.core.inputs import Observation, Subject
from dispatch_operator.core.plan.planner import refusal
from dispatch_operator.core.record import Status

_CLEANUP_DEADLINE = escalation_id("cleanup-deadline")


@dataclass(frozen=True)
class Leftovers(Observation, Generic[E]):
    """What a job or a batch still owns. It is found by its labels and owners, with no help from the record."""

    alive: Sequence[str] = ()
    cleanup: Sequence[E] = ()
    """The effects that stop and release it."""
    unprotect: Sequence[E] = ()
    """The effect that takes our finalizer off the job itself, if it has one."""


def decide(
    subject: Subject, status: Status, record: R, problem: str, seen: Leftovers[E], now: datetime
) -> Decision[R, E]:
    """`record` is the readable part of `status`."""
    ctx = Context[R, E](subject, record, seen, now)
    # Status shows it several times, and may be nearly full.
    problem = printable(problem, 400)
    had_finished = "outcome" in status
    # Adding to a list that cannot be read would replace it.
    can_escalate = len(record.escalations) == len(status.get("escalations", ()))
    escalations.note_trouble(ctx)
    if not had_finished and (subject.cancel or subject.deleting):
        answers.stop_for_good(ctx, "cancelled", "It was cancelled.")
    if can_escalate and len(record.answers) == len(status.get("answers", ())):
        answers.record_answers(ctx, filter(_needs_no_record, subject.answers), partial(_apply, had_finished))
    finished = had_finished or ctx.record.outcome is not None
    # A job that settled long ago must not call anyone because its scheduler is down today.
    settled = finished and not seen.alive and (record.is_true("Settled") or not seen.error)
    if can_escalate:
        if ctx.record.trouble is None:
            escalations.track(ctx, "unreachable", {})
        escalations.track_unreadable(ctx, None if settled else problem)
        escalations.track(ctx, "cleanup-deadline", {} if settled else _past_cleanup_deadline(ctx, seen))
        notices.send(ctx)
    # Stop a batch's jobs only after a cancel: a finished batch can be reopened, and our record may be stale.
    if finished and (subject.ref.kind == "DispatchJob" or ctx.record.cancelled_at):
        done = (settled and not seen.cleanup) or escalations.cleanup_abandoned(ctx.record)
        ctx.effects += [*seen.cleanup, *(seen.unprotect if done else ())]
    if phase := _phase(ctx, problem, seen.alive, finished=finished):
        phases.set_phase(ctx, *phase, settled=settled)
    return ctx.decision()


def _needs_no_record(answer: Answer) -> bool:
    """Any other answer waits until the record can be read."""
    return answer.action in ("ack", "give-up") or (answer.action, answer.target) == ("abandon", _CLEANUP_DEADLINE)


def _apply(had_finished: bool, ctx: Context[R, E], answer: Answer) -> str | None:
    if answer.action == "ack":
        return answers.acknowledge(ctx, answer.target)
    if answer.action == "abandon":
        return answers.abandon(ctx, answer.target)
    if had_finished or ctx.record.outcome:
        return "it has already finished"
    answers.give_up(ctx, answer.note)
    return None


def _past_cleanup_deadline(ctx: Context[R, E], seen: Leftovers[E]) -> dict[str, str]:
    """The job's own deadline is in its plan, which may be unreadable, so the default applies."""
    limit, record = JobTemplate().cleanup_deadline, ctx.record
    raised = record.escalation(_CLEANUP_DEADLINE)
    if not ((raised and raised.in_force) or (record.outcome and ctx.reached(record.outcome.at + span(limit)))):
        return {}
    left = phases.short_list(seen.alive) or "the scheduler cannot be asked"
    abandon = commands.answer(ctx, "abandon", _CLEANUP_DEADLINE)
    return {_CLEANUP_DEADLINE: f"It is not settled {limit} after it finished: {left}.\nTo stop waiting: {abandon}"}


def _phase(ctx: Context[R, E], problem: str, alive: Sequence[str], *, finished: bool) -> phases.PhaseAndMessage | None:
    """None if it finished in a way that only a later release has a word for."""
    record = ctx.record
    if not finished or (record.outcome and not record.cancelled_at):
        why = f"The record cannot be read, so nothing is done until it is repaired. {problem}"
        record.refusal = refusal("Invalid", 1, why)
        return "Refused", record.refusal.message
    left = f" Not settled: {phases.short_list(alive)}." if alive else ""
    if record.outcome:
        return FINAL_PHASES[record.outcome.result], record.outcome.detail.partition("\n")[0] + left
    if record.phase and record.phase in FINAL_PHASES.values():
        return record.phase, f"It has finished; see status.outcome, which this release cannot read.{left}"
    return None
