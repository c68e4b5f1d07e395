"""What people say to a batch."""

from typing import assert_never

from dispatch_operator.api.batch import BatchAnswer
from dispatch_operator.core.answers import NO_SUCH_ESCALATION, give_up, record_answers, stop_for_good
from dispatch_operator.core.batch import escalations
from dispatch_operator.core.batch.context import BatchContext


def take(ctx: BatchContext) -> None:
    if (ctx.batch.cancel or ctx.batch.deleting) and ctx.record.outcome is None:
        stop_for_good(ctx, "cancelled", "The batch was cancelled.")
    record_answers(ctx, ctx.batch.answers, _apply)
    # Checked on every decision, because the batch may also have been cancelled while its record was unreadable.
    if ctx.record.cancelled_at:
        ctx.record.stopped_by, ctx.record.retry_wanted = None, False
        ctx.overtake("refused")


def _apply(ctx: BatchContext, answer: BatchAnswer) -> str | None:
    match answer.action:
        case "give-up":
            return _give_up(ctx, answer.note)
        case "resume":
            return _resume(ctx)
        case "retry-failed":
            return _retry_failed(ctx)
        case "ack" | "abandon" | "release":
            escalation = ctx.record.escalation(answer.target or "")
            if escalation is None:
                return NO_SUCH_ESCALATION
            if answer.action not in ("ack", escalations.answer_to_batch(escalation.id)):
                return f"{answer.action} does not answer it; the escalation's detail has its answer"
            if escalation.overtaken_at and answer.action != "ack":
                return "nothing waits on it any more"
            escalation.acked_at = escalation.acked_at or ctx.now
            escalation.abandoned |= answer.action == "abandon"
            return None
        case _:
            assert_never(answer.action)


def _give_up(ctx: BatchContext, note: str | None) -> str | None:
    if ctx.record.outcome:
        return "the batch has already finished"
    give_up(ctx, note)
    return None


def _resume(ctx: BatchContext) -> str | None:
    record = ctx.record
    if record.stopped_by is None or record.cancelled_at:
        return "submitting is not stopped"
    # A new pass, so that the refused job is never taken for the next one.
    record.stopped_by, record.retries, record.pass_number = None, 0, record.pass_number + 1
    ctx.overtake("refused")
    return None


def _retry_failed(ctx: BatchContext) -> str | None:
    record = ctx.record
    if record.cancelled_at:
        return "the batch was stopped by a person, which is final"
    if record.tasks is None or not record.tasks.failed:
        return "no task has failed"
    record.retry_wanted, record.outcome = True, None
    ctx.overtake("failed")
    return None
