"""What a finished batch hands on to its rerun: the tasks that are left to do, and the jobs with their checkpoints."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.client.errors import NotApplicableError
from dispatch_operator.client.progress import parse_ranges
from dispatch_operator.client.subjects import StoredBatch
from dispatch_operator.core.batch import grouping, selections
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.inputs import frozen_spec
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import Document

_NEEDED = ("tasks", "selections", "failedIndexes", "failedIndexesCut", "active", "submitting", "retry", "retriedAtPass")


@dataclass(frozen=True)
class History:
    batch: StoredBatch
    spec: BatchSpec
    jobs: Sequence[ChildJob]
    """Those that still exist, and that may have run a task."""

    @classmethod
    async def read(cls, api: Api, batch: StoredBatch) -> Self:
        if not batch.can_read(*_NEEDED):
            raise batch.unreadable_error()
        if batch.record.active or batch.record.submitting:
            raise NotApplicableError(f"{batch} is still stopping its jobs, whose tasks may yet succeed; wait for them")
        # A mistake in a field that stays editable must not keep the rest from being read.
        frozen = frozen_spec(batch.document, BatchSpec.EDITABLE)
        if isinstance(spec := read_batch_spec(frozen, limits=None), Refusal):
            raise NotApplicableError(f"the tasks of {batch} cannot be worked out: {spec.message}")
        jobs = map(ChildJob.from_document, await batch.jobs(api))
        return cls(batch, spec, [job for job in jobs if job.accepted])

    @property
    def _record(self) -> BatchStatus:
        return self.batch.record

    @cached_property
    def _groups(self) -> grouping.Grouping:
        return grouping.group(self.spec)

    @cached_property
    def _never_submitted(self) -> set[int]:
        return set(selections.never_submitted(self._record, self._groups))

    def unsuccessful(self) -> Ranges:
        """The tasks known to have failed, or to have been stopped by a cancel.

        A job from before the last retry proves nothing: the job in which its tasks then succeeded may be deleted.
        """
        latest = (
            job for job in self.jobs if job.finished and job.readable and selections.not_retried(self._record, job)
        )
        return parse_ranges(self._record.failed_indexes or "").adding(t for job in latest for t in job.unsuccessful)

    def not_reached(self) -> Ranges:
        """The tasks that would have been submitted, had nobody stopped the batch."""
        if not self._record.cancelled_at:
            return Ranges()
        only = parse_ranges(str(self.batch.spec.get("only", "")))
        return Ranges.of(task for task in self._never_submitted if not only or task in only)

    def resume_from(self, tasks: Ranges) -> list[Document]:
        """Newest first. A task may not have called the helper in its latest job, so all of them are named."""
        inherited = ((job.uid, Ranges.parse(job.tasks)) for job in self.spec.resume_from)
        jobs: list[tuple[str, Iterable[int]]] = [*self._own_jobs(), *inherited]
        wanted = ((uid, Ranges.of(task for task in had if task in tasks)) for uid, had in jobs)
        return [{"uid": uid, "tasks": str(had)} for uid, had in wanted if had]

    def untraced(self, tasks: Ranges) -> Ranges:
        """Those of the tasks that ran only in jobs whose UIDs are lost."""
        traced = {task for _, had in self._own_jobs() for task in had}
        return Ranges.of(task for task in tasks if task not in traced and task not in self._never_submitted)

    def _own_jobs(self) -> Iterator[tuple[str, Sequence[int]]]:
        # The record does not say which tasks of its group a deleted job had. Naming too many does no harm.
        recorded = (job for job in self._record.failed_jobs if job.group < len(self._groups))
        jobs = {job.uid: (-job.pass_number, job.group, self._groups[job.group]) for job in recorded}
        jobs |= {job.uid: (-job.pass_number, job.group, job.tasks) for job in self.jobs}
        return ((uid, jobs[uid][2]) for uid in sorted(jobs, key=lambda uid: jobs[uid][:2]))
