"""Keeps `status.progress`, and what each execution resumed from and published, from what the ranks report."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from dispatch_operator.api.history import Execution
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.usage import Progress
from dispatch_operator.core import progress
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.job.record import attempt_of
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.port import Object, Reported, Resumed

PERIOD = timedelta(seconds=30)
"""The least time between two writes on account of progress alone."""
# Up to which age an execution is read how often. For a young one, a reading of 30 s ago would miss most of its work.
_FIRST_READS = ((timedelta(seconds=10), timedelta(seconds=2)), (timedelta(minutes=1), timedelta(seconds=5)))
_OF_AN_EXECUTION = ("resumed_from", "checkpoint", "kept_until")


@dataclass(frozen=True)
class Turn:
    """A running execution is read once in each."""

    start: datetime
    end: datetime


def watched(job: Job, record: JobStatus) -> Execution | None:
    """The execution whose reports are read. What an earlier one publishes now may be void."""
    # The tasks of a batch's job each have their own steps and checkpoints.
    if job.in_batch or not (isinstance(job.spec, JobSpec) and progress.is_reported(job.spec) and record.executions):
        return None
    last = record.executions[-1]
    return None if attempt_of(record, last)[1].cleared or record.is_true("Settled") else last


def turn(record: JobStatus, started_at: datetime, now: datetime) -> Turn:
    """Later, once there is progress, a turn starts just as the next write is allowed."""
    since, period = started_at, next((every for age, every in _FIRST_READS if now - started_at < age), PERIOD)
    if period == PERIOD and record.progress and record.progress.at:
        since = record.progress.at
    start = since + (now - since) // period * period
    return Turn(start, start + period)


def has_stopped(obj: Object) -> bool:
    return not obj.alive or obj.exited_at is not None


def read_to_end(ctx: JobContext, execution: Execution) -> bool:
    """Whether the record has all that can be read of a lost execution. Each rank is read as soon as it has stopped."""
    if ctx.seen.progress is None:
        return ctx.seen.found is not None
    matched = ctx.objects_of(execution)
    running = (obj for obj in matched.runners if obj.started_at and not has_stopped(obj))
    return not (matched.unseen or ctx.seen.progress_unread) and all(losses.on_lost_node(ctx, obj) for obj in running)


def note(ctx: JobContext) -> None:
    if ctx.seen.progress is None:
        return
    record, before = ctx.record, _facts(ctx.record)
    stored = record.progress or Progress()
    current = stored.model_copy()
    for execution in record.executions:
        if (reported := ctx.seen.progress.get(execution.id)) is not None:
            _note_resume(ctx, execution, reported.resumed, current)
            _note_publish(ctx, execution, reported.published, reported.published_at, current)
            _note_step(ctx, execution, reported, current)
    if current.step is not None:
        _note_pace(ctx, stored, current)
        current.summary = f"{current.step}/{current.total}" if current.total else str(current.step)
        record.progress = current
        if _facts(record) != before:
            current.at = ctx.now
    if (live := ctx.execution) and live.started_at and _may_report(ctx, live):
        ctx.reached(turn(record, live.started_at, ctx.now).end)


def throttle(ctx: JobContext, before: JobStatus) -> None:
    """Takes back a change of progress that comes too soon, unless the record is written anyway."""
    record, written_at = ctx.record, before.progress.at if before.progress else None
    if written_at is None or record.progress == before.progress or len(record.executions) != len(before.executions):
        return
    executions = [
        new.model_copy(update={field: getattr(old, field) for field in _OF_AN_EXECUTION})
        for old, new in zip(before.executions, record.executions, strict=True)
    ]
    rest = record.model_copy(update={"progress": before.progress, "executions": executions})
    if rest == before and not ctx.reached(written_at + PERIOD):
        record.progress, record.executions = before.progress, executions


def _may_report(ctx: JobContext, live: Execution) -> bool:
    """The ranks that are left may wait for ever, as under an administrator's hold."""
    matched = ctx.objects_of(live)
    return bool(matched.unseen) or any(obj.started_at and not has_stopped(obj) for obj in matched.runners)


