"""The jobs named in `spec.after`, which must succeed before this one is submitted."""

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.status import Dependency
from dispatch_operator.core.job import outcome
from dispatch_operator.core.job.context import JobContext


def met(ctx: JobContext, spec: JobSpec) -> bool:
    """Whether all of them have succeeded. If one no longer can, this job fails."""
    known = {dependency.name: dependency for dependency in ctx.record.dependencies}
    ctx.record.dependencies = [known.get(name) or Dependency(name=name) for name in dict.fromkeys(spec.after)]
    for dependency in ctx.record.dependencies:
        if ending := _follow(ctx, dependency):
            detail = f"Job {dependency.name}, which this one runs after, {ending}. Nothing was run."
            outcome.fail(ctx, "launch-failed", detail)
            return False
    return all(dependency.succeeded for dependency in ctx.record.dependencies)


def _follow(ctx: JobContext, dependency: Dependency) -> str | None:
    """Notes what became of the dependency, and says so if it can no longer succeed."""
    current = ctx.seen.prerequisites.get(dependency.name)
    if dependency.succeeded or (current is None and dependency.uid is None):
        return None
    if current is None or dependency.uid not in (None, current.uid):
        return "was deleted before it succeeded"
    dependency.uid, dependency.succeeded = current.uid, current.result == "succeeded"
    if current.result is None or dependency.succeeded:
        return None
    return {"failed": "failed", "cancelled": "was cancelled"}.get(current.result, "ended without succeeding")
