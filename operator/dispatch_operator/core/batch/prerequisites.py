"""`template.after`. The batch waits once for all of its jobs, so none of them can bind a name to something else."""

from dataclasses import replace

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.escalation import escalation_id
from dispatch_operator.api.status import Outcome
from dispatch_operator.core import commands, dependencies
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.effects import CreateJob
from dispatch_operator.core.record import Status

FAILED = escalation_id("failed", "launch-failed")


def met(ctx: BatchContext, spec: BatchSpec) -> bool:
    """Whether all of them have succeeded. If one no longer can, the batch fails."""
    if detail := dependencies.follow(ctx, spec.template.after):
        ctx.record.outcome = Outcome(result="failed", cause="launch-failed", detail=detail, at=ctx.now)
        rerun = f"To run it again as a new batch: {commands.rerun(ctx.ref)}"
        ctx.escalate(FAILED, f"{detail}\n{rerun}\nTo acknowledge: {commands.answer(ctx, 'ack', FAILED)}")
        return False
    return not dependencies.pending(ctx)


def may_change_outcome(status: Status, generation: int) -> bool:
    """Whether a batch that others wait for has an outcome, and an edit that it has not worked through yet."""
    if "outcome" not in status or "cancelledAt" in status or "startedAt" not in status:
        return False
    groups = status.get("plan", {}).get("groups", 0)
    searching = any(selection.get("nextGroup", 0) < groups for selection in status.get("selections", [])[-1:])
    return searching or status.get("observedGeneration") != generation


def leave_out_of_jobs(ctx: BatchContext) -> None:
    """If an earlier release started the batch, its jobs do the waiting, until a success shows that to be over."""
    recorded = ctx.record.dependencies
    if not (ctx.counts.succeeded or (recorded and all(dependency.succeeded for dependency in recorded))):
        return
    for at, effect in enumerate(ctx.effects):
        if isinstance(effect, CreateJob) and (spec := effect.job.spec).template.after:
            template = spec.template.model_copy(update={"after": []})
            ctx.effects[at] = CreateJob(replace(effect.job, spec=spec.model_copy(update={"template": template})))
