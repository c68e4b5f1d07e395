"""Reads a job's record, checks that its parts fit together as `decide` assumes, and finds things in it."""

from collections.abc import Iterator

from dispatch_operator.api.history import Attempt, Execution, Submission
from dispatch_operator.api.plan import Plan
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job import places
from dispatch_operator.core.record import Status, read_status


def read_record(status: Status) -> JobStatus:
    record = read_status(JobStatus, Plan, status)
    if contradiction := next(_contradictions(record), None):
        raise UnreadableError(contradiction)
    return record


def unsubmitted(record: JobStatus) -> bool:
    """Whether the job is still to be planned, and so is observed with its site and prerequisites."""
    return not record.submissions and record.outcome is None


def live_execution(record: JobStatus) -> Execution | None:
    return record.executions[-1] if record.executions and record.executions[-1].cause is None else None


def standing_loss(record: JobStatus) -> Execution | None:
    """The lost execution that the job failed with, is held for or is recovering from."""
    if not (record.executions and record.submissions):
        return None
    last = record.executions[-1]
    lost = last.cause not in (None, "none", "cancelled") and last.epoch == record.submissions[-1].epoch
    return last if lost and (record.outcome is None or record.outcome.cause == last.cause) else None


def attempts(record: JobStatus) -> Iterator[tuple[Submission, Attempt]]:
    return ((submission, attempt) for submission in record.submissions for attempt in submission.attempts)


def attempt_of(record: JobStatus, execution: Execution) -> tuple[Submission, Attempt]:
    wanted = execution.submission, execution.attempt
    return next((s, a) for s, a in attempts(record) if (s.number, a.number) == wanted)


def has_started(record: JobStatus, but: Execution | None = None) -> bool:
    """Whether any execution has started. Of old ones the record keeps only the causes, so those have to show it."""
    folded = record.folded.executions.keys() if record.folded else set()
    listed = any(execution.started_at for execution in record.executions if execution is not but)
    return listed or bool(folded - {"launch-failed", "no-capacity"})


def _contradictions(record: JobStatus) -> Iterator[str]:
    if record.submissions and record.plan is None:
        yield "status.plan: is missing, although the job was submitted"
    if not all(submission.attempts for submission in record.submissions):
        yield "status.submissions: one of them has no attempts"
    yield from _move_contradictions(record)
    for last in record.executions[-1:]:
        if not any(s.number == last.submission and a.number == last.attempt for s, a in attempts(record)):
            yield f"status.submissions: lacks attempt {last.submission}/{last.attempt}, which ran last"
    for field, due in (("hold", record.hold), ("recovery", record.recovery)):
        if due and not (record.executions and record.executions[-1].cause):
            yield f"status.{field}: follows no execution that has ended"
        if due and record.plan and due.rule is not None and due.rule not in range(len(record.plan.rules)):
            yield f"status.{field}.rule: is not a rule of the plan"


def _move_contradictions(record: JobStatus) -> Iterator[str]:
    planned = record.plan.fallbacks if record.plan else []
    if record.plan and any(len(fallback.enforcers) != len(record.plan.rules) for fallback in planned):
        yield "status.plan.fallbacks: one of them does not have an enforcer for each rule"
    due = [record.recovery.fallback] if record.recovery and record.recovery.fallback else []
    taken = [*(move.fallback for move in record.moves), *due]
    if taken != [fallback.name for fallback in planned[: len(taken)]]:
        yield "status.moves: does not follow the fallbacks of the plan"
    if any(submission.fallback != places.fallback_of(record, submission.number) for submission in record.submissions):
        yield "status.moves: does not agree with status.submissions on where they went"
