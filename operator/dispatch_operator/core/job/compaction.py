"""Keeps status small by turning old history into counts. Escalations and answers always stay."""

from collections.abc import Iterator
from datetime import datetime

from dispatch_operator.api.history import Attempt, Folded, Submission
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.core.job.cost import usage
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.submit import cleanup, submissions
from dispatch_operator.core.record import fits

KEPT_EXECUTIONS = 8
KEPT_SUBMISSIONS = 4
KEPT_ATTEMPTS = 6
KEPT_UNSTOPPED = 2


def fold(record: JobStatus, created: datetime | None, now: datetime) -> None:
    folded = record.folded or Folded()
    _fold_executions(record, folded, KEPT_EXECUTIONS, created, now)
    _forget_objects(record, folded, KEPT_UNSTOPPED)
    for submission in record.submissions:
        latest = submission is record.submissions[-1]
        if not latest:
            submission.avoid_nodes, submission.silent_nodes = [], 0
        if not latest or any(e.epoch == submission.epoch and e.cause for e in record.executions[-1:]):
            submission.same_nodes = []
        for attempt in submission.attempts[: -KEPT_ATTEMPTS if latest else -2]:
            needed = _ran_last(record, submission, attempt) or (latest and _decisive(submission, attempt))
            if _closed(attempt) and not needed:
                submission.attempts.remove(attempt)
                folded.attempts += 1
    for submission in record.submissions[:-KEPT_SUBMISSIONS]:
        # Any number of refused submissions may follow the one that ran last.
        if all(_closed(attempt) and not _ran_last(record, submission, attempt) for attempt in submission.attempts):
            record.submissions.remove(submission)
            folded.submissions += 1
            folded.attempts += len(submission.attempts)
    if folded.attempts or folded.executions or folded.unstopped:
        record.folded = folded


def shrink_to_fit(record: JobStatus, created: datetime | None, now: datetime) -> None:
    """Drops details that no decision needs, the least useful first, until the record fits."""
    # A record with so few entries always fits, and serialising it to measure its size is slow.
    if len(record.escalations) + len(record.answers) + len(record.executions) + len(record.submissions) <= 6:
        return
    for _ in _compaction_steps(record, created, now):
        if fits(record):
            return


def _compaction_steps(record: JobStatus, created: datetime | None, now: datetime) -> Iterator[None]:
    """Yields before each step, so that the caller can stop once the record fits."""
    yield
    for escalation in record.escalations:
        if not escalation.in_force:
            escalation.detail = ""
    for answer in record.answers[:-4]:
        answer.note = answer.detail = None
        answer.target = answer.target and printable(answer.target, 40)
    yield
    record.folded = folded = record.folded or Folded()
    _fold_executions(record, folded, cleanup.EXECUTIONS_WITH_OBJECTS, created, now)
    _forget_objects(record, folded, 0)
    for submission in record.submissions[:-1]:
        submission.resolved = None
    for _, attempt in list(attempts(record))[:-1]:
        attempt.detail = attempt.detail and printable(attempt.detail, 80)
        if attempt.cleared:
            attempt.objects = []
    yield
    # The newest of each kind still shows how to answer it.
    newest = {escalation.kind: escalation for escalation in record.escalations}
    for escalation in record.escalations:
        if escalation is not newest[escalation.kind]:
            escalation.detail = ""
    for answer in record.answers[:-4]:
        answer.target = None
    yield
    for escalation in record.escalations[:-4]:
        if escalation.shortened:
            escalation.announced_at = escalation.delivered_at = None
    yield
    usage.shorten(folded, 0)


def _fold_executions(record: JobStatus, folded: Folded, kept: int, created: datetime | None, now: datetime) -> None:
    if len(record.executions) > kept:
        usage.fold(record, folded, kept, created, now)
    for execution in record.executions[:-kept]:
        folded.executions[str(execution.cause)] = folded.executions.get(str(execution.cause), 0) + 1
    del record.executions[:-kept]


def _forget_objects(record: JobStatus, folded: Folded, kept: int) -> None:
    """Objects on lost nodes may never stop. Their labels still tie them to the job, so a count is enough."""
    unstopped = [
        attempt
        for submission, attempt in attempts(record)
        if not attempt.cleared and (attempt.objects or attempt.digest) and not _ran_last(record, submission, attempt)
    ]
    for attempt in unstopped[::-1][kept:]:
        attempt.objects, attempt.digest = [], None
        folded.unstopped += 1


def _decisive(submission: Submission, attempt: Attempt) -> bool:
    """Whether the attempt is still needed: it forbids a retry, or it has the words of the last refusal."""
    fatal = attempt.refusal == "fatal" and attempt.epoch == submission.epoch
    return fatal or attempt is submissions.last_refused(submission)


def _closed(attempt: Attempt) -> bool:
    if attempt.state in ("Intended", "Unresolved"):
        return False
    return attempt.cleared or not (attempt.objects or attempt.digest)


def _ran_last(record: JobStatus, submission: Submission, attempt: Attempt) -> bool:
    """An execution that has not started may be given back, and the one before it is then the last again."""
    unstarted = any(not (e.started_at or e.cause) for e in record.executions[-1:])
    last = record.executions[-2:] if unstarted else record.executions[-1:]
    return any((e.submission, e.attempt) == (submission.number, attempt.number) for e in last)
