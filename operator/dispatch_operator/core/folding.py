"""Keeps status small by turning old history into counts. Escalations and answers always stay."""

from dispatch_operator.api.history import Attempt, Folded, Submission
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.core import submitting

KEPT_EXECUTIONS = 8
KEPT_SUBMISSIONS = 4
KEPT_ATTEMPTS = 6
KEPT_DETAILS = 4


def fold(record: JobStatus) -> None:
    folded = record.folded or Folded()
    for execution in record.executions[:-KEPT_EXECUTIONS]:
        folded.executions[str(execution.cause)] = folded.executions.get(str(execution.cause), 0) + 1
    del record.executions[:-KEPT_EXECUTIONS]

    for submission in record.submissions:
        latest = submission is record.submissions[-1]
        old = submission.attempts[: -KEPT_ATTEMPTS if latest else -2]
        # Whether a submission counts as refused, and in what words, rests on that attempt.
        needed = submitting.last_refused(submission) if latest and old else None
        for attempt in (a for a in old if _closed(a) and a is not needed and not _ran_last(record, submission, a)):
            submission.attempts.remove(attempt)
            folded.attempts += 1
    for submission in record.submissions[:-KEPT_SUBMISSIONS]:
        submission.avoid_nodes = []
        if all(map(_closed, submission.attempts)):
            record.submissions.remove(submission)
            folded.submissions += 1
            folded.attempts += len(submission.attempts)
    if folded.attempts or folded.executions:
        record.folded = folded

    for escalation in [e for e in record.escalations if e.overtaken_at or e.abandoned][:-KEPT_DETAILS]:
        escalation.detail = printable(escalation.detail, 100)
    for answer in record.answers[: -KEPT_DETAILS * 4]:
        answer.note = answer.note and printable(answer.note, 60)


def _closed(attempt: Attempt) -> bool:
    if attempt.state in ("Intended", "Unresolved"):
        return False
    return attempt.cleared or not (attempt.objects or attempt.digest)


def _ran_last(record: JobStatus, submission: Submission, attempt: Attempt) -> bool:
    return any((e.submission, e.attempt) == (submission.number, attempt.number) for e in record.executions[-1:])
