"""The one decision behind every batch."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchPlan, BatchStatus, Selection, TaskCounts
from dispatch_operator.api.plan import Refusal
from dispatch_operator.core import notices
from dispatch_operator.core.batch import (
    accounting,
    answers,
    escalations,
    pacing,
    phases,
    planner,
    prerequisites,
    results,
    submissions,
    validation,
)
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.effects import BatchEffect
from dispatch_operator.core.batch.inputs import Batch, BatchObservation
from dispatch_operator.core.batch.record import shrink_to_fit, unstarted
from dispatch_operator.core.effects import Decision
from dispatch_operator.core.escalations import note_trouble
from dispatch_operator.core.plan.cycles import batch_refusal
from dispatch_operator.core.plan.planner import refusal
from dispatch_operator.core.plan.site import Site


def needs_groups(batch: Batch, record: BatchStatus, sites: Sequence[Site | Refusal]) -> bool:
    """A finished batch needs them only if an edit may have reopened it. `sites` are given for an unstarted one."""
    if sites and isinstance(batch.spec, BatchSpec) and (verdict := batch.verdict.known(sites)):
        return not (batch.spec.plan_only or isinstance(verdict, Refusal))
    selection = record.selections[-1] if record.selections else None
    unfinished = selection and record.plan and selection.next_group < record.plan.groups
    only_changed = selection and not isinstance(batch.controls, str) and batch.controls.only != selection.only
    return record.cancelled_at is None and bool(
        record.outcome is None or unfinished or only_changed or batch.generation != record.observed_generation
    )


def decide(
    batch: Batch, record: BatchStatus, seen: BatchObservation, now: datetime
) -> Decision[BatchStatus, BatchEffect]:
    ctx = BatchContext(batch, record, seen, now)
    before, record = record, ctx.record
    if unstarted(record):
        _replan(ctx)
    else:
        record.refusal = None
    note_trouble(ctx)
    answers.take(ctx)
    if unstarted(record):
        _start(ctx)
    if record.started_at:
        submissions.follow(ctx)
        results.collect(ctx)
        submissions.submit_next(ctx)
        results.conclude(ctx)
        results.clean_up(ctx)
        escalations.review(ctx)
        phases.count(ctx)
        prerequisites.leave_out_of_jobs(ctx)
    notices.send(ctx)
    phases.describe(ctx)
    shrink_to_fit(record)
    accounting.note(ctx, before)
    # A batch needs no fresh look: a job's outcome never changes, and a job counts as gone only if the server says so.
    return replace(ctx.decision(), deferral=pacing.deferral(before, ctx))


def _replan(ctx: BatchContext) -> None:
    record, verdict = ctx.record, _plan(ctx)
    if isinstance(verdict, Refusal):
        record.plan, record.refusal, record.tasks = None, verdict, None
    else:
        record.plan, record.refusal, total = verdict, None, verdict.tasks
        record.tasks = TaskCounts(total=total, succeeded=0, failed=0, active=0, pending=0, unsubmitted=total)


def _plan(ctx: BatchContext) -> BatchPlan | Refusal:
    spec, controls, seen = ctx.batch.spec, ctx.batch.controls, ctx.seen
    if isinstance(spec, Refusal):
        return spec
    if isinstance(controls, str):
        return refusal("Invalid", 1, controls)
    if problem := next(validation.selection_problems(controls, spec), None):
        return refusal("Invalid", 1, problem)
    if ctx.batch.ttl_problem:
        return refusal("Invalid", 1, ctx.batch.ttl_problem)
    if seen.cycle:
        return batch_refusal(seen.cycle)

    def plan() -> BatchPlan | Refusal:
        assert seen.groups is not None, "a batch with no verdict is observed with its groups"
        return planner.plan(spec, seen.groups, seen.sites[0], ctx.batch.limits, seen.sites[1:])

    return ctx.batch.verdict.get(seen.sites, plan)


def _start(ctx: BatchContext) -> None:
    record, spec, controls = ctx.record, ctx.batch.spec, ctx.batch.controls
    if isinstance(spec, Refusal) or isinstance(controls, str) or record.refusal or spec.plan_only:
        return
    if not prerequisites.met(ctx, spec):
        return
    record.started_at, record.spec_hash, record.pass_number = ctx.now, ctx.batch.spec_hash, 1
    record.selections = [Selection(only=controls.only, next_group=0)]
