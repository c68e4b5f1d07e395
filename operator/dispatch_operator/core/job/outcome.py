"""Ending a job. An outcome and the escalation that goes with it are always one write."""

from dispatch_operator.api.escalation import escalation_id
from dispatch_operator.api.status import Outcome
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Cause, Result
from dispatch_operator.core import commands
from dispatch_operator.core.job.context import JobContext

MAX_DETAIL_BYTES = 1500


def finish(ctx: JobContext, result: Result, cause: Cause, detail: str) -> None:
    assert ctx.record.outcome is None, "an outcome never changes"
    ctx.record.outcome = Outcome(result=result, cause=cause, detail=printable(detail, MAX_DETAIL_BYTES), at=ctx.now)
    close_if_finished(ctx)


def close_if_finished(ctx: JobContext) -> None:
    """Ends what a finished job had under way. A job cancelled while its record was unreadable still has it."""
    record = ctx.record
    if record.outcome:
        record.hold = record.recovery = record.refusal = None
        if execution := ctx.execution:
            execution.cause, execution.ended_at, execution.provisional = "cancelled", record.outcome.at, None


def fail(ctx: JobContext, cause: Cause, detail: str, *, escalation: str = "", with_output: str = "") -> None:
    """`with_output` is the detail followed by a rank's output, which the escalation shows and the outcome does not."""
    escalation = escalation or escalation_id("failed", cause)
    finish(ctx, "failed", cause, detail)
    ack = commands.answer(ctx, "ack", escalation)
    ctx.escalate(escalation, f"{printable(with_output or detail, MAX_DETAIL_BYTES)}\nTo acknowledge: {ack}")
