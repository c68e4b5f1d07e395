"""Counts each finished job's tasks into the record, lets the job go, and ends the batch."""

import math
from collections.abc import Sequence
from decimal import Decimal

from dispatch_operator.api.batch import Controls
from dispatch_operator.api.batch_status import GroupJob
from dispatch_operator.api.status import Outcome
from dispatch_operator.api.vocabulary import Result
from dispatch_operator.core import commands
from dispatch_operator.core.batch import selecting
from dispatch_operator.core.batch.inputs import DeleteJob, EditJob, ReleaseJob
from dispatch_operator.core.batch.members import Member
from dispatch_operator.core.batch.turn import BatchTurn
from dispatch_operator.core.identity import fingerprint


def collect(turn: BatchTurn) -> None:
    counts = turn.counts
    for entry in list(turn.record.active):
        member = turn.member(entry)
        if not (member.finished if member else entry.uid in turn.seen.gone):
            continue
        turn.record.active.remove(entry)
        # Of a job that was removed by force, no task's success can be shown.
        readable = member is not None and len(member.tasks) == entry.tasks
        unsuccessful = member.unsuccessful if member and readable else _tasks_of(turn, entry)
        lost = len(unsuccessful) if readable else entry.tasks
        counts.succeeded += entry.tasks - lost
        if turn.record.cancelled_at:
            counts.cancelled += lost
        elif lost:
            counts.failed += lost
            turn.list_failures(turn.listed_failures.adding(unsuccessful))


def tidy(turn: BatchTurn) -> None:
    record = turn.record
    recorded = {entry.uid for entry in (*record.active, *filter(None, [record.submitting]))}
    for member in turn.seen.members:
        if fingerprint(member.uid) in recorded:
            if record.cancelled_at and not (member.cancelled or member.record.outcome):
                turn.effects.append(EditJob(member, {"cancel": True}))
        elif _passed(turn, member) or (member.deleting and member.gated):
            never_ran = member.gated or (member.finished and not member.accepted)
            if never_ran and not member.deleting:
                turn.effects.append(DeleteJob(member))
            elif member.retained and (never_ran or member.finished):
                turn.effects.append(ReleaseJob(member))
        elif member.retained and member.finished and not member.accepted and record.stopped_by:
            turn.effects.append(ReleaseJob(member))


def allowed_failures(controls: Controls, total: int) -> int:
    tolerate = controls.tolerate
    return tolerate if isinstance(tolerate, int) else math.floor(Decimal(tolerate[:-1]) * total / 100)


def conclude(turn: BatchTurn) -> None:
    """Unlike a job's, this outcome can be reopened: by retry-failed, or by a change of `only` or `tolerate`."""
    record, counts, controls = turn.record, turn.counts, turn.batch.controls
    busy = record.active or record.submitting or record.retry or record.retry_wanted or not selecting.exhausted(turn)
    if busy or record.cancelled_at or turn.obstacle or isinstance(controls, str):
        return
    if record.selections[-1].only != controls.only:
        return
    allowed = allowed_failures(controls, counts.total)
    result: Result = "failed" if counts.failed > allowed else "succeeded"
    detail = f"{counts.succeeded:,} of {counts.total:,} tasks succeeded"
    if counts.failed:
        detail += f", and {counts.failed:,} failed, with {allowed:,} tolerated"
    if record.outcome and record.outcome.result == result:
        record.outcome.detail = f"{detail}."
        return
    cause = "non-zero-exit" if result == "failed" else "none"
    record.outcome = Outcome.model_validate({"result": result, "cause": cause, "detail": f"{detail}.", "at": turn.now})
    turn.overtake("failed:tasks")
    if result == "failed":
        escalation_id = turn.unused_id("failed:tasks")
        retry = commands.answer(turn, "retry-failed", escalation_id)
        turn.escalate(escalation_id, f"{detail}; see status.failedIndexes.\nTo run the failed ones again: {retry}")


def _tasks_of(turn: BatchTurn, entry: GroupJob) -> Sequence[int]:
    """Without the job, its tasks can be named only if it had all of its group."""
    groups = turn.seen.groups if turn.batch.spec_hash == turn.record.spec_hash else None
    return groups[entry.group] if groups and len(groups[entry.group]) == entry.tasks else ()


def _passed(turn: BatchTurn, member: Member) -> bool:
    """Whether the job can never be chosen. That stays true, so it holds even if our record is stale."""
    record = turn.record
    place = record.pass_number, selecting.cursor(record).next_group
    return record.cancelled_at is not None or (0, 0) <= (member.pass_number, member.group) < place
