"""The one decision behind every job: from spec, record, observation and time, the next record and its effects."""

from datetime import datetime
from typing import Any

from dispatch_operator.api.status import JobStatus
from dispatch_operator.core import (
    answers,
    cleanup,
    conditions,
    escalations,
    folding,
    losses,
    notices,
    progress,
    reports,
    rerunning,
    roster,
    running,
    starting,
    submitting,
)
from dispatch_operator.core.effects import Decision, Protect
from dispatch_operator.core.inputs import Job, Observation
from dispatch_operator.core.planner import refusal
from dispatch_operator.core.port import Search
from dispatch_operator.core.turn import Turn, attempts, live_execution


def unsubmitted(record: JobStatus) -> bool:
    """Whether the job is still to be planned, and so is observed with its site and prerequisites."""
    return not record.submissions and record.outcome is None


def search(record: JobStatus, now: datetime) -> Search:
    """What the next decision needs the backend to look for."""
    execution = live_execution(record)
    due = losses.activity_due(record.plan.resolved, execution) if record.plan and execution else None
    recorded = [entry for s, a in attempts(record) if not a.cleared for entry in roster.recorded(s, a)]
    return Search(recorded=recorded, activity=due is not None and now >= due)


def decide(job: Job, record: JobStatus, seen: Observation, now: datetime) -> Decision:
    turn = Turn(job, record, seen, now)
    if unsubmitted(record):
        starting.replan(turn)
    else:
        turn.record.refusal = None
    running.catch_up(turn)
    answers.take_cancel(turn)
    answers.take_answers(turn)
    if unsubmitted(turn.record):
        starting.start(turn)
    else:
        submitting.resolve_attempts(turn)
        submitting.retry_or_refuse(turn)
        running.follow(turn)
        reports.collect(turn)
        cleanup.stop_unwanted(turn)
        cleanup.note_cleared(turn)
        rerunning.rerun(turn)
        escalations.review(turn)
    # A batch tells for all of its jobs at once.
    if not job.in_batch:
        turn.effects += notices.tell(turn.record, turn.record.hold, seen.announced, seen.delivered, now)
    _report(turn)
    _unprotect(turn)
    return Decision(turn.record, turn.effects, turn.wake_at, turn.lost, turn.confirm)


def _report(turn: Turn) -> None:
    record = turn.record
    folding.fold(record)
    record.observed_generation = turn.job.generation
    record.phase, record.message = progress.describe(turn)
    settled = record.outcome is not None and not any(cleanup.leftovers(turn))
    record.conditions = conditions.update(record.conditions, conditions.facts(record, settled=settled), turn.now)
    folding.squeeze(record)


def _unprotect(turn: Turn) -> None:
    deadline = turn.record.escalation("cleanup-deadline")
    if turn.job.protected and (turn.record.holds("Settled") or (deadline and deadline.abandoned)):
        turn.effects.append(Protect(wanted=False))


def refuse_unreadable(generation: int, status: dict[str, Any], fault: str, now: datetime) -> dict[str, Any]:
    """Refuses a job whose own record cannot be read. The rest of it stays: without it the job could run twice."""
    refused = refusal("Invalid", 1, f"The record cannot be read, so nothing is done until it is mended. {fault}")
    report = JobStatus(observed_generation=generation, phase="Refused", message=refused.message, refusal=refused)
    if all(status.get(key) == value for key, value in report.document().items()):
        return status
    report.conditions = conditions.update([], conditions.facts(report, settled=False), now)
    return status | report.document()
