"""Submits jobs in order, one at a time, by the protocol of a job's own objects: create gated, record, open."""

from datetime import datetime, timedelta

from dispatch_operator.api.batch import BatchSpec, Controls
from dispatch_operator.api.batch_status import GroupJob, SubmitLogEntry, Submitting
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core import commands
from dispatch_operator.core.batch import selecting, validation
from dispatch_operator.core.batch.inputs import CreateJob, EditJob
from dispatch_operator.core.batch.members import Member, Order
from dispatch_operator.core.batch.turn import BatchTurn
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import Reply
from dispatch_operator.core.submitting import retry_wait
from dispatch_operator.core.turn import moment

_LOGGED = 10
_UNDELAYED_JOBS = 100


def follow_submitting(turn: BatchTurn) -> None:
    """The job waits out its scheduler's refusals by itself, and no later one is made until it is accepted."""
    record = turn.record
    if (entry := record.submitting) is None:
        return
    member = turn.member(entry)
    if member is None:
        if entry.uid in turn.seen.gone:
            # Its finalizer was forced off, so it may have run. It must not run again unless a person says so.
            _accept(turn, entry, [])
        return
    for attempt in (attempt for attempt in member.refusals if attempt.number > entry.logged):
        entry.logged = attempt.number
        _log(turn, entry.group, attempt.detail or "", attempt.retry_at)
    if member.accepted:
        _accept(turn, entry, list(member.tasks))
    elif member.record.outcome:
        record.submitting = None
        if record.cancelled_at is None:
            _stop(turn, entry.group, member.record.outcome.detail)
    elif member.gated and record.cancelled_at is None:
        _open(turn, member)


def feed(turn: BatchTurn) -> None:
    record, spec, controls, groups = turn.record, turn.batch.spec, turn.batch.controls, turn.seen.groups
    if record.cancelled_at:
        return
    if not isinstance(spec, BatchSpec) or turn.batch.spec_hash != record.spec_hash:
        turn.obstacle = "the spec was changed after the batch started; change it back"
    elif isinstance(controls, str):
        turn.obstacle = controls
    elif fault := next(validation.selection_faults(controls, turn.plan.tasks), None):
        turn.obstacle = fault
    elif groups and not (record.submitting or record.stopped_by):
        pass_number = record.pass_number
        selecting.begin_pass(turn, controls)
        if turn.obstacle is None and (order := selecting.next_order(turn, spec, groups)):
            record.outcome = None
            turn.overtake("failed:tasks")
            _submit(turn, order, controls)
        elif record.pass_number != pass_number:
            turn.wake_at = turn.now
        if selecting.exhausted(turn):
            record.retries, record.retry_at = 0, None


def _submit(turn: BatchTurn, order: Order, controls: Controls) -> None:
    record = turn.record
    if len(record.active) >= controls.max_active_jobs:
        return
    namesake = next((member for member in turn.seen.of_group(order.group) if member.name == order.name), None)
    if namesake and namesake.gated and namesake.pass_number == order.pass_number and not namesake.deleting:
        uid, size = fingerprint(namesake.uid), len(namesake.tasks)
        record.submitting = Submitting(group=order.group, suffix=order.suffix, uid=uid, tasks=size)
        record.retry_at, record.opened_at = None, None if order.spec.job_delay == "none" else turn.now
        _open(turn, namesake)
    elif record.retry_at and not turn.reached(record.retry_at):
        # Also if a reply is at hand: it is the one that began this pause, and we never heard that it was recorded.
        return
    elif reply := turn.seen.replies.get((order.pass_number, order.group)):
        _take_refusal(turn, order, reply)
    elif namesake:
        turn.obstacle = f"job {namesake.name}, which never ran, has to go first"
    elif (due := _delayed_until(turn, order)) and not turn.reached(due):
        turn.obstacle = f"jobDelay keeps the next job until {moment(due)}"
    else:
        turn.effects.append(CreateJob(order))


def _open(turn: BatchTurn, member: Member) -> None:
    turn.effects.append(EditJob(member, {"planOnly": None}))


def _accept(turn: BatchTurn, entry: Submitting, tasks: list[int]) -> None:
    record = turn.record
    record.active.append(GroupJob(group=entry.group, suffix=entry.suffix, uid=entry.uid, tasks=entry.tasks))
    record.submitting, record.retries = None, 0
    selecting.cursor(record).next_group = entry.group + 1
    if record.retry:
        turn.counts.failed -= entry.tasks
        turn.list_failures(turn.listed_failures.without(tasks))


def _delayed_until(turn: BatchTurn, order: Order) -> datetime | None:
    delay, record, jobs = order.spec.job_delay, turn.record, turn.plan.groups
    if delay == "auto" and jobs > _UNDELAYED_JOBS and record.started_at:
        return record.started_at + timedelta(seconds=(jobs + order.group) / 10)
    return record.opened_at + span(delay) if record.opened_at and delay not in ("none", "auto") else None


def _take_refusal(turn: BatchTurn, order: Order, reply: Reply) -> None:
    record, settings = turn.record, turn.plan.resolved
    if reply.result == "fatal" or record.retries >= settings.max_retries:
        _log(turn, order.group, reply.detail, None)
        _stop(turn, order.group, f"Job {order.name} could not be created: {reply.detail}")
    else:
        record.retry_at = turn.now + retry_wait(settings, record.retries)
        record.retries += 1
        turn.reached(record.retry_at)
        turn.wake_at = turn.wake_at or turn.now
        _log(turn, order.group, reply.detail, record.retry_at)


def _log(turn: BatchTurn, group: int, detail: str, wait_until: datetime | None) -> None:
    record = turn.record
    entry = SubmitLogEntry(at=turn.now, group=group, detail=printable(detail, 400), wait_until=wait_until)
    record.submit_log_dropped += len(record.submit_log) >= _LOGGED
    record.submit_log = [*record.submit_log, entry][-_LOGGED:]
    sequel = f"Submitting pauses until {moment(wait_until)}." if wait_until else "No retry follows."
    key = f"log:{record.submit_log_dropped + len(record.submit_log)}"
    turn.effects.append(Announce(key, "SubmitRefused", f"Group {group}: {entry.detail}. {sequel}"))


def _stop(turn: BatchTurn, group: int, why: str) -> None:
    record = turn.record
    record.stopped_by, record.retry_at = turn.unused_id(f"refused:{group}"), None
    what = f"Submitting has stopped at group {group}; jobs that run go on. {printable(why, 800)}"
    turn.escalate(record.stopped_by, f"{what}\nTo go on: {commands.answer(turn, 'resume', record.stopped_by)}")
