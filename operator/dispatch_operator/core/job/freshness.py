"""Which decisions must not rest on a cache. It follows from how a decision changes the record.

A cache may lag. That is harmless for a step forward, such as choosing an attempt or recording a success. It is not
harmless for a conclusion that something is lost or absent, or for calling a person, as those cannot be taken back.
"""

from collections.abc import Hashable, Iterator

from dispatch_operator.api.history import Execution, Loss
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.port import Object


def needs_fresh_look(before: JobStatus, after: JobStatus) -> bool:
    new_conclusion = not set(_conclusions(after)) <= set(_conclusions(before))
    return new_conclusion or _runs_again(before, after) or (_has_unstopped(before) and not _has_unstopped(after))


def newly_lost(before: JobStatus, ctx: JobContext) -> Object | None:
    """The object whose output explains the latest loss that is new to the record, and was not even provisional."""
    known = {(execution.id, loss.object, loss.cause) for execution, loss in _losses(before)}
    for execution, loss in reversed(list(_losses(ctx.record))):
        if (execution.id, loss.object, loss.cause) not in known:
            objects = ctx.objects_of(execution).objects
            # A missing peer has no output. That of the rank which gave up on it says what happened.
            exited = [obj for obj in objects if losses.exited(obj)]
            if exited and loss.cause in ("no-capacity", "launch-failed"):
                return min(exited, key=lambda obj: (obj.end and obj.end.at) or ctx.now)
            return next((obj for obj in objects if obj.name == loss.object), None)
    return None


def _conclusions(record: JobStatus) -> Iterator[Hashable]:
    for execution, loss in _losses(record):
        yield execution.id, "final" if loss is execution else "provisional"
    for submission, attempt in attempts(record):
        if attempt.state in ("Discarded", "PresumedAbsent"):
            yield submission.number, attempt.number, attempt.state
    if record.recovery and record.recovery.action == "restart":
        # A restart records each rank's node. A rank that is missing from the cache would be recorded with none.
        yield record.executions[-1].id, "restart"
    yield from ((move.fallback, "cleared") for move in record.moves if move.cleared)
    for escalation in record.escalations:
        yield escalation.id, escalation.overtaken_at


def _losses(record: JobStatus) -> Iterator[tuple[Execution, Loss]]:
    for execution in record.executions:
        if execution.provisional:
            yield execution, execution.provisional
        elif execution.cause not in (None, "none", "cancelled"):
            yield execution, execution


def _runs_again(before: JobStatus, after: JobStatus) -> bool:
    """A rerun rests on the lost execution's objects being out of the way."""
    return bool(before.submissions) and after.submissions[-1].epoch != before.submissions[-1].epoch


def _has_unstopped(record: JobStatus) -> bool:
    return record.folded is not None and record.folded.unstopped > 0