def _facts(record: JobStatus) -> list[object]:
    return [record.progress, *(getattr(one, field) for one in record.executions for field in _OF_AN_EXECUTION)]


def _note_resume(ctx: JobContext, execution: Execution, resumed: Resumed | None, current: Progress) -> None:
    """What a successor got is the last word on what the executions before it have kept."""
    if resumed is None or (resumed.epoch or 0) >= execution.epoch:
        return
    earlier = [one for one in ctx.record.executions if one.epoch < execution.epoch]
    execution.resumed_from = next(_resumed_steps(execution, resumed, earlier), None)
    own_step = resumed.step if resumed.epoch else None
    for one in earlier:
        if one.epoch == resumed.epoch and one.checkpoint != own_step:
            one.checkpoint, one.kept_until = own_step, _within(ctx, one, resumed.published_at or one.ended_at)
        elif one.epoch > (resumed.epoch or 0):
            one.checkpoint = one.kept_until = None
    if execution.checkpoint is None:
        _set_checkpoint(current, own_step)


def _resumed_steps(execution: Execution, resumed: Resumed, earlier: list[Execution]) -> Iterator[int]:
    # Only the execution that copied another job's checkpoint could see its step.
    inherited = [one.resumed_from for one in (execution, *earlier)] if resumed.epoch == 0 else []
    return (step for step in (resumed.step, *inherited) if step is not None)


def _note_publish(
    ctx: JobContext, execution: Execution, step: int | None, at: datetime | None, current: Progress
) -> None:
    if step is not None and (execution.checkpoint is None or step > execution.checkpoint):
        execution.checkpoint, execution.kept_until = step, _within(ctx, execution, at)
    if execution.checkpoint is not None:
        _set_checkpoint(current, execution.checkpoint)


def _set_checkpoint(current: Progress, step: int | None) -> None:
    current.checkpoint = step
    if step is not None:
        current.highest_checkpoint = max(step, current.highest_checkpoint or 0)


def _note_step(ctx: JobContext, execution: Execution, reported: Reported, current: Progress) -> None:
    step, at, total = reported.step, _within(ctx, execution, reported.step_at), reported.total or current.total
    published, published_at = execution.checkpoint, execution.kept_until
    if _is_a_later_step(published, step, total) and published_at and (step is None or published_at >= at):
        step, at = published, published_at
    recorded_at = _own_step_at(execution, current)
    # After a restart of the operator, the first ranks to be read may be behind.
    if step is not None and (recorded_at is None or at >= recorded_at):
        if step != current.step or recorded_at is None:
            current.step_at = at
        current.step, current.total = step, total
    elif reported.resumed and recorded_at is None and (execution.resumed_from is not None or current.step):
        resumed = execution.resumed_from or 0
        current.step, current.step_at = resumed if resumed <= (current.total or resumed) else 0, None


def _is_a_later_step(published: int | None, step: int | None, total: int | None) -> bool:
    """A job may number its checkpoints in other units than its steps. Only a total shows that it does not."""
    if published is None or (step and published <= step):
        return False
    return published <= total if total else step is None or published == 0


def _note_pace(ctx: JobContext, stored: Progress, current: Progress) -> None:
    since = _own_step_at(ctx.record.executions[-1], stored)
    steps = (current.step or 0) - (stored.step or 0)
    if since and current.step_at and current.step_at > since and steps > 0:
        pace = (current.step_at - since).total_seconds() / steps
        current.seconds_per_step = float(f"{(pace + (stored.seconds_per_step or pace)) / 2:.4g}")


def _own_step_at(execution: Execution, recorded: Progress) -> datetime | None:
    """When the recorded step was reached, if this execution reached it."""
    at, started_at = recorded.step_at, execution.started_at
    return at if at and (started_at is None or at >= started_at) else None


def _within(ctx: JobContext, execution: Execution, at: datetime | None) -> datetime:
    """A rank's clock may be wrong."""
    at = min(at or ctx.now, ctx.now)
    return max(at, execution.started_at or at)
