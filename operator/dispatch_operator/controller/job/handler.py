"""Observes a job through its backend, and carries out its effects there."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Protocol, assert_never, cast

from pydantic import ValidationError

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Address, Refusal
from dispatch_operator.api.status import JobStatus
from dispatch_operator.backends import unknown_setting
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.controller.interfaces import Store, Stored
from dispatch_operator.controller.job import finder
from dispatch_operator.controller.job.output import Read, Reader, in_turn, read_output
from dispatch_operator.controller.job.progress import ProgressReader
from dispatch_operator.controller.job.result_keeper import ResultKeeper
from dispatch_operator.controller.pipeline import Pipeline
from dispatch_operator.core import checkpoints
from dispatch_operator.core.batch.inputs import Batch
from dispatch_operator.core.effects import Decision
from dispatch_operator.core.job import places
from dispatch_operator.core.job.decide import decide, search
from dispatch_operator.core.job.effects import Create, Delete, JobEffect, Lift, Open, Protect, Release, Stop
from dispatch_operator.core.job.inputs import Job, JobObservation
from dispatch_operator.core.job.output import checkpoint_use, task_failures
from dispatch_operator.core.job.record import read_record, unsubmitted
from dispatch_operator.core.job.run import diagnosis
from dispatch_operator.core.job.submit.cleanup import stop_everything
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import (
    Backend,
    BackendError,
    DeletesOrphans,
    Found,
    HasBarrier,
    JobKey,
    JobRef,
    KeepsEnded,
    Object,
    Reply,
    Search,
    ShowsFirstOutput,
)
from dispatch_operator.core.unreadable import Leftovers

# A job that is deleted as it runs leaves its entry behind.
_MAX_REMEMBERED_READINGS = 20_000


class JobStore(Store[Job], Protocol):
    async def protect(self, stored: Stored[Job], wanted: bool) -> None:
        """Adds or removes our finalizer. Raises StaleError unless the job is still at `stored.version`."""


class Backends(Protocol):
    def connect(self, address: Address) -> Backend: ...

    def connected(self) -> Sequence[Backend]: ...


class JobHandler:
    record_type = JobStatus
    read_record = staticmethod(read_record)
    decide = staticmethod(decide)

    def __init__(
        self,
        store: JobStore,
        backends: Backends,
        reader: Reader = in_turn,
        results: ResultKeeper | None = None,
        batches: Store[Batch] | None = None,
    ) -> None:
        self._reader = reader
        self._results = results
        self._store = store
        self._pipeline = Pipeline(store, batches)
        self.expire = self._pipeline.expire
        self._backends = backends
        self._progress = ProgressReader()
        self._readings = BoundedDict[str, tuple[object, bool | None]](_MAX_REMEMBERED_READINGS)
        """By job UID: the turn of the latest read of a rerun's first output, and what that output said."""

    async def observe(
        self, job: Job, record: JobStatus, now: datetime, to_confirm: Decision[JobStatus, JobEffect] | None
    ) -> JobObservation:
        seen = await self._observe(job, record, now, to_confirm)
        return replace(seen, needed_by=needed_by) if (needed_by := self._pipeline.needing(job)) else seen

    async def _observe(
        self, job: Job, record: JobStatus, now: datetime, to_confirm: Decision[JobStatus, JobEffect] | None
    ) -> JobObservation:
        if unsubmitted(record):
            return await self._before_submitting(job, record)
        if record.plan is None or not record.submissions:
            return JobObservation()
        unknown = next(filter(None, map(unknown_setting, record.plan.addresses)), None)
        asked = replace(search(record, now), fresh=to_confirm is not None)
        findings = await finder.find(self._backends.connect, job.ref, record, asked)
        seen = JobObservation(
            left=findings.left, unreached=findings.unreached, error=findings.error, unknown_setting=unknown
        )
        if (found := findings.found) is None:
            return seen
        ran_last = record.executions[-1].submission if record.executions else record.submissions[-1].number
        if (address := places.resolved_at(record, ran_last).backend).name in findings.unreached:
            return replace(seen, found=found)
        backend = self._backends.connect(address)
        try:
            # Before the decision, since that may let the pods go and their logs with them.
            result_warning = await self._results.keep(backend, job, record, found) if self._results else None
        except BackendError as error:
            return JobObservation(error=str(error), unknown_setting=unknown)
        wanted = [
            *(diagnosis.to_read(record, asked, found) if to_confirm else ()),
            *task_failures.to_read(job, record, found),
        ]
        lost = to_confirm.lost if to_confirm else None
        progress = self._progress.reads(backend, job, record, to_confirm.record if to_confirm else None, found, now)
        first = self._first_output_reads(backend, job.ref, checkpoint_use.reading(job, record, found, now))
        output, tails = await read_output(self._reader, backend, job.ref, lost, wanted, [*first, *progress])
        return replace(
            seen,
            found=found,
            output=output,
            tails=tails,
            progress=self._progress.reported(job.ref),
            progress_unread=self._progress.has_unread(job.ref),
            helper_called=self._readings.get(job.ref.uid, (None, None))[1],
            result_warning=result_warning,
        )

    async def act(self, stored: Stored[Job], effect: JobEffect) -> Mapping[tuple[int, int], Reply]:
        ref = stored.subject.ref
        match effect:
            case Create(request):
                backend = self._backends.connect(request.resolved.backend)
                return {(request.submission, request.attempt): await backend.create(request)}
            case Open(target):
                await self._backend(stored, target).open(ref, target)
            case Lift(target):
                await cast(HasBarrier, self._backend(stored, target)).lift(ref, target)
            case Delete(target):
                await cast(KeepsEnded, self._backend(stored, target)).delete(ref, target)
            case Stop(target):
                await self._backend(stored, target).stop(ref, target)
            case Release(target):
                await self._backend(stored, target).release(ref, target)
            case Protect(wanted):
                await self._store.protect(stored, wanted)
            case _:
                assert_never(effect)
        return {}

    async def leftovers(self, stored: Stored[Job]) -> Leftovers[JobEffect]:
        job = stored.subject
        try:
            findings = await finder.find_all(self._backends.connect, job.ref, self._route(stored))
        except BackendError as error:
            return replace(stop_everything(job, Found()), error=str(error))
        return replace(stop_everything(job, findings.left), error=findings.error)

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        return list(dict.fromkeys(owner for backend in self._backends.connected() for owner in backend.retaining(key)))

    async def release_all(self, owner: JobRef) -> None:
        for backend in self._backends.connected():
            if isinstance(backend, DeletesOrphans):
                await backend.delete_orphans(owner)
            found = await backend.find(owner, Search()) if owner in backend.retaining(owner.key) else Found()
            for orphan in found.objects:
                if orphan.retained and orphan.submission is not None:
                    await backend.release(owner, orphan)

    def _first_output_reads(self, backend: Backend, job: JobRef, due: checkpoint_use.Reading | None) -> list[Read]:
        """This is only for a warning, so a failure is no trouble. The next turn reads again."""
        turn, called = self._readings.pop(job.uid, (None, None))
        if due is None or not isinstance(backend, ShowsFirstOutput):
            return []
        self._readings[job.uid] = due.turn, called if turn == due.turn else None

        async def read() -> None:
            self._readings[job.uid] = due.turn, checkpoints.helper_called(await backend.first_output(job, due.target))

        return [] if turn == due.turn else [read]

    def _backend(self, stored: Stored[Job], target: Object) -> Backend:
        return self._backends.connect(self._route(stored).of(target.submission or 1))

    def _route(self, stored: Stored[Job]) -> finder.Route:
        """Only the addresses are read from the plan, so this works on an unreadable record too."""
        with suppress(AttributeError, KeyError, TypeError, ValidationError):
            plan = stored.status["plan"]
            named = [(None, plan), *((one["name"], one) for one in plan.get("fallbacks", ()))]
            planned = [(name, Address.model_validate(one["resolved"]["backend"])) for name, one in named]
            return finder.stored_route(stored.status, planned)
        # The plan is damaged, so the objects can only be looked for where the spec says.
        job = stored.subject
        site, *others = self._sites(job.spec, job.ref) if isinstance(job.spec, JobSpec) else [job.spec]
        if isinstance(site, Refusal):
            raise BackendError(f"status.plan names no backend, and the spec does not help: {site.message}")
        fallbacks = zip(job.spec.fallbacks if isinstance(job.spec, JobSpec) else (), others, strict=True)
        usable = [(fallback.name, there.address) for fallback, there in fallbacks if isinstance(there, Site)]
        return finder.stored_route(stored.status, [(None, site.address), *usable])

    def _sites(self, spec: JobSpec, job: JobRef) -> list[Site | Refusal]:
        return [self._store.site(name, job.namespace) for name in spec.backends]

    async def _before_submitting(self, job: Job, record: JobStatus) -> JobObservation:
        if not isinstance(job.spec, JobSpec):
            return JobObservation()
        site, *fallback_sites = self._sites(job.spec, job.ref)
        return JobObservation(
            site=site,
            fallback_sites=fallback_sites,
            prerequisites=await self._pipeline.prerequisites(job.ref, job.spec.after, record.dependencies),
            cycle=self._pipeline.cycle(job.ref) if job.spec.after else (),
        )
