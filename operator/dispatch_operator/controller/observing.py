"""Gathers what one decision needs to know. It changes nothing."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import job_label
from dispatch_operator.api.status import JobStatus
from dispatch_operator.controller.ports import Backends, Store
from dispatch_operator.core.cycles import cycle_through
from dispatch_operator.core.decide import search, unsubmitted
from dispatch_operator.core.inputs import Job, Observation, Prerequisite
from dispatch_operator.core.port import BackendError, Object


class Observer:
    def __init__(self, store: Store, backends: Backends) -> None:
        self._store = store
        self._backends = backends

    async def observe(
        self, job: Job, record: JobStatus, now: datetime, lost: Object | None = None, *, fresh: bool = False
    ) -> Observation:
        """If `fresh`, it looks past every cache. With `lost`, it also reads what that object wrote last."""
        if unsubmitted(record):
            return await self._before_submitting(job, record)
        if record.plan is None or not record.submissions:
            return Observation()
        try:
            backend = self._backends.connect(record.plan.resolved.backend)
            found = await backend.find(job.ref, replace(search(record, now), fresh=fresh))
        except BackendError as error:
            return Observation(trouble=str(error))
        output = {}
        if lost and lost.started_at and not lost.unreachable_since:
            with suppress(BackendError):
                output[lost.uid] = await backend.output(job.ref, lost)
        return Observation(found=found, output=output)

    async def _before_submitting(self, job: Job, record: JobStatus) -> Observation:
        if not isinstance(job.spec, JobSpec):
            return Observation()
        namespace, prerequisites = job.ref.namespace, {}
        bound = {dependency.name: dependency for dependency in record.dependencies}
        for name in job.spec.after:
            other, dependency = self._store.cached((namespace, job_label(name))), bound.get(name)
            if dependency and dependency.succeeded:
                continue
            # A job that seems to be gone fails this one, so a cache is not evidence enough.
            if dependency and dependency.uid and not (other and other.job.ref.uid == dependency.uid):
                other = await self._store.read(namespace, name)
            if other:
                prerequisites[name] = Prerequisite(other.job.ref.uid, other.status.get("outcome", {}).get("result"))

        def waits_for(name: str) -> list[str]:
            other = self._store.cached((namespace, job_label(name)))
            if other is None or other.status.keys() & {"submissions", "outcome"}:
                return []
            return other.job.spec.after if isinstance(other.job.spec, JobSpec) else []

        return Observation(
            site=self._store.site(job.spec.backend, namespace),
            prerequisites=prerequisites,
            cycle=cycle_through(job.ref.name, waits_for) if job.spec.after else (),
        )
