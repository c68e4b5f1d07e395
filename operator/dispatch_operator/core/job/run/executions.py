"""A live execution: opening its objects, and recording how it ends. Its first loss is final."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from dispatch_operator.api.history import Execution, Loss
from dispatch_operator.api.units import span
from dispatch_operator.core.diagnosis.signatures import PEER_LOST
from dispatch_operator.core.identity import execution_id
from dispatch_operator.core.job import outcome
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.effects import Open, Stop
from dispatch_operator.core.job.objects import MatchedObjects, record_objects
from dispatch_operator.core.job.recover import policy
from dispatch_operator.core.job.run import diagnosis, losses, wording
from dispatch_operator.core.port import Object

_OUTRANK_AN_EXIT = ("node-lost", "preempted", "out-of-memory")
_TIME_FOR_THE_CULPRIT = timedelta(seconds=5)
"""How long ranks are left alone after a victim exits. A stop could keep the culprit from printing its error."""


def catch_up(ctx: JobContext) -> None:
    """Records native reruns, the start, and a success. It runs first, so that a success wins over a new cancel."""
    if (execution := ctx.execution) is None:
        return
    matched = ctx.objects_of(execution)
    if (execution := _follow_reruns(ctx, execution, matched.objects)) is None:
        return
    if execution.opened_at is None and not matched.unseen and not any(obj.gated for obj in matched.objects):
        execution.opened_at = ctx.now
    if matched.awaits_ranks:
        return
    objects = matched.runners
    if execution.started_at is None:
        execution.started_at = min((obj.started_at for obj in objects if obj.started_at), default=None)
    ends = [obj.end for obj in objects if obj.end and obj.end.cause == "none"]
    if not matched.unseen and len(ends) == len(objects) and execution.provisional is None:
        execution.cause, execution.exit_code = "none", 0
        execution.ended_at = max(end.at or ctx.now for end in ends)
        outcome.finish(ctx, "succeeded", "none", f"Execution {execution.id} succeeded.")


def follow(ctx: JobContext) -> None:
    """Records the execution's loss if there is one, and otherwise opens its objects."""
    if (execution := ctx.execution) is None or ctx.seen.found is None:
        return
    matched = ctx.objects_of(execution)
    lost = list(losses.reported(ctx, matched.objects))
    is_new = execution.provisional is None
    if execution.provisional is None:
        if not matched.unseen:
            lost += losses.past_limits(ctx, execution, matched.runners)
        if not lost:
            _open(ctx, execution, matched)
            return
        # On a tie, an exit is more likely the effect than the cause.
        first = min(lost, key=lambda one: (one[1].at or ctx.now, one[1].cause == "non-zero-exit"))
        loss = _loss(ctx, execution, first, losses.missing_peer(ctx, first, matched.runners))
        ctx.record.submissions[-1].placement = None
        if not _may_be_an_effect(ctx, loss):
            _end(execution, loss)
            return
        execution.provisional = loss
    _resolve_provisional(ctx, execution, execution.provisional, matched, lost, is_new=is_new)


def held_objects(matched: MatchedObjects) -> list[Object]:
    return [obj for obj in matched.alive if obj.held_by and obj.started_at is None]


def _open(ctx: JobContext, execution: Execution, matched: MatchedObjects) -> None:
    if ctx.not_understood and all(obj.gated for obj in matched.objects):
        return
    if matched.awaits_ranks and execution.opened_at and _choose_ranks(ctx, execution, matched):
        matched = ctx.objects_of(execution)
    if not matched.unseen and not held_objects(matched):
        # A parent object is opened first. The rank objects that it then makes are chosen and opened afterwards.
        has_parent = len(matched.runners) < len(matched.objects)
        unopened = matched.objects if execution.opened_at is None else matched.runners if has_parent else ()
        ctx.effects += (Open(obj) for obj in unopened if obj.gated)


def _choose_ranks(ctx: JobContext, execution: Execution, matched: MatchedObjects) -> bool:
    """Records one object for each rank, so that any that the scheduler makes in its place never runs."""
    made = {
        o.rank: o
        for o in ctx.found.objects
        if (o.submission, o.attempt) == (execution.submission, execution.attempt) and o.gated and not o.stopping
    }
    ranks = [made[rank] for rank in range(ctx.resolved.nodes) if rank in made]
    if len(ranks) == ctx.resolved.nodes:
        record_objects(ctx.attempt_of(execution)[1], [*matched.objects, *ranks])
    return len(ranks) == ctx.resolved.nodes


