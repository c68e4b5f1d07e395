"""Submits jobs in order, one at a time, in the same way as a job submits its objects: create gated, record, open."""

from datetime import datetime, timedelta

from dispatch_operator.api.batch import BatchSpec, Controls
from dispatch_operator.api.batch_status import GroupJob, SubmitLogEntry, Submitting
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core import commands
from dispatch_operator.core.batch import accounting, selections, validation
from dispatch_operator.core.batch.children import ChildJob, NewJob
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.effects import CreateJob, EditJob
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.escalations import unused_id
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import Reply
from dispatch_operator.core.retries import retry_wait

_MAX_LOGGED = 10
_UNDELAYED_JOBS = 100


def follow(ctx: BatchContext) -> None:
    """Follows the job that is being submitted. It retries refusals by itself, and the next one waits for it."""
    record = ctx.record
    if (entry := record.submitting) is None:
        return
    child = ctx.child(entry)
    if child is None:
        if entry.uid in ctx.seen.gone:
            # Its finalizer was forced off, so it may have run. It must not run again unless a person says so.
            _accept(ctx, entry, [])
        return
    for attempt in (attempt for attempt in child.refusals if attempt.number > entry.logged):
        entry.logged = attempt.number
        _log(ctx, entry.group, attempt.detail or "", attempt.retry_at)
    if child.accepted:
        _accept(ctx, entry, list(child.tasks))
    elif child.record.outcome:
        record.submitting = None
        accounting.add_finished(record, child)
        if record.cancelled_at is None:
            _stop_submitting(ctx, entry.group, child.record.outcome.detail)
    elif child.gated and record.cancelled_at is None and not ctx.not_understood:
        _open(ctx, child)


def submit_next(ctx: BatchContext) -> None:
    record, spec, controls, groups = ctx.record, ctx.batch.spec, ctx.batch.controls, ctx.seen.groups
    if record.cancelled_at or ctx.not_understood:
        return
    if not isinstance(spec, BatchSpec) or ctx.batch.spec_hash != record.spec_hash:
        ctx.obstacle = "the spec was changed after the batch started; change it back"
    elif isinstance(controls, str):
        ctx.obstacle = controls
    elif problem := next(validation.selection_problems(controls, spec), None):
        ctx.obstacle = problem
    elif groups and not (record.submitting or record.stopped_by):
        pass_number = record.pass_number
        selections.begin_pass(ctx, controls)
        if ctx.obstacle is None and (job := selections.next_job(ctx, spec, groups)):
            record.outcome = None
            ctx.overtake("failed")
            _submit(ctx, job, controls)
        elif record.pass_number != pass_number:
            ctx.wake_at = ctx.now
        if selections.exhausted(ctx):
            record.retries, record.retry_at = 0, None


def _submit(ctx: BatchContext, job: NewJob, controls: Controls) -> None:
    record = ctx.record
    if len(record.active) >= controls.max_active_jobs or ctx.at_pod_limits:
        return
    if job.group not in ctx.seen.upcoming:
        ctx.wake_at = ctx.now
        return
    namesake = next((child for child in ctx.seen.upcoming[job.group] if child.name == job.name), None)
    if namesake and namesake.gated and namesake.pass_number == job.pass_number and not namesake.deleting:
        uid, size = fingerprint(namesake.uid), len(namesake.tasks)
        record.submitting = Submitting(group=job.group, suffix=job.suffix, uid=uid, tasks=size)
        record.retry_at, record.opened_at = None, None if job.spec.job_delay == "none" else ctx.now
        _open(ctx, namesake)
    elif record.retry_at and not ctx.reached(record.retry_at):
        # Wait even if there is a reply. It is the refusal that began this pause, and is still in memory because our
        # status write got no answer.
        return
    elif reply := ctx.seen.replies.get((job.pass_number, job.group)):
        _take_refusal(ctx, job, reply)
    elif namesake:
        ctx.obstacle = f"job {namesake.name}, which never ran, has to be deleted first"
    elif (due := _delayed_until(ctx, job)) and not ctx.reached(due):
        ctx.obstacle = f"jobDelay keeps the next job until {timestamp(due)}"
    else:
        ctx.effects.append(CreateJob(job))


def _open(ctx: BatchContext, child: ChildJob) -> None:
    ctx.effects.append(EditJob(child, {"planOnly": None}))


def _accept(ctx: BatchContext, entry: Submitting, tasks: list[int]) -> None:
    record = ctx.record
    record.active.append(GroupJob(group=entry.group, suffix=entry.suffix, uid=entry.uid, tasks=entry.tasks))
    record.submitting, record.retries = None, 0
    selections.cursor(record).next_group = entry.group + 1
    if record.retry:
        ctx.counts.failed -= entry.tasks
        ctx.list_failures(ctx.listed_failures.without(tasks))


def _delayed_until(ctx: BatchContext, job: NewJob) -> datetime | None:
    delay, record, jobs = job.spec.job_delay, ctx.record, ctx.plan.groups
    if delay == "auto" and jobs > _UNDELAYED_JOBS and record.started_at:
        return record.started_at + timedelta(seconds=(jobs + job.group) / 10)
    return record.opened_at + span(delay) if record.opened_at and delay not in ("none", "auto") else None


def _take_refusal(ctx: BatchContext, job: NewJob, reply: Reply) -> None:
    record, resolved = ctx.record, ctx.plan.resolved
    if reply.result == "fatal" or record.retries >= resolved.max_retries:
        _log(ctx, job.group, reply.detail, None)
        _stop_submitting(ctx, job.group, f"Job {job.name} could not be created: {reply.detail}")
    else:
        record.retry_at = ctx.now + retry_wait(resolved, record.retries)
        record.retries += 1
        ctx.reached(record.retry_at)
        ctx.wake_at = ctx.wake_at or ctx.now
        _log(ctx, job.group, reply.detail, record.retry_at)


def _log(ctx: BatchContext, group: int, detail: str, wait_until: datetime | None) -> None:
    record = ctx.record
    entry = SubmitLogEntry(at=ctx.now, group=group, detail=printable(detail, 400), wait_until=wait_until)
    record.submit_log_dropped += len(record.submit_log) >= _MAX_LOGGED
    record.submit_log = [*record.submit_log, entry][-_MAX_LOGGED:]
    what_next = f"Submitting pauses until {timestamp(wait_until)}." if wait_until else "No retry follows."
    key = f"log:{record.submit_log_dropped + len(record.submit_log)}"
    ctx.effects.append(Announce(key, "SubmitRefused", f"Group {group}: {entry.detail}. {what_next}"))


def _stop_submitting(ctx: BatchContext, group: int, why: str) -> None:
    record = ctx.record
    record.stopped_by, record.retry_at = unused_id(record, "refused", group), None
    what = f"Submitting has stopped at group {group}; jobs that run go on. {printable(why, 800)}"
    ctx.escalate(record.stopped_by, f"{what}\nTo go on: {commands.answer(ctx, 'resume', record.stopped_by)}")
