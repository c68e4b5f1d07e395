"""A live execution: opening its objects, and recording how it ends. Its first loss is final."""

from collections.abc import Sequence

from dispatch_operator.api.history import Execution, Loss
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core import losses, outcome, recovery
from dispatch_operator.core.effects import Open, Stop
from dispatch_operator.core.identity import execution_id
from dispatch_operator.core.port import Object
from dispatch_operator.core.roster import Roster, enter
from dispatch_operator.core.turn import Turn

_OUTRANK_AN_EXIT = ("node-lost", "preempted", "out-of-memory")


def catch_up(turn: Turn) -> None:
    """Notes what the execution has achieved. A success that is there to see outranks a new cancel."""
    if (execution := turn.execution) is None:
        return
    roster = turn.roster_of(execution)
    if (execution := _follow_reruns(turn, execution, roster.members)) is None:
        return
    if execution.opened_at is None and not roster.unseen and not any(member.gated for member in roster.members):
        execution.opened_at = turn.now
    if roster.awaits_ranks:
        return
    members = roster.runners
    if execution.started_at is None:
        execution.started_at = min((m.started_at for m in members if m.started_at), default=None)
    ends = [member.end for member in members if member.end and member.end.cause == "none"]
    if not roster.unseen and len(ends) == len(members) and execution.provisional is None:
        execution.cause, execution.exit_code = "none", 0
        execution.ended_at = max(end.at or turn.now for end in ends)
        outcome.finish(turn, "succeeded", "none", f"Execution {execution.id} succeeded.")


def follow(turn: Turn) -> None:
    if (execution := turn.execution) is None or turn.seen.found is None:
        return
    roster = turn.roster_of(execution)
    lost = list(losses.reported(turn, roster.members))
    if execution.provisional is None:
        if not roster.unseen:
            lost += losses.past_limits(turn, execution, roster.runners)
        if not lost:
            _open(turn, execution, roster)
            return
        # On a tie, an exit is more likely the effect than the cause.
        member, end = min(lost, key=lambda one: (one[1].at or turn.now, one[1].cause == "non-zero-exit"))
        if end.cause != "non-zero-exit":
            _end(turn, execution, _loss(turn, (member, end)), roster.members)
            return
        execution.provisional = _loss(turn, (member, end))
    _weigh_exit(turn, execution, execution.provisional, roster, lost)


def held_members(roster: Roster) -> list[Object]:
    return [member for member in roster.alive if member.held_by and member.started_at is None]


def _open(turn: Turn, execution: Execution, roster: Roster) -> None:
    if roster.awaits_ranks and execution.opened_at and _choose_ranks(turn, execution, roster):
        roster = turn.roster_of(execution)
    if not roster.unseen and not held_members(roster):
        # Ranks that were made for us are chosen after their maker was seen open.
        later = len(roster.runners) < len(roster.members)
        unopened = roster.members if execution.opened_at is None else roster.runners if later else ()
        turn.effects += (Open(member) for member in unopened if member.gated)


def _choose_ranks(turn: Turn, execution: Execution, roster: Roster) -> bool:
    """Records one object for each rank, so that any that the scheduler makes in its place never runs."""
    made = {
        o.rank: o
        for o in turn.found.objects
        if (o.submission, o.attempt) == (execution.submission, execution.attempt) and o.gated and not o.stopping
    }
    ranks = [made[rank] for rank in range(turn.settings.nodes) if rank in made]
    if len(ranks) == turn.settings.nodes:
        enter(turn.attempt_of(execution)[1], [*roster.members, *ranks])
    return len(ranks) == turn.settings.nodes


def _weigh_exit(turn: Turn, execution: Execution, exit_: Loss, roster: Roster, lost: Sequence[losses.Lost]) -> None:
    """A rank often exits 1 because a peer died, before that death can be seen."""
    if stronger := [one for one in lost if one[1].cause in _OUTRANK_AN_EXIT]:
        _end(turn, execution, _loss(turn, min(stronger, key=lambda one: one[1].at or turn.now)), roster.members)
        return
    undecided = roster.unseen or any(map(losses.still_deciding, roster.runners))
    if undecided and not turn.reached((exit_.ended_at or turn.now) + span(turn.settings.cleanup_deadline)):
        turn.effects += (Stop(m) for m in roster.runners if losses.still_deciding(m) and not m.stopping)
    else:
        turn.confirm = True
        _end(turn, execution, exit_, roster.members)


def _follow_reruns(turn: Turn, execution: Execution, members: Sequence[Object]) -> Execution | None:
    """Each time that the scheduler ran an object again by itself is an execution of its own."""
    submission, attempt = turn.attempt_of(execution)
    for member in members:
        for end in member.reruns[execution.epoch - attempt.epoch :]:
            attempt.reruns = max(attempt.reruns, execution.epoch - attempt.epoch + 1)
            _record(execution, _loss(turn, (member, end)))
            if not recovery.accept_native_rerun(turn, execution):
                recovery.apply_policy(turn, execution, members)
                return None
            submission.epoch += 1
            execution = Execution(
                id=execution_id(turn.job.ref, submission.number, attempt.number, submission.epoch - attempt.epoch),
                epoch=submission.epoch,
                submission=submission.number,
                attempt=attempt.number,
                opened_at=turn.now,
            )
            turn.record.executions.append(execution)
    return execution


def _loss(turn: Turn, lost: losses.Lost) -> Loss:
    member, end = lost
    turn.lost = member
    rank = member.rank if end.rank is None else end.rank
    who = member.name if rank is None else f"Rank {rank}"
    detail = printable(f"{who}: {end.detail or end.cause}".rstrip(".") + ".", 500)
    if output := printable(turn.seen.output.get(member.uid, ""), 700, keep_end=True):
        detail += outcome.OUTPUT_FOLLOWS + output
    return Loss(
        cause=end.cause,
        exit_code=end.exit_code,
        rank=rank,
        object=member.name,
        node=end.node or (member.nodes[0] if len(member.nodes) == 1 else None),
        detail=detail,
        ended_at=end.at or turn.now,
    )


def _record(execution: Execution, loss: Loss) -> None:
    for field, value in loss:
        setattr(execution, field, value)
    execution.provisional = None


def _end(turn: Turn, execution: Execution, loss: Loss, members: Sequence[Object]) -> None:
    _record(execution, loss)
    recovery.apply_policy(turn, execution, members)
