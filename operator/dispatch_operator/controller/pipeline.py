"""Looks along `after` in both directions: what a job or a batch waits for, and what still needs it."""

from collections.abc import Sequence
from typing import Any

from dispatch_operator.api.after import BATCH, JOB, KINDS, parse_entry, qualified
from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import job_label
from dispatch_operator.api.status import Dependency
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.controller.interfaces import Store, Stored
from dispatch_operator.core import dependencies
from dispatch_operator.core.batch.inputs import Batch
from dispatch_operator.core.batch.prerequisites import may_change_outcome
from dispatch_operator.core.inputs import Prerequisite, Subject
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.plan.cycles import cycle_from
from dispatch_operator.core.port import JobRef


class Pipeline:
    def __init__(self, jobs: Store[Job] | None, batches: Store[Batch] | None) -> None:
        both: dict[Kind, Store[Any] | None] = {JOB: jobs, BATCH: batches}
        self._stores = {kind: store for kind, store in both.items() if store is not None}

    async def prerequisites(
        self, ref: JobRef, after: Sequence[str], recorded: Sequence[Dependency]
    ) -> dict[str, Prerequisite]:
        return {
            dependency.name: current
            for dependency in dependencies.listed(after, recorded)
            if not dependencies.is_final(dependency) and (current := await self._current(ref, dependency))
        }

    def cycle(self, ref: JobRef) -> list[str]:
        return cycle_from(ref.kind, ref.name, lambda kind, name: self._waits_for(kind, ref.namespace, name))

    def needing(self, subject: Subject) -> list[str]:
        """From the caches, and only where it matters."""
        if subject.ttl is None:
            return []
        ref = subject.ref
        needs = (need for store in self._stores.values() for need in store.needs(ref.namespace, ref.name))
        return sorted({need.dependent for need in needs if need.is_for(ref)})

    async def expire(self, stored: Stored[Any]) -> None:
        """A dependent that the caches lacked wakes it as it enters them, and status then names that dependent."""
        ref = stored.subject.ref
        for store in self._stores.values():
            await store.catch_up(ref.namespace)
        if not self.needing(stored.subject):
            await self._stores[ref.kind].delete(stored)

    async def _current(self, ref: JobRef, dependency: Dependency) -> Prerequisite | None:
        kind, name = dependencies.target(dependency)
        uid, namespace = dependencies.bound_uid(dependency), ref.namespace
        if kind is None:
            # The job comes first, so a cache that lacks it must not decide for the batch.
            if self._cached(BATCH, namespace, name) and not self._cached(JOB, namespace, name):
                await self._read(JOB, namespace, name)
            kind = JOB if self._cached(JOB, namespace, name) else BATCH
        other = self._cached(kind, namespace, name)
        # If it is gone the dependent fails, and a batch's outcome may have been reopened. So both are read afresh.
        gone = uid and not (other and other.subject.ref.uid == uid)
        if gone or (other and kind == BATCH and "outcome" in other.status):
            other = await self._read(kind, namespace, name)
        if other is None:
            return None
        # A batch that is after a job of its own name can mean nothing else.
        namesakes = [found for one in KINDS if (found := self._cached(one, namespace, name))]
        both = sum(found.subject.ref != ref for found in namesakes) > 1
        return Prerequisite(
            other.subject.ref.uid,
            other.status.get("outcome", {}).get("result"),
            kind,
            outdated=kind == BATCH and may_change_outcome(other.status, other.subject.generation),
            clash=both and parse_entry(dependency.name)[0] is None,
        )

    def _waits_for(self, kind: Kind, namespace: str, name: str) -> list[str] | None:
        if (stored := self._cached(kind, namespace, name)) is None:
            return None
        spec, status = stored.subject.spec, stored.status
        if status.keys() & {"submissions", "startedAt", "outcome"} or not isinstance(spec, JobSpec | BatchSpec):
            return []
        bound = {
            one.get("name"): JOB if "uid" in one else BATCH
            for one in status.get("dependencies", ())
            if one.keys() & {"uid", "batchUid"}
        }
        after = spec.after if isinstance(spec, JobSpec) else spec.template.after
        return [qualified(bound[entry], parse_entry(entry)[1]) if entry in bound else entry for entry in after]

    def _cached(self, kind: Kind, namespace: str, name: str) -> Stored[Any] | None:
        return self._stores[kind].cached((namespace, job_label(name))) if kind in self._stores else None

    async def _read(self, kind: Kind, namespace: str, name: str) -> Stored[Any] | None:
        return await self._stores[kind].read(namespace, name) if kind in self._stores else None
