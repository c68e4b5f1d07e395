"""A batch's counts, phase and message."""

from dispatch_operator.api.batch import BatchSpec, Controls
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import FINAL_PHASES, Phase
from dispatch_operator.core import commands, dependencies, expiry
from dispatch_operator.core.batch import failures
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.phases import PhaseAndMessage, nothing_new, set_phase


def count(ctx: BatchContext) -> None:
    counts, phases = ctx.counts, _job_phases(ctx)
    sizes = [entry.tasks for entry in ctx.record.active]
    counts.active = sum(size for size, phase in zip(sizes, phases, strict=True) if phase == "Running")
    counts.pending = sum(sizes) - counts.active
    counts.unsubmitted = counts.total - counts.succeeded - counts.failed - counts.cancelled - sum(sizes)


def describe(ctx: BatchContext) -> None:
    (phase, message), error = _current_phase(ctx), failures.commonest(ctx.record)
    # The error comes first only where it is why the batch ended as it did.
    lead, remarks = (error, []) if phase == "Failed" or not error else ("", [error])
    # A large batch may take several decisions to find the tasks that an edit of `only` reopens it for.
    at_rest = ctx.settled and ctx.wake_at != ctx.now
    remarks += [*dependencies.remarks(ctx.record), *expiry.review(ctx, settled=at_rest)]
    set_phase(ctx, phase, message, remarks, settled=ctx.settled, lead=lead)


def _current_phase(ctx: BatchContext) -> PhaseAndMessage:
    record = ctx.record
    if record.outcome:
        return FINAL_PHASES[record.outcome.result], " ".join([record.outcome.detail, *_afterwards(ctx)])
    if record.refusal:
        return "Refused", record.refusal.message
    if record.started_at is None:
        spec = ctx.batch.spec
        if isinstance(spec, BatchSpec) and not spec.plan_only and (waiting := dependencies.waiting_message(ctx)):
            return "Waiting", waiting
        return "Planned", "Planned only. Remove spec.planOnly to run it."
    counts = ctx.counts
    tally = f"{counts.succeeded:,} of {counts.total:,} tasks have succeeded and {counts.failed:,} have failed"
    return _unfinished_phase(ctx), " ".join(
        filter(None, [f"{tally}; {len(record.active)} jobs are active.", _submitting(ctx)])
    )


def _job_phases(ctx: BatchContext) -> list[Phase | None]:
    return [child.record.phase if (child := ctx.child(entry)) else None for entry in ctx.record.active]


def _unfinished_phase(ctx: BatchContext) -> Phase:
    record, phases = ctx.record, _job_phases(ctx)
    next_job = ctx.child(record.submitting) if record.submitting else None
    if phases and all(phase == "Held" for phase in phases) and not next_job:
        return "Held"
    if phases:
        return "Queued" if all(phase == "Queued" for phase in phases) and not ctx.counts.succeeded else "Running"
    if record.stopped_by or ctx.not_understood:
        return "Held"
    return "Waiting" if ctx.obstacle or (next_job and next_job.record.phase == "Waiting") else "Submitting"


def _submitting(ctx: BatchContext) -> str | None:
    record, controls = ctx.record, ctx.batch.controls
    if ctx.not_understood:
        return nothing_new(ctx, ctx.not_understood)
    if record.stopped_by:
        return f"Submitting has stopped. To go on: {commands.answer(ctx, 'resume', record.stopped_by)}"
    if ctx.obstacle:
        return f"Nothing is being submitted: {printable(ctx.obstacle, 600)}."
    if record.retry_at:
        return f"Submitting pauses until {timestamp(record.retry_at)}: {record.submit_log[-1].detail}."
    child = ctx.child(record.submitting) if record.submitting else None
    if child and not child.gated and (child.refusals or child.record.phase in ("Waiting", "Refused")):
        return f"Submitting waits for job {child.name}: {printable(child.record.message or '', 800)}"
    if record.retry_wanted:
        return "The failed tasks are submitted again when all others have finished."
    full = isinstance(controls, Controls) and len(record.active) >= controls.max_active_jobs
    if (ctx.at_pod_limits or full) and ctx.counts.unsubmitted:
        return "That is as many as the limits on pods allow." if ctx.at_pod_limits else "That is maxActiveJobs."
    return None


def _afterwards(ctx: BatchContext) -> list[str]:
    record, remarks = ctx.record, []
    if ctx.obstacle:
        remarks.append(f"The last edit is not acted on: {printable(ctx.obstacle, 600)}.")
    if ctx.not_understood and ctx.seen.groups and not record.cancelled_at:
        remarks.append(f"Nothing new is started: {ctx.not_understood}.")
    if record.started_at and ctx.counts.unsubmitted and not record.cancelled_at:
        remarks.append(f"{ctx.counts.unsubmitted:,} are not submitted; change or remove spec.only to run them.")
    if left := ctx.unsettled_jobs:
        remarks.append(f"Not settled: {left:,} of its jobs.")
    return remarks
