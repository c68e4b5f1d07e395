"""`spec.after`: what must succeed before the job is submitted."""

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core import dependencies
from dispatch_operator.core.job import outcome
from dispatch_operator.core.job.context import JobContext


def met(ctx: JobContext, spec: JobSpec) -> bool:
    """Whether all of them have succeeded. If one no longer can, this job fails."""
    if detail := dependencies.follow(ctx, spec.after):
        outcome.fail(ctx, "launch-failed", detail)
        return False
    return not dependencies.pending(ctx)
