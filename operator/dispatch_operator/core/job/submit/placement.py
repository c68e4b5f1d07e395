"""Getting every rank a node: the barrier of a gang, and what follows while only some ranks have one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dispatch_operator.api.history import Attempt, Execution, Placement
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import duration_text, span
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.effects import Lift
from dispatch_operator.core.job.objects import MatchedObjects
from dispatch_operator.core.job.recover import policy
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.port import Object
from dispatch_operator.core.retries import jittered, retry_wait


@dataclass(frozen=True)
class Partial:
    """Some ranks of an execution have a node, and the others wait for one."""

    placed: int
    since: datetime
    waiting: Object
    """One that waits. If the scheduler has said why of any, it is such a one."""


def partial(ctx: JobContext, matched: MatchedObjects) -> Partial | None:
    ranks = [obj for obj in matched.runners if obj.rank is not None]
    placed = [obj.placed_at for obj in ranks if obj.placed_at]
    waiting = [obj for obj in ranks if not (obj.placed_at or obj.started_at or obj.end)]
    if ctx.resolved.array or matched.unseen or not (placed and waiting):
        return None
    return Partial(len(placed), min(placed), next((obj for obj in waiting if obj.waiting), waiting[0]))


def follow(ctx: JobContext) -> None:
    """Lifts the barrier once every rank has a node, or gives back an attempt that cannot get them all."""
    execution = ctx.execution
    if execution is None or execution.provisional or execution.opened_at is None or ctx.seen.found is None:
        return
    matched = ctx.objects_of(execution)
    if matched.awaits_ranks:
        _follow_refused_ranks(ctx, execution, matched.objects[0])
    elif some := partial(ctx, matched):
        _follow_partial(ctx, execution, some, matched.runners)
    elif not matched.unseen and all(obj.placed_at and not obj.unreachable_since for obj in matched.runners):
        ctx.record.submissions[-1].placement = None
        if ctx.resolved.gang and not ctx.not_understood:
            execution.placed_at = execution.placed_at or ctx.now
    if execution.placed_at:
        ctx.effects += (Lift(obj) for obj in matched.runners if obj.at_barrier and obj.alive)


def give_back_at(ctx: JobContext, some: Partial) -> datetime | None:
    """None if the attempt keeps its nodes: it is no gang, or queueLimit would pass before another could be made."""
    if (timeout := _timeout(ctx)) is None or (execution := ctx.execution) is None:
        return None
    due = some.since + timeout
    return due if _has_time_for(ctx, execution, max(due, ctx.now) + _wait(ctx, execution, 0)) else None


def _follow_partial(ctx: JobContext, execution: Execution, some: Partial, ranks: Sequence[Object]) -> None:
    # Ranks never get their nodes in the same instant, so a moment of this is not worth a write.
    if some.waiting.waiting or ctx.reached(some.since + losses.SCHEDULING_TIME):
        placement = _placement(ctx, execution)
        placement.partial_since = placement.partial_since or some.since
    held_back = execution.placed_at is None and all(obj.at_barrier for obj in ranks)
    timeout, due = _timeout(ctx), give_back_at(ctx, some)
    if held_back and timeout and due and ctx.reached(due) and not ctx.not_understood:
        placement = _placement(ctx, execution)
        placement.partial_since = placement.partial_since or some.since
        placement.given_back += 1
        why = f"only {some.placed} of {ctx.resolved.nodes} ranks got a node in {duration_text(timeout)}"
        _give_back(ctx, execution, f"{why}: {some.waiting.waiting}" if some.waiting.waiting else why, retries=0)


def _follow_refused_ranks(ctx: JobContext, execution: Execution, parent: Object) -> None:
    """The scheduler refuses a parent's rank objects. None is open yet, so it can count as a refused create."""
    submission, why = ctx.record.submissions[-1], parent.waiting or "its ranks were refused"
    if ctx.not_understood or parent.ranks_refused is None:
        return
    if parent.ranks_refused == "fatal":
        if policy.holds_if_refused(ctx):
            _take_back(ctx, execution, why).refusal = "fatal"
        return
    place = execution.submission, execution.attempt
    holds_quota = any((o.submission, o.attempt) == place and o.rank is not None for o in ctx.found.objects)
    # In a queue the quota is the queue's to give.
    may_retry = submission.retries < ctx.resolved.max_retries and not ctx.resolved.queue
    if holds_quota and may_retry and _has_time_for(ctx, execution, ctx.now + _wait(ctx, execution, submission.retries)):
        _give_back(ctx, execution, why, retries=submission.retries)
        submission.retries += 1


def _give_back(ctx: JobContext, execution: Execution, why: str, *, retries: int) -> None:
    _placement(ctx, execution).retry_at = due = ctx.now + _wait(ctx, execution, retries)
    name, attempt = f"{execution.submission}/{execution.attempt}", _take_back(ctx, execution, why)
    message = f"Attempt {name} was given back: {attempt.detail}. The next attempt is due at {timestamp(due)}."
    ctx.effects.append(Announce(f"given-back:{name}", "AttemptGivenBack", message))


def _take_back(ctx: JobContext, execution: Execution, why: str) -> Attempt:
    """Nothing of the execution ran, or ever will, so it leaves the record. `cleanup` then stops its objects."""
    attempt = ctx.attempt_of(execution)[1]
    attempt.state, attempt.detail = "Discarded", printable(why.rstrip("."), 600)
    ctx.record.executions.pop()
    return attempt


def _placement(ctx: JobContext, execution: Execution) -> Placement:
    submission = ctx.record.submissions[-1]
    submission.placement = submission.placement or Placement(since=execution.opened_at or ctx.now)
    return submission.placement


def _timeout(ctx: JobContext) -> timedelta | None:
    gang, placement = ctx.resolved.gang, ctx.record.submissions[-1].placement
    return span(gang.timeout) * 2 ** (placement.given_back if placement else 0) if gang else None


def _wait(ctx: JobContext, execution: Execution, retries: int) -> timedelta:
    return jittered(retry_wait(ctx.resolved, retries), execution.id)


def _has_time_for(ctx: JobContext, execution: Execution, next_attempt: datetime) -> bool:
    deadline = losses.queue_deadline(ctx, execution)
    return deadline is None or next_attempt < deadline
