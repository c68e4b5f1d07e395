"""The one decision behind every job: from spec, record, observation and time, the next record and its effects."""

from datetime import datetime

from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core import notices
from dispatch_operator.core.effects import Decision, Expire
from dispatch_operator.core.escalations import cleanup_abandoned, note_trouble
from dispatch_operator.core.job import answers, compaction, dependencies, escalations, freshness, outcome, phases
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.cost import accounting
from dispatch_operator.core.job.effects import JobEffect, Protect
from dispatch_operator.core.job.inputs import Job, JobObservation
from dispatch_operator.core.job.objects import recorded_objects
from dispatch_operator.core.job.output import checkpoint_use, progress, reports, results, task_failures
from dispatch_operator.core.job.record import attempts, live_execution, unsubmitted
from dispatch_operator.core.job.recover import moves, policy, recovery
from dispatch_operator.core.job.run import executions, losses, wording
from dispatch_operator.core.job.submit import cleanup, named_nodes, placement, silence, submissions
from dispatch_operator.core.port import Search


def search(record: JobStatus, now: datetime) -> Search:
    """What the next decision needs the backend to look for."""
    execution = live_execution(record)
    due = losses.activity_due(record.plan.resolved, execution) if record.plan and execution else None
    recorded = [entry for s, a in attempts(record) if not a.cleared for entry in recorded_objects(s, a)]
    started = execution is not None and execution.started_at is not None
    asked = Search(recorded=recorded, activity=due is not None and now >= due, started=started)
    return named_nodes.search(record, silence.search(record, asked))


def decide(job: Job, record: JobStatus, seen: JobObservation, now: datetime) -> Decision[JobStatus, JobEffect]:
    ctx = JobContext(job, record, seen, now)
    was_live = ctx.execution
    _plan(ctx)
    note_trouble(ctx)
    outcome.close_if_finished(ctx)
    executions.catch_up(ctx)
    answers.take_cancel(ctx)
    answers.take_answers(ctx)
    if unsubmitted(ctx.record):
        _start(ctx)
    else:
        submissions.resolve_attempts(ctx)
        submissions.retry_or_refuse(ctx)
        executions.follow(ctx)
        placement.follow(ctx)
        named_nodes.forget_reached(ctx)
        named_nodes.stop_avoiding(ctx)
        progress.note(ctx)
        policy.apply(ctx)
        reports.collect(ctx)
        results.note(ctx)
        task_failures.note(ctx)
        checkpoint_use.review(ctx, was_live)
        cleanup.stop_unwanted(ctx)
        cleanup.note_cleared(ctx)
        cleanup.delete_old(ctx)
        recovery.carry_out(ctx)
        moves.note_cleared(ctx)
    escalations.review(ctx)
    notices.send(ctx, ctx.record.hold, wording.standing_output(ctx.record))
    # Before old history is folded away, as the comparison needs it.
    needs_fresh_look, lost = freshness.needs_fresh_look(record, ctx.record), freshness.newly_lost(record, ctx)
    compaction.fold(ctx.record, job.created, now)
    phases.describe(ctx)
    progress.throttle(ctx, record)
    accounting.note(ctx, record)
    compaction.shrink_to_fit(ctx.record, job.created, now)
    _unprotect(ctx)
    return Decision(ctx.record, ctx.effects, ctx.wake_at, needs_fresh_look, lost)


def _plan(ctx: JobContext) -> None:
    """Until a job is submitted it is planned anew on every change. After that its plan never changes."""
    seen, record = ctx.seen, ctx.record
    if not unsubmitted(record):
        record.refusal = None
        return
    verdict = ctx.job.plan(seen.site, seen.cycle, seen.fallback_sites)
    record.plan, record.refusal = (verdict, None) if isinstance(verdict, Plan) else (None, verdict)


def _start(ctx: JobContext) -> None:
    spec = ctx.job.spec
    if isinstance(spec, Refusal) or ctx.record.refusal or spec.plan_only or not dependencies.met(ctx, spec):
        return
    if any(address.outside for address in ctx.plan.addresses) and not ctx.job.protected:
        ctx.effects.append(Protect(wanted=True))
        return
    ctx.record.spec_hash = ctx.job.spec_hash
    submissions.submit(ctx, submissions.next_submission(ctx.record))


def _unprotect(ctx: JobContext) -> None:
    if ctx.job.protected and (ctx.record.is_true("Settled") or cleanup_abandoned(ctx.record)):
        # Taking it off changes the job's version, so a deletion that is due waits for the next decision.
        ctx.effects = [*(effect for effect in ctx.effects if not isinstance(effect, Expire)), Protect(wanted=False)]