def _may_be_an_effect(ctx: JobContext, loss: Loss) -> bool:
    """Whether something that cannot be seen yet may have led to the loss.

    A rank often exits 1 because a peer died. A rank whose child was killed for memory often hangs, or runs into its
    time limit, and the kill shows only once the rank has ended.
    """
    return loss.cause in ("non-zero-exit", "hung") or bool(loss.cause == "time-limit" and ctx.resolved.resources.memory)


def _takes_its_place(lost: losses.Lost, loss: Loss) -> bool:
    obj, end = lost
    if loss.cause == "non-zero-exit":
        return end.cause in _OUTRANK_AN_EXIT or end.by_node
    return end.cause == "out-of-memory" and not losses.killed_while_stopping(obj, end, loss.ended_at)


def _resolve_provisional(
    ctx: JobContext,
    execution: Execution,
    loss: Loss,
    matched: MatchedObjects,
    lost: Sequence[losses.Lost],
    *,
    is_new: bool,
) -> None:
    """Stops the ranks, and waits for how they end."""
    exited = loss.cause == "non-zero-exit"
    if stronger := [one for one in lost if _takes_its_place(one, loss)]:
        _end(execution, _loss(ctx, execution, min(stronger, key=lambda one: one[1].at or ctx.now)))
        return
    may_tell = losses.may_still_be_lost if exited else partial(losses.may_show_memory_kill, ctx)
    undecided = matched.unseen or any(map(may_tell, matched.runners))
    since = loss.ended_at or ctx.now
    if not undecided or ctx.reached(since + span(ctx.resolved.cleanup_deadline)):
        _end(execution, loss if is_new else diagnosis.review(ctx, execution, loss))
    elif loss.reason != PEER_LOST or ctx.reached(since + _TIME_FOR_THE_CULPRIT):
        ctx.effects += (Stop(obj) for obj in matched.runners if losses.may_still_be_lost(obj) and not obj.stopping)


def _follow_reruns(ctx: JobContext, execution: Execution, objects: Sequence[Object]) -> Execution | None:
    """Each time that the scheduler ran an object again by itself is an execution of its own."""
    submission, attempt = ctx.attempt_of(execution)
    for obj in objects:
        for end in obj.reruns[execution.epoch - attempt.epoch :]:
            if execution.provisional:
                # We are stopping the object, so its new run is no execution. `cleanup` counts it as a late rerun.
                _end(execution, execution.provisional)
                return None
            attempt.reruns = max(attempt.reruns, execution.epoch - attempt.epoch + 1)
            execution.started_at = execution.started_at or end.started_at
            _end(execution, _loss(ctx, execution, (obj, end)))
            if not policy.accept_native_rerun(ctx, execution):
                return None
            submission.epoch, submission.placement = submission.epoch + 1, None
            execution = Execution(
                id=execution_id(ctx.job.ref, submission.number, attempt.number, submission.epoch - attempt.epoch),
                epoch=submission.epoch,
                submission=submission.number,
                attempt=attempt.number,
                opened_at=ctx.now,
            )
            ctx.record.executions.append(execution)
    return execution


def _loss(ctx: JobContext, execution: Execution, first: losses.Lost, missing: losses.Lost | None = None) -> Loss:
    obj, end = lost = missing or first
    loss = Loss(
        cause=end.cause,
        exit_code=end.exit_code,
        rank=losses.rank_of(lost),
        object=obj.name,
        node=end.node or (obj.nodes[0] if len(obj.nodes) == 1 else None),
        ended_at=end.at or ctx.now,
    )
    output = wording.last_lines(ctx.seen.output.get(first[0].uid, ""))
    loss = wording.with_output(loss, wording.sentence(lost), "Its output ended", output)
    return diagnosis.diagnose(ctx, execution, loss, first)


def _end(execution: Execution, loss: Loss) -> None:
    for field in Loss.model_fields:
        setattr(execution, field, getattr(loss, field))
    execution.__pydantic_extra__ = (loss.model_extra or {}) | (execution.model_extra or {})
    execution.provisional = None
