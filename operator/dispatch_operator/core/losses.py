"""How a live execution has been lost, if it has: by what its objects report, or by a limit."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from dispatch_operator.api.history import Execution
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.units import span
from dispatch_operator.core.port import End, Object
from dispatch_operator.core.turn import Turn, moment

Lost = tuple[Object, End]

# A rotated log reads as empty. Looking several times within a timeout keeps that from passing for a hang.
_LOOKS_PER_HANG_TIMEOUT = 4


def reported(turn: Turn, members: Sequence[Object]) -> Iterator[Lost]:
    for member in members:
        if not _has_result(member) and member.unreachable_since and beyond_reach(turn, member):
            detail = f"its node has not been Ready since {moment(member.unreachable_since)}"
            yield member, End("node-lost", member.unreachable_since, detail)
        if member.end and member.end.cause != "none":
            yield member, member.end


def still_deciding(member: Object) -> bool:
    """Whether a rank that we are stopping may yet turn out to have been lost."""
    return member.alive and not _has_result(member)


def beyond_reach(turn: Turn, member: Object) -> bool:
    since = member.unreachable_since
    return member.alive and since is not None and turn.reached(since + span(turn.settings.node_lost_after))


def past_limits(turn: Turn, execution: Execution, members: Sequence[Object]) -> Iterator[Lost]:
    settings = turn.settings
    working = [member for member in members if member.end is None]
    for member in (member for member in working if member.started_at is None):
        why = f": {member.waiting}" if member.waiting else ""
        if member.placed_at:
            if turn.reached(deadline := member.placed_at + span(settings.launch_limit)):
                yield member, End("launch-failed", deadline, f"it did not start in {settings.launch_limit}{why}")
        elif (due := queue_deadline(settings, execution)) and turn.reached(due):
            yield member, End("no-capacity", due, f"it got no node in {settings.queue_limit}{why}")
    for member in working:
        if (due := time_deadline(turn, member if settings.array else execution)) and turn.reached(due):
            yield member, End("time-limit", due, f"it ran past its time limit of {time_limit(turn)}")
    yield from _hung(turn, execution, working)


def time_limit(turn: Turn) -> str | None:
    return turn.record.submissions[-1].time_limit or turn.settings.time_limit


def time_deadline(turn: Turn, timed: Execution | Object) -> datetime | None:
    limit = time_limit(turn)
    return timed.started_at + span(limit) if limit and timed.started_at else None


def queue_deadline(settings: Resolved, execution: Execution) -> datetime | None:
    limit = settings.queue_limit
    return execution.opened_at + span(limit) if limit and execution.opened_at else None


def activity_due(settings: Resolved, execution: Execution) -> datetime | None:
    """When to look for a sign of life."""
    since = execution.alive_at or execution.started_at
    if since is None or settings.hang_timeout is None:
        return None
    return since + span(settings.hang_timeout) / _LOOKS_PER_HANG_TIMEOUT


def _hung(turn: Turn, execution: Execution, working: Sequence[Object]) -> Iterator[Lost]:
    timeout, due = turn.settings.hang_timeout, activity_due(turn.settings, execution)
    # Ranks that wait for a peer to start are not hung; the queue and launch limits bound that.
    starts = [member.started_at for member in working if member.started_at]
    if not (timeout and due and starts and len(starts) == len(working) and turn.reached(due)):
        return
    signs = [member.active_at for member in working if member.active_at]
    execution.alive_at = since = max(*signs, *starts, execution.alive_at or starts[0])
    turn.reached(turn.now + span(timeout) / _LOOKS_PER_HANG_TIMEOUT)
    if turn.reached(deadline := since + span(timeout)) and len(signs) == len(working):
        yield working[0], End("hung", deadline, f"no rank has shown a sign of life since {moment(since)}")


def _has_result(member: Object) -> bool:
    # All that a rank reports while it is being deleted is `unknown`, which says nothing of its node.
    return member.end is not None and member.end.cause != "unknown"
