"""Ending a job. An outcome and the escalation that goes with it are always one write."""

from collections.abc import Iterator

from dispatch_operator.api.escalation import escalation_id
from dispatch_operator.api.status import Outcome
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import Cause, Result
from dispatch_operator.core import commands
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.record import standing_loss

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


def fail(ctx: JobContext, cause: Cause, detail: str, *, escalation: str = "") -> None:
    escalation = escalation or escalation_id("failed", cause)
    finish(ctx, "failed", cause, detail)
    # A batch runs its failed tasks again itself.
    rerun = [] if ctx.job.in_batch else [f"To run it again as a new job: {commands.rerun(ctx.ref)}"]
    ack = f"To acknowledge: {commands.answer(ctx, 'ack', escalation)}"
    ctx.escalate(escalation, "\n".join([printable(detail, MAX_DETAIL_BYTES), *advice(ctx), *rerun, ack]))


def advice(ctx: JobContext) -> Iterator[str]:
    """The lines that help a person with the standing loss."""
    loss = standing_loss(ctx.record)
    if loss and loss.hint:
        yield f"Hint: {loss.hint}"
    if loss and loss.started_at:
        # A peer that never came has no output.
        rank = None if loss.cause in ("no-capacity", "launch-failed") else loss.rank
        yield f"To read its output: {commands.logs(ctx.ref, rank or 0)}"
