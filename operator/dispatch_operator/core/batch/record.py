"""Reads a batch's record, and keeps it small."""

from dispatch_operator.api.batch_status import BatchPlan, BatchStatus
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.core.record import Status, fits, read_status


def read_batch_record(status: Status) -> BatchStatus:
    record = read_status(BatchStatus, BatchPlan, status)
    if record.started_at and not (record.plan and record.tasks and record.selections):
        raise UnreadableError("status: lacks its plan, tasks or selections, although the batch has started")
    return record


def unstarted(record: BatchStatus) -> bool:
    return record.started_at is None and record.outcome is None


def shrink_to_fit(record: BatchStatus) -> None:
    """Unlike a job's, its answers keep their targets, since they are still being passed on to its jobs."""
    if record.escalations and not fits(record):
        for escalation in (escalation for escalation in record.escalations if not escalation.open):
            escalation.detail = ""
        for answer in record.answers[:-4]:
            answer.note = answer.detail = None
    if record.task_failures and not fits(record):
        record.task_failures = [failure.model_copy(update={"evidence": None}) for failure in record.task_failures[:3]]
    if record.failed_jobs and not fits(record):
        record.failed_jobs = []
