"""Keeps `status.usage`, and the times that it is worked out from. It never causes a write of its own."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from dispatch_operator.api.history import Execution
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.cost import usage
from dispatch_operator.core.job.cost.spans import ran_from
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.port import Object


def note(ctx: JobContext, before: JobStatus) -> None:
    record = ctx.record
    if not record.submissions or record == before:
        return
    if record.executions:
        execution = record.executions[-1]
        earlier = next((one for one in before.executions if one.id == execution.id), None)
        if earlier and earlier.kept_until != execution.kept_until:
            execution.suspended_before_checkpoint = earlier.suspended_seconds
        if not (earlier and earlier.cause) and ctx.seen.found is not None:
            _note_ranks(ctx, execution)
        elif earlier and earlier.started_at is None and execution.started_at:
            _note_start_after_loss(ctx, execution)
        if before.usage and execution.cause not in (None, "none") and execution.stopped_at is None:
            _note_stop(ctx, execution, before.usage.until or ctx.now)
        if ctx.job.in_batch and record.reports != before.reports:
            _note_tasks(ctx, execution, before.reports)
        _note_hold(ctx, before, execution)
    record.usage = usage.usage(record, ctx.job.created, ctx.now)


def _note_ranks(ctx: JobContext, execution: Execution) -> None:
    matched = ctx.objects_of(execution)
    # An object that the scheduler has run again shows the times of its new run.
    reruns = execution.epoch - ctx.attempt_of(execution)[1].epoch
    if matched.awaits_ranks or matched.unseen or any(len(obj.reruns) > reruns for obj in matched.runners):
        return
    ranks, array = matched.runners, ctx.resolved.array
    if not any(ran_from(ctx.record, one) for one in ctx.record.executions[:-1]):
        execution.scheduled_at = execution.scheduled_at or _when([obj.placed_at for obj in ranks], array=array)
    execution.running_at = execution.running_at or _when([obj.started_at for obj in ranks], array=array)
    # One that has ended may have run without our seeing it, unless it was last seen waiting.
    waits = execution.incomplete or any(obj.started_at is None and (obj.alive or obj.end is None) for obj in ranks)
    execution.incomplete = bool(execution.started_at and execution.running_at is None and waits)
    _note_suspension(ctx, execution, ranks)
    if array and execution.running_at and len(ranks) > 1:
        execution.ranks_at_once = _at_once(ranks, execution.running_at, execution.ended_at or ctx.now)


def _note_start_after_loss(ctx: JobContext, execution: Execution) -> None:
    """Its `started_at` is then no later than the loss, although its ranks may have started long after, or not all."""
    starts = [obj.started_at for obj in ctx.objects_of(execution).runners]
    execution.running_at = _when(starts, array=ctx.resolved.array)
    execution.incomplete = execution.running_at is None


def _note_suspension(ctx: JobContext, execution: Execution, ranks: Sequence[Object]) -> None:
    paused = int(max((obj.suspended_for for obj in ranks), default=timedelta()).total_seconds())
    if all(obj.suspended for obj in ranks):
        execution.suspended_at = execution.suspended_at or ctx.now
    elif execution.cause in (None, "none") or paused > execution.suspended_seconds:
        execution.suspended_at = None
        execution.suspended_seconds = max(execution.suspended_seconds, paused)


def _when(times: Sequence[datetime | None], *, array: bool) -> datetime | None:
    """When all ranks had got that far. Independent ranks need not wait for each other."""
    known = [time for time in times if time]
    if array:
        return min(known, default=None)
    return max(known, default=None) if len(known) == len(times) else None


def _at_once(ranks: Sequence[Object], start: datetime, end: datetime) -> float | None:
    runs = (min((obj.end and obj.end.at) or end, end) - obj.started_at for obj in ranks if obj.started_at)
    return round(sum((max(run, timedelta()) for run in runs), timedelta()) / (end - start), 2) if end > start else None


def _note_stop(ctx: JobContext, execution: Execution, last_write: datetime) -> None:
    """Ranks run on after a loss, and hold their GPUs, until they are stopped."""
    matched = ctx.objects_of(execution)
    ranks = [obj for obj in matched.runners if obj.started_at or not obj.alive]
    stopping = any(obj.alive and not (obj.exited_at or losses.on_lost_node(ctx, obj)) for obj in ranks)
    if matched.unseen or not (execution.started_at and execution.ended_at) or (stopping and not ctx.open_submission):
        return
    # One that is gone ended just now, unless no operator was running.
    gone_at = min(ctx.now, last_write + losses.KILL_MARGIN)
    ends = (obj.exited_at or (ctx.now if obj.alive else obj.end and obj.end.at) or gone_at for obj in ranks)
    execution.stopped_at = max(execution.ended_at, *ends, execution.started_at)


def _note_tasks(ctx: JobContext, execution: Execution, earlier: Sequence[str]) -> None:
    """A rerun skips the tasks that succeeded, so their share of the run is kept. A killed task counts as half run."""
    letters, start = "".join(ctx.record.reports), ran_from(ctx.record, execution)
    execution.tasks_kept += max(0, letters.count("S") - "".join(earlier).count("S"))
    if execution.tasks_kept and start and execution.ended_at and execution.cause != "none":
        wasted = letters.count("F") + max(letters.count("K"), "." in letters) / 2
        share = execution.tasks_kept / (execution.tasks_kept + wasted)
        execution.kept_until = start + (execution.ended_at - start) * share


def _note_hold(ctx: JobContext, before: JobStatus, execution: Execution) -> None:
    if ctx.record.hold and not before.hold:
        execution.held_at, execution.released_at = execution.held_at or ctx.now, None
    elif before.hold and not ctx.record.hold:
        execution.held_at, execution.released_at = execution.held_at or execution.ended_at, ctx.now
