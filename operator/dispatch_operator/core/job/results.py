"""What a job wrote to DISPATCH_RESULT."""

from dispatch_operator.core.job.context import JobContext


def note(ctx: JobContext) -> None:
    ctx.record.result_warning = ctx.seen.result_warning or ctx.record.result_warning
