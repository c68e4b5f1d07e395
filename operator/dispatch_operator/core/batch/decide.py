"""The one decision behind every batch."""

from datetime import datetime
from typing import Any

from dispatch_operator.api.batch_status import BatchPlan, BatchStatus, Selection, TaskCounts
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.core import conditions, folding, notices
from dispatch_operator.core.batch import answers, collecting, feeding, gathering, planner, progress, validation
from dispatch_operator.core.batch.inputs import Batch, BatchDecision, BatchObservation
from dispatch_operator.core.batch.turn import BatchTurn
from dispatch_operator.core.planner import refusal


def read_batch_record(status: dict[str, Any]) -> BatchStatus:
    record = read(BatchStatus, status, "status")
    if record.started_at and not (record.plan and record.tasks and record.selections):
        raise UnreadableError("status: lacks its plan, tasks or selections, although the batch has started")
    return record


def unstarted(record: BatchStatus) -> bool:
    return record.started_at is None and record.outcome is None


def needs_groups(batch: Batch, record: BatchStatus) -> bool:
    """A finished batch needs them only if an edit may have reopened it."""
    selection = record.selections[-1] if record.selections else None
    unfinished = selection and record.plan and selection.next_group < record.plan.groups
    unheeded = selection and not isinstance(batch.controls, str) and batch.controls.only != selection.only
    return record.cancelled_at is None and bool(
        record.outcome is None or unfinished or unheeded or batch.generation != record.observed_generation
    )


def decide(batch: Batch, record: BatchStatus, seen: BatchObservation, now: datetime) -> BatchDecision:
    turn = BatchTurn(batch, record, seen, now)
    record = turn.record
    if unstarted(record):
        _replan(turn)
    else:
        record.refusal = None
    answers.take(turn)
    if unstarted(record):
        _start(turn)
    if record.started_at:
        feeding.follow_submitting(turn)
        collecting.collect(turn)
        feeding.feed(turn)
        collecting.conclude(turn)
        collecting.tidy(turn)
        gathering.gather(turn)
        progress.count(turn)
    turn.effects += notices.tell(record, None, seen.announced, seen.delivered, now)
    record.observed_generation = batch.generation
    record.phase, record.message = progress.describe(turn)
    settled = record.outcome is not None and not progress.unsettled(turn)
    record.conditions = conditions.update(record.conditions, conditions.facts(record, settled=settled), now)
    folding.squeeze_batch(record)
    return BatchDecision(record, turn.effects, turn.wake_at)


def _replan(turn: BatchTurn) -> None:
    record, verdict = turn.record, _plan(turn)
    if isinstance(verdict, Refusal):
        record.plan, record.refusal, record.tasks = None, verdict, None
    else:
        record.plan, record.refusal, total = verdict, None, verdict.tasks
        record.tasks = TaskCounts(total=total, succeeded=0, failed=0, active=0, pending=0, unsubmitted=total)


def _plan(turn: BatchTurn) -> BatchPlan | Refusal:
    spec, controls, seen = turn.batch.spec, turn.batch.controls, turn.seen
    if isinstance(spec, Refusal):
        return spec
    assert seen.groups is not None, "an unstarted batch is observed with its groups"
    assert seen.site is not None, "and with its site"
    if isinstance(controls, str):
        return refusal("Invalid", 1, controls)
    if fault := next(validation.selection_faults(controls, len(seen.groups.order)), None):
        return refusal("Invalid", 1, fault)
    return planner.plan(spec, seen.groups, seen.site)


def _start(turn: BatchTurn) -> None:
    record, spec, controls = turn.record, turn.batch.spec, turn.batch.controls
    if isinstance(spec, Refusal) or isinstance(controls, str) or record.refusal or spec.plan_only:
        return
    record.started_at, record.spec_hash, record.pass_number = turn.now, turn.batch.spec_hash, 1
    record.selections = [Selection(only=controls.only, next_group=0)]
