"""Warns of a job that has an isolated checkpoint and never calls the helper, so that each rerun starts from zero.

The operator cannot see the checkpoints, so it goes by what `core/checkpoints.py` makes the ranks leave: a line at the
start of a rerun's output, and a mark that the helper erases.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from dispatch_operator.api.history import Execution
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core import checkpoints
from dispatch_operator.core.job import places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.job.objects import match_objects
from dispatch_operator.core.job.record import attempt_of, has_started, live_execution
from dispatch_operator.core.port import Found, Object

# A job that calls the helper prints nothing, so there is no telling when to stop reading, other than by the clock.
_READ_AFTER = [timedelta(seconds=3**power) for power in range(9)]
_READS_FOR_A_PROMPT_LINE = 6


@dataclass(frozen=True)
class Reading:
    """A read of the start of rank 0's output. It is made once for each value of `turn`."""

    target: Object
    turn: tuple[str, int, int, bool]
    next_at: datetime | None


def reading(job: Job, record: JobStatus, found: Found, now: datetime) -> Reading | None:
    spec, execution = _watched_spec(job), live_execution(record)
    if spec is None or execution is None:
        return None
    runners = match_objects(*attempt_of(record, execution), found).runners
    first = next((obj for obj in runners if not obj.rank and not obj.delegates), None)
    if first is None or first.started_at is None or first.unreachable_since:
        return None
    if not (first.reruns or has_started(record, but=execution)):
        return None
    spec = places.spec_for(record, spec, record.submissions[-1])
    may_be_late = record.checkpoint_warning or checkpoints.checks_after_setup(spec)
    times = [first.started_at + wait for wait in _READ_AFTER[: None if may_be_late else _READS_FOR_A_PROMPT_LINE]]
    ahead = [time for time in times if time > now]
    turn = first.uid, len(first.reruns), len(times) - len(ahead), bool(ahead and first.end)
    return Reading(first, turn, min(ahead, default=None))


def review(ctx: JobContext, execution: Execution | None) -> None:
    """`execution` is the one that was live when this decision began."""
    record, spec = ctx.record, _watched_spec(ctx.job)
    if spec is None or not record.executions:
        return
    last = record.executions[-1]
    own = [obj for obj in ctx.found.objects if (obj.submission, obj.attempt) == (last.submission, last.attempt)]
    _note_late_start(ctx, last)
    if ctx.seen.helper_called or any(obj.helper_called for obj in own):
        # The earlier executions had only ended before they got that far.
        record.checkpoint_warning = None
    elif ctx.seen.helper_called is False:
        record.checkpoint_warning = _warning(spec, "A rerun started from zero, because no earlier execution had")
    elif execution and _first_success_without_helper(ctx, execution):
        record.checkpoint_warning = _warning(spec, "A rerun would have started from zero, because the job never")
    if (due := reading(ctx.job, record, ctx.found, ctx.now)) and due.next_at:
        ctx.reached(due.next_at)


def _watched_spec(job: Job) -> JobSpec | None:
    return job.spec if isinstance(job.spec, JobSpec) and checkpoints.use_is_watched(job.spec) else None


def _note_late_start(ctx: JobContext, last: Execution) -> None:
    """A pod that is evicted in its first seconds shows that it had started only after its loss was recorded."""
    if last.started_at is None and last.ended_at and last.cause != "launch-failed":
        same_run = (obj for obj in ctx.objects_of(last).runners if not obj.reruns and not obj.delegates)
        if starts := [obj.started_at for obj in same_run if obj.started_at]:
            last.started_at = min(*starts, last.ended_at)


def _first_success_without_helper(ctx: JobContext, execution: Execution) -> bool:
    """One that failed may not have got that far, and a later one may have found the work done."""
    if execution.cause != "none" or has_started(ctx.record, but=execution):
        return False
    return all(obj.helper_called is False for obj in ctx.objects_of(execution).runners)


def _warning(spec: JobSpec, opening: str) -> str:
    what = f"{opening} resumed or published a checkpoint."
    if spec.checkpoint and (framework := spec.checkpoint.framework):
        return (
            f"{what} The {framework.title()} Trainer was not hooked: check that the command trains with that Trainer, "
            "does not replace PYTHONPATH, and does not run python with -I, -E or -S."
        )
    return (
        f'{what} Call "$DISPATCH_HELPERS/dispatch-checkpoint" resume and publish (or dispatch_checkpoint.py) from the '
        "job, or set spec.checkpoint.framework."
    )
