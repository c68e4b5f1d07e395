"""Which jobs may have a checkpoint for a task that is retried. Checkpoints are kept under the UID of their job."""

from collections.abc import Sequence

from dispatch_operator.api.batch_status import FailedJob
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.script import MAX_EARLIER_JOBS


def remember(ctx: BatchContext, child: ChildJob) -> None:
    """Records the UID of a job that left failed tasks, since the job may be deleted before they are retried."""
    record, groups = ctx.record, ctx.seen.groups
    if ctx.plan.checkpoint != "isolated" or record.cancelled_at:
        return
    if child.unsuccessful:
        failed = FailedJob(group=child.group, pass_number=child.pass_number, uid=child.uid)
        record.failed_jobs = [*record.failed_jobs, failed][-MAX_EARLIER_JOBS:]
    elif groups and any(job.group == child.group for job in record.failed_jobs):
        # With `only`, a group has several jobs, and another of them may have failed.
        listed, others_run = ctx.listed_failures, any(entry.group == child.group for entry in record.active)
        if not (others_run or any(task in listed for task in groups[child.group])):
            record.failed_jobs = [job for job in record.failed_jobs if job.group != child.group]


def uids(ctx: BatchContext, group: int, tasks: Sequence[int]) -> list[str]:
    """Newest first. The latest job is not enough, since it may have ended before a task had begun."""
    if ctx.plan.checkpoint != "isolated" or ctx.record.retry is None:
        return []
    passes = {job.uid: job.pass_number for job in ctx.record.failed_jobs if job.group == group}
    for child in ctx.seen.upcoming.get(group, ()):
        if child.accepted and not set(tasks).isdisjoint(child.tasks):
            passes[child.uid] = child.pass_number
    return sorted(passes, key=passes.__getitem__, reverse=True)[:MAX_EARLIER_JOBS]
