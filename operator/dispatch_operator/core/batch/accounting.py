"""Keeps a batch's `status.usage`, the sum of its jobs'. It never causes a write of its own."""

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.job.cost import usage


def add_finished(record: BatchStatus, child: ChildJob | None) -> None:
    """Called as the job leaves the record, so each is added once, and may then be deleted."""
    if child and child.record.usage:
        record.finished_usage = usage.total(filter(None, [record.finished_usage, child.record.usage]))


def note(ctx: BatchContext, before: BatchStatus) -> None:
    record = ctx.record
    if record == before:
        return
    unfinished = (ctx.child(entry) for entry in (*record.active, record.submitting) if entry)
    parts = list(filter(None, [record.finished_usage, *(child.record.usage for child in unfinished if child)]))
    record.usage = usage.total(parts) if parts else None
