"""Observes a batch through its jobs, and carries out its effects on them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Protocol

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.controller.interfaces import Store, Stored
from dispatch_operator.controller.pipeline import Pipeline
from dispatch_operator.core.batch.children import ChildJob, NewJob, job_name
from dispatch_operator.core.batch.decide import decide, needs_groups
from dispatch_operator.core.batch.effects import BatchEffect, CreateJob, DeleteJob, EditJob, ReleaseJob
from dispatch_operator.core.batch.grouping import Grouping
from dispatch_operator.core.batch.inputs import Batch, BatchObservation
from dispatch_operator.core.batch.record import read_batch_record, unstarted
from dispatch_operator.core.batch.results import cancel_everything
from dispatch_operator.core.batch.selections import groups_to_observe
from dispatch_operator.core.effects import Decision
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.port import BackendError, JobKey, JobRef, Reply
from dispatch_operator.core.unreadable import Leftovers


class BatchStore(Store[Batch], Protocol):
    async def groups(self, batch: Batch, *, wanted: bool) -> Grouping | None:
        """Worked out once and kept, until it is no longer wanted."""

    def children(self, batch: JobRef, group: int | None = None) -> Sequence[ChildJob]:
        """The jobs of one group, or else all that are retained, unsettled or escalated."""

    async def read_child(self, batch: JobRef, name: str) -> ChildJob | None:
        """Asks the server."""

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        """The batches under this key that have retained jobs."""

    async def create(self, job: NewJob) -> Reply: ...

    async def change(self, batch: JobRef, effect: EditJob | ReleaseJob | DeleteJob) -> None:
        """Does nothing if the job has changed since it was read, since that change wakes the batch."""


class BatchHandler:
    record_type = BatchStatus
    read_record = staticmethod(read_batch_record)
    decide = staticmethod(decide)

    def __init__(self, store: BatchStore, jobs: Store[Job] | None = None) -> None:
        self._store = store
        self._pipeline = Pipeline(jobs, store)
        self.retaining = store.retaining
        self.expire = self._pipeline.expire

    async def observe(
        self, batch: Batch, record: BatchStatus, _now: datetime, _to_confirm: Decision[BatchStatus, BatchEffect] | None
    ) -> BatchObservation:
        ref, spec, store = batch.ref, batch.spec, self._store
        template = spec.template if unstarted(record) and isinstance(spec, BatchSpec) else None
        backends, after = (template.backends, template.after) if template else ([], [])
        sites = [store.site(backend, ref.namespace) for backend in backends]
        groups = await store.groups(batch, wanted=needs_groups(batch, record, sites))
        prerequisites = await self._pipeline.prerequisites(ref, after, record.dependencies)
        children, gone, error = {fingerprint(child.uid): child for child in store.children(ref)}, set(), None
        try:
            for entry in (e for e in (*record.active, record.submitting) if e and e.uid not in children):
                child = await store.read_child(ref, job_name(ref, entry.group, entry.suffix))
                if child and fingerprint(child.uid) == entry.uid:
                    children[entry.uid] = child
                else:
                    gone.add(entry.uid)
        except BackendError as failure:
            error = str(failure)
        return BatchObservation(
            groups=groups,
            sites=sites,
            children=list(children.values()),
            gone=gone,
            upcoming={group: store.children(ref, group) for group in groups_to_observe(record)},
            error=error,
            prerequisites=prerequisites,
            cycle=self._pipeline.cycle(ref) if after else (),
            needed_by=self._pipeline.needing(batch),
        )

    async def act(self, stored: Stored[Batch], effect: BatchEffect) -> Mapping[tuple[int, int], Reply]:
        if not isinstance(effect, CreateJob):
            await self._store.change(stored.subject.ref, effect)
        elif (reply := await self._store.create(effect.job)).result != "created":
            return {(effect.job.pass_number, effect.job.group): reply}
        return {}

    async def leftovers(self, stored: Stored[Batch]) -> Leftovers[BatchEffect]:
        return cancel_everything(self._store.children(stored.subject.ref))

    async def release_all(self, owner: JobRef) -> None:
        for child in self._store.children(owner):
            if child.retained:
                await self._store.change(owner, ReleaseJob(child))
