"""Which tasks go next: those that `only` selects and no earlier job has had, or the failed ones in a retry."""

from collections.abc import Sequence

from dispatch_operator.api.batch import BatchSpec, Controls
from dispatch_operator.api.batch_status import BatchStatus, Retry, Selection
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.core.batch.grouping import Grouping
from dispatch_operator.core.batch.members import Order
from dispatch_operator.core.batch.turn import BatchTurn

MAX_SELECTION_BYTES = 8 * 1024
# A long stretch of groups with nothing to submit is crossed in several turns, so that other work goes on.
_TASKS_PER_TURN = 30_000


def cursor(record: BatchStatus) -> Selection | Retry:
    return record.retry or record.selections[-1]


def exhausted(turn: BatchTurn) -> bool:
    return cursor(turn.record).next_group >= turn.plan.groups


def begin_pass(turn: BatchTurn, controls: Controls) -> None:
    """Between jobs: ends a retry, follows a change of `only`, or starts the retry that is wanted."""
    record = turn.record
    if record.retry and exhausted(turn):
        record.retry = None
        record.pass_number += 1
    if record.retry:
        return
    if controls.only != record.selections[-1].only:
        # Fifty bytes is what an entry takes beside its text.
        kept = [selection for selection in record.selections if selection.next_group]
        if sum(len(selection.only or "") + 50 for selection in kept) > MAX_SELECTION_BYTES and controls.only:
            turn.obstacle = "spec.only has had too many values to record another; remove it, or change it back"
            return
        record.selections = [*kept, Selection(only=controls.only, next_group=0)]
        record.pass_number += 1
    elif record.retry_wanted and exhausted(turn) and not record.active:
        record.pass_number += 1
        record.retry = Retry(since_pass=record.retried_at_pass, next_group=0)
        record.retry_wanted, record.retried_at_pass = False, record.pass_number


def next_order(turn: BatchTurn, spec: BatchSpec, groups: Grouping) -> Order | None:
    """Moves past the groups that have nothing to submit, and gives the first that has."""
    record, place, looked_at = turn.record, cursor(turn.record), 0
    selections = [(Ranges.parse(s.only) if s.only else None, s) for s in record.selections]
    listed = turn.listed_failures if record.retry else Ranges()
    while not exhausted(turn):
        if looked_at >= _TASKS_PER_TURN:
            turn.wake_at = turn.now
            return None
        group, tasks = place.next_group, groups[place.next_group]
        if record.retry:
            wanted, named = _failed(turn, record.retry, group, tasks, listed), True
        else:
            wanted, named = _unsubmitted(selections, group, tasks)
        if wanted is None:
            return None
        if wanted:
            suffix = record.pass_number if named else None
            return Order(turn.ref, spec, turn.plan, group, record.pass_number, suffix, wanted)
        place.next_group, looked_at = group + 1, looked_at + len(tasks) + 2
    return None


def _unsubmitted(
    selections: Sequence[tuple[Ranges | None, Selection]], group: int, tasks: Sequence[int]
) -> tuple[list[int], bool]:
    """The tasks to submit, and whether the group has had a job before."""
    past = [ranges for ranges, selection in selections[:-1] if group < selection.next_group]
    new = [task for task in tasks if not any(ranges is None or task in ranges for ranges in past)] if past else tasks
    only = selections[-1][0]
    return [task for task in new if only is None or task in only], len(new) < len(tasks)


def _failed(turn: BatchTurn, retry: Retry, group: int, tasks: Sequence[int], listed: Ranges) -> list[int] | None:
    """None while it cannot be told. What the batch's own list had no room for, the group's jobs still know."""
    failed: set[int] = set()
    for member in turn.seen.of_group(group) if turn.record.failed_indexes_cut else ():
        if retry.since_pass <= member.pass_number < turn.record.retried_at_pass and not member.gated:
            if not member.finished:
                return None
            failed.update(member.unsuccessful if member.accepted else ())
    return [task for task in tasks if task in failed or task in listed]
