"""Keeps status small by turning old history into counts. Escalations and answers always stay."""

from collections.abc import Iterator

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.history import Attempt, Folded, Submission
from dispatch_operator.api.status import JobStatus, Record
from dispatch_operator.api.text import printable
from dispatch_operator.core import submitting
from dispatch_operator.core.turn import attempts

KEPT_EXECUTIONS = 8
KEPT_SUBMISSIONS = 4
KEPT_ATTEMPTS = 6
KEPT_UNSTOPPED = 2
ROOM = 60 * 1024


def fold(record: JobStatus) -> None:
    folded = record.folded or Folded()
    _fold_executions(record, folded, KEPT_EXECUTIONS)
    _forget_objects(record, folded, KEPT_UNSTOPPED)
    for submission in record.submissions:
        latest = submission is record.submissions[-1]
        if not latest:
            submission.avoid_nodes = []
        for attempt in submission.attempts[: -KEPT_ATTEMPTS if latest else -2]:
            needed = _ran_last(record, submission, attempt) or (latest and _decisive(submission, attempt))
            if _closed(attempt) and not needed:
                submission.attempts.remove(attempt)
                folded.attempts += 1
    for submission in record.submissions[:-KEPT_SUBMISSIONS]:
        if all(map(_closed, submission.attempts)):
            record.submissions.remove(submission)
            folded.submissions += 1
            folded.attempts += len(submission.attempts)
    if folded.attempts or folded.executions or folded.unstopped:
        record.folded = folded


def squeeze(record: JobStatus) -> None:
    """Gives up what is only there to be read, the least useful first, until the record fits."""
    # With so few entries it fits whatever they hold, and measuring is dear.
    if len(record.escalations) + len(record.answers) + len(record.executions) + len(record.submissions) <= 6:
        return
    for _ in _sacrifices(record):
        if _fits(record):
            return


def squeeze_batch(record: BatchStatus) -> None:
    """Its answers keep their targets, since they are still being passed on to its jobs."""
    if record.escalations and not _fits(record):
        for escalation in (escalation for escalation in record.escalations if not escalation.open):
            escalation.detail = ""
        for answer in record.answers[:-4]:
            answer.note = answer.detail = None


def _fits(record: Record) -> bool:
    text = record.model_dump_json(exclude_defaults=True)
    # The API server writes each of these as six characters.
    return len(text.encode()) + 5 * sum(map(text.count, "<>&")) <= ROOM


def _sacrifices(record: JobStatus) -> Iterator[None]:
    yield
    for escalation in record.escalations:
        if escalation.overtaken_at or escalation.abandoned:
            escalation.detail = ""
    for answer in record.answers[:-4]:
        answer.note = answer.detail = None
        answer.target = answer.target and printable(answer.target, 40)
    yield
    record.folded = folded = record.folded or Folded()
    _fold_executions(record, folded, 2)
    _forget_objects(record, folded, 0)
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


def _fold_executions(record: JobStatus, folded: Folded, kept: int) -> None:
    for execution in record.executions[:-kept]:
        folded.executions[str(execution.cause)] = folded.executions.get(str(execution.cause), 0) + 1
    del record.executions[:-kept]


def _forget_objects(record: JobStatus, folded: Folded, kept: int) -> None:
    """Objects on lost nodes may never stop. Their labels still tie them to the job, so a count will do."""
    unstopped = [
        attempt
        for submission, attempt in attempts(record)
        if not attempt.cleared and (attempt.objects or attempt.digest) and not _ran_last(record, submission, attempt)
    ]
    for attempt in unstopped[::-1][kept:]:
        attempt.objects, attempt.digest = [], None
        folded.unstopped += 1


def _decisive(submission: Submission, attempt: Attempt) -> bool:
    """Whether it says if the submission may be retried, or in what words it was refused."""
    fatal = attempt.refusal == "fatal" and attempt.epoch == submission.epoch
    return fatal or attempt is submitting.last_refused(submission)


def _closed(attempt: Attempt) -> bool:
    if attempt.state in ("Intended", "Unresolved"):
        return False
    return attempt.cleared or not (attempt.objects or attempt.digest)


def _ran_last(record: JobStatus, submission: Submission, attempt: Attempt) -> bool:
    return any((e.submission, e.attempt) == (submission.number, attempt.number) for e in record.executions[-1:])
