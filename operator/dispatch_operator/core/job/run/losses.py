"""Finds the losses of a live execution: those that its objects report, and limits that it has passed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dispatch_operator.api.history import Execution, Loss
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.port import End, Object

Lost = tuple[Object, End]

# A log that was just rotated reads as empty. We look several times within a timeout, so that is not taken for a hang.
_LOOKS_PER_HANG_TIMEOUT = 4
SCHEDULING_TIME = timedelta(seconds=10)
"""How far apart ranks may get their nodes on a cluster that has room."""
_LAUNCH_TIME = timedelta(minutes=1)
"""How far apart ranks may start with no stated reason, as when one still pulls its image."""
_SIGKILLED = 137
_CLOCK_SKEW = timedelta(seconds=2)
KILL_MARGIN = timedelta(seconds=30)
"""How long after its grace period a killed object may still show as alive."""
_TIME_TO_REPORT = timedelta(seconds=30)
"""How long nodes get after an outage of their scheduler, in which they could not say that they were well."""
NOT_RENEWED = "has not renewed its Lease"


def reported(ctx: JobContext, objects: Sequence[Object]) -> Iterator[Lost]:
    for obj in objects:
        if not _has_result(obj) and obj.silent_since and obj.alive:
            yield obj, _fell_silent(ctx, obj, obj.silent_since)
        elif not _has_result(obj) and obj.unreachable_since and on_lost_node(ctx, obj):
            detail = f"its node has not been Ready since {timestamp(obj.unreachable_since)}"
            yield obj, End("node-lost", obj.unreachable_since, detail)
        if obj.end and obj.end.cause != "none":
            yield obj, obj.end


def rank_of(lost: Lost) -> int | None:
    obj, end = lost
    return obj.rank if end.rank is None else end.rank


def exited(obj: Object) -> bool:
    return obj.end is not None and obj.end.cause == "non-zero-exit"


def first_exit(ctx: JobContext, loss: Loss, objects: Sequence[Object]) -> Lost | None:
    """The exit that a provisional loss began with. The loss itself names the rank at fault."""
    exits = [(obj, obj.end) for obj in objects if obj.end and exited(obj)]
    return min(exits, key=lambda one: (one[1].exit_code != loss.exit_code, one[1].at or ctx.now), default=None)


def may_still_be_lost(obj: Object) -> bool:
    """Whether a rank that we are stopping may yet turn out to have been lost."""
    return obj.alive and not _has_result(obj)


def on_lost_node(ctx: JobContext, obj: Object) -> bool:
    since = obj.unreachable_since
    return obj.alive and since is not None and (obj.silent_since is not None or ctx.reached(node_deadline(ctx, since)))


def node_deadline(ctx: JobContext, unreachable_since: datetime) -> datetime:
    due, outage = unreachable_since + span(ctx.resolved.node_lost_after), ctx.found.nodes.outage_ended_at
    return max(due, outage + _TIME_TO_REPORT) if outage else due


def _fell_silent(ctx: JobContext, obj: Object, since: datetime) -> End:
    detail = f"its node {', '.join(obj.nodes)} {NOT_RENEWED} since {timestamp(since)}"
    detail += f", and nodeSilentAfter is {ctx.resolved.node_silent_after}"
    if obj.unreachable_since == since:
        detail += "; Kubernetes still called it Ready"
    # A rank may be given a node that is already silent, and nothing ends before it has begun.
    began = obj.placed_at, obj.started_at, ctx.execution.started_at if ctx.execution else None
    return End("node-lost", max(time for time in (since, *began) if time), detail)


def past_limits(ctx: JobContext, execution: Execution, objects: Sequence[Object]) -> Iterator[Lost]:
    resolved = ctx.resolved
    working = [obj for obj in objects if obj.end is None]
    for obj in (obj for obj in working if obj.started_at is None):
        why = f": {obj.waiting}" if obj.waiting else ""
        if obj.placed_at:
            if not obj.at_barrier and ctx.reached(deadline := obj.placed_at + span(resolved.launch_limit)):
                yield obj, End("launch-failed", deadline, f"it did not start in {resolved.launch_limit}{why}")
        elif (node := _node_to_restart_on(ctx, obj)) in ctx.found.nodes.gone:
            yield obj, End("node-lost", ctx.now, f"the node {node}, on which it was to restart, no longer exists")
        elif (due := queue_deadline(ctx, execution)) and ctx.reached(due):
            yield obj, End("no-capacity", due, f"it got no node in {resolved.queue_limit}{why}")
    common = time_deadline(ctx, execution.started_at, objects)
    for obj in working:
        if (due := time_deadline(ctx, obj.started_at, [obj]) if resolved.array else common) and ctx.reached(due):
            yield obj, End("time-limit", due, f"it ran past its time limit of {resolved.time_limit}")
    yield from _hung(ctx, execution, working)


def _node_to_restart_on(ctx: JobContext, obj: Object) -> str | None:
    nodes = ctx.record.submissions[-1].same_nodes
    return nodes[obj.rank] if obj.rank is not None and obj.rank < len(nodes) else None


def time_deadline(ctx: JobContext, started_at: datetime | None, objects: Sequence[Object]) -> datetime | None:
    """Time that the objects spend suspended does not count."""
    limit = ctx.resolved.time_limit
    if not (limit and started_at) or any(obj.suspended for obj in objects):
        return None
    return started_at + span(limit) + max((obj.suspended_for for obj in objects), default=timedelta())


def queue_deadline(ctx: JobContext, execution: Execution) -> datetime | None:
    """The time of attempts that were given back counts too."""
    limit, placement = ctx.resolved.queue_limit, ctx.record.submissions[-1].placement
    if not (limit and execution.opened_at):
        return None
    return (placement.since if placement else execution.opened_at) + span(limit)


def missing_peer(ctx: JobContext, lost: Lost, ranks: Sequence[Object]) -> Lost | None:
    """A peer that had not started when this rank exited or ran out of time, and so is the real loss.

    A rank that fails at once, while its peers are only a moment behind, has failed by itself.
    """
    obj, end = lost
    starts = [rank.started_at for rank in ranks if rank.started_at]
    if ctx.resolved.array or end.cause not in ("non-zero-exit", "time-limit") or not starts:
        return None
    at, placement = end.at or ctx.now, ctx.record.submissions[-1].placement
    waited, exited = min(starts) + SCHEDULING_TIME <= at, end.cause == "non-zero-exit"
    how = f"rank {obj.rank} exited with code {end.exit_code}" if exited else "its time ran out"
    # An object that is gone has no UID, and nothing is known of it.
    for peer in (rank for rank in ranks if rank.rank is not None and rank.uid):
        placed_at = peer.placed_at or peer.started_at
        why = f" ({printable(peer.waiting, 380).rstrip('.')})" if peer.waiting else ""
        stuck = peer.waiting or peer.at_barrier or min(starts) + _LAUNCH_TIME <= at
        # It may since have got the very node that the exit set free.
        late = placed_at is None or (placed_at >= at and not (exited and peer is obj))
        # The ranks of a gang all had nodes. The time of one that is late is when its barrier was lifted.
        if late and not (ctx.execution and ctx.execution.placed_at):
            if waited or (placed_at is None and peer.waiting) or (placement and placement.partial_since):
                return replace(peer, nodes=()), End("no-capacity", at, f"it had got no node{why} when {how}")
        elif waited and (late or (peer.started_at is None and stuck)):
            return peer, End("launch-failed", at, f"it had not started{why} when {how}")
    return None


def killed_while_stopping(obj: Object, end: End, stopped_from: datetime | None) -> bool:
    """Whether the memory kill came after our stop, as when it saves a checkpoint: it died before its time was up."""
    if not (end.exit_code == _SIGKILLED and end.at and stopped_from and obj.grace_period):
        return False
    return stopped_from < end.at < stopped_from + obj.grace_period - _CLOCK_SKEW


def still_stopping(ctx: JobContext, obj: Object) -> bool:
    """Whether an object that was told to stop can be expected to end soon."""
    due = obj.grace_until
    return obj.alive and obj.unreachable_since is None and due is not None and not ctx.reached(due + KILL_MARGIN)


def may_show_memory_kill(ctx: JobContext, obj: Object) -> bool:
    """Whether a rank that we are stopping may yet say that one of its processes had been killed for memory."""
    in_time = obj.grace_until is None or not ctx.reached(obj.grace_until + KILL_MARGIN)
    return may_still_be_lost(obj) and obj.started_at is not None and obj.unreachable_since is None and in_time


def activity_due(resolved: Resolved, execution: Execution) -> datetime | None:
    """When to look for a sign of life."""
    since = execution.alive_at or execution.started_at
    if since is None or resolved.hang_timeout is None:
        return None
    return since + span(resolved.hang_timeout) / _LOOKS_PER_HANG_TIMEOUT


def _hung(ctx: JobContext, execution: Execution, working: Sequence[Object]) -> Iterator[Lost]:
    timeout, due = ctx.resolved.hang_timeout, activity_due(ctx.resolved, execution)
    # Ranks that wait for a peer to start are not hung; the queue and launch limits bound that.
    starts = [obj.started_at for obj in working if obj.started_at]
    if not (timeout and due and starts and len(starts) == len(working) and ctx.reached(due)):
        return
    # A suspended rank cannot show a sign of life, so it counts as having shown one.
    signs = [sign for obj in working if (sign := ctx.now if obj.suspended else obj.active_at)]
    execution.alive_at = since = max(*signs, *starts, execution.alive_at or starts[0])
    ctx.reached(ctx.now + span(timeout) / _LOOKS_PER_HANG_TIMEOUT)
    if ctx.reached(deadline := since + span(timeout)) and len(signs) == len(working):
        yield working[0], End("hung", deadline, f"no rank has shown a sign of life since {timestamp(since)}")


def _has_result(obj: Object) -> bool:
    # A rank that is being deleted reports `unknown`, and its node may still turn out to be lost.
    return obj.end is not None and obj.end.cause != "unknown"
