"""Cuts a job's life into spans, each spent in one way. They leave no gap and do not overlap.

The times come from several clocks, so each is cut to whole seconds and kept from running backwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from dispatch_operator.api.history import Execution
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job.record import standing_loss

Kind = Literal["queued", "starting", "kept", "lost", "recovering", "held"]
_Mark = tuple[Kind, datetime | None, Execution | None]
"""How the time until a moment was spent. None stands for the end of the life so far."""


@dataclass(frozen=True)
class Span:
    kind: Kind
    start: datetime
    end: datetime
    execution: Execution | None
    """The one that ran, or whose loss the job is held for or recovering from."""

    @property
    def seconds(self) -> int:
        return int((self.end - self.start).total_seconds())


def spans(record: JobStatus, created: datetime | None, now: datetime) -> list[Span]:
    """The spans since those that are folded."""
    start, limit = first_moment(record, created, now), last_moment(record, now)
    found = []
    for kind, until, execution in _marks(record):
        end = min(whole(until or limit), limit)
        if end > start:
            found.append(Span(kind, start, end, execution))
            start = end
    return found


def first_moment(record: JobStatus, created: datetime | None, now: datetime) -> datetime:
    if not (record.folded and record.folded.executions):
        return whole(created or (record.submissions[0].attempts[0].intended_at if record.submissions else now))
    # What an earlier release folded has no usage, and is left out.
    listed = whole(turn(record, record.executions[0]) or now)
    return max(listed, (record.folded.usage and record.folded.usage.until) or listed)


def last_moment(record: JobStatus, now: datetime) -> datetime:
    if record.outcome is None:
        return whole(now)
    # No operator may have been running when its last execution ended.
    ended = record.executions[-1].ended_at if record.outcome.result == "succeeded" and record.executions else None
    if (loss := standing_loss(record)) and loss.held_at is None:
        ended = loss.stopped_at and min(loss.stopped_at, record.outcome.at)
    return whole(ended or record.outcome.at)


def final_until(record: JobStatus, created: datetime) -> datetime:
    """The spans before this will not change."""
    if record.outcome and record.is_true("Settled"):
        return last_moment(record, record.outcome.at)
    begun = [execution for execution in record.executions if execution.cause or ran_from(record, execution)]
    if not (begun and record.plan):
        return whole(created)
    last, reports = begun[-1], record.plan.resolved.report
    # Until it has resumed, it may yet show that the one before it had published more than we saw.
    sure = last.kept_until or last.resumed_from is not None or record.plan.checkpoint != "isolated"
    execution = last if sure else begun[-2:][0]
    return whole((None if reports else execution.kept_until) or turn(record, execution) or created)


def ran_from(record: JobStatus, execution: Execution) -> datetime | None:
    """When all of its ranks were running. Without that on record, its first rank has to stand for them."""
    loss = execution.provisional or execution
    complete = loss.cause not in ("no-capacity", "launch-failed") if loss.cause else record.phase == "Running"
    return execution.running_at or (execution.started_at if complete and not execution.incomplete else None)


def turn(record: JobStatus, execution: Execution) -> datetime | None:
    """When the spans stop being those of the execution before."""
    return ran_from(record, execution) or (execution.provisional or execution).ended_at


def whole(time: datetime) -> datetime:
    return time.replace(microsecond=0)


def _marks(record: JobStatus) -> Iterator[_Mark]:
    folded = record.folded.usage if record.folded else None
    has_run = bool(folded and folded.kept_seconds + folded.lost_seconds + folded.recovering_seconds)
    previous = None
    for execution in record.executions:
        waited_until = turn(record, execution)
        if has_run:
            yield "recovering", waited_until, previous
        else:
            yield "queued", execution.scheduled_at or waited_until, None
            yield "starting", waited_until, None
        if start := ran_from(record, execution):
            has_run = True
            yield from _run(execution, start)
        on_hold = record.hold and execution is record.executions[-1]
        if held_at := execution.held_at or (execution.ended_at if on_hold else None):
            yield ("recovering", held_at, execution) if has_run else ("queued", held_at, None)
            yield "held", None if on_hold else execution.released_at, execution
        previous = execution
    yield ("recovering", None, previous) if has_run else ("queued", None, None)


def _run(execution: Execution, start: datetime) -> Iterator[_Mark]:
    loss = execution.provisional or execution
    lost, end = loss.cause not in (None, "none"), execution.stopped_at or loss.ended_at
    # Of suspensions that are over, only the lengths are known, and which side of the last checkpoint they are on.
    early = execution.suspended_before_checkpoint if execution.kept_until else 0
    late, published = execution.suspended_seconds - early, execution.kept_until or start
    yield "queued", start + timedelta(seconds=early), None
    if lost or late:
        # It may have published after its loss, as it was being stopped.
        yield "kept", published, execution
        resumed = published + timedelta(seconds=late)
        yield "queued", min(resumed, end or resumed), None
    yield "lost" if lost else "kept", execution.suspended_at or end, execution
    yield "queued", end, None
