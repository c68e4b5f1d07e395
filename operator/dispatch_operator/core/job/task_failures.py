"""For a batch's job: why each of its failed tasks failed."""

from collections.abc import Sequence

from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.inputs import Job, TailsWanted
from dispatch_operator.core.port import Found


def to_read(job: Job, record: JobStatus, found: Found) -> Sequence[TailsWanted]:
    return ()


def note(ctx: JobContext) -> None:
    return None
