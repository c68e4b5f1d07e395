"""The batches on the API server, and the jobs that they own."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import assert_never

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.names import BATCH_FINALIZER
from dispatch_operator.backends import Wake
from dispatch_operator.controller.packing import unpack
from dispatch_operator.controller.ports import StoredBatch
from dispatch_operator.controller.records import Records, key_of, without_last_applied
from dispatch_operator.controller.store import JOB_WATCH
from dispatch_operator.core.batch import grouping
from dispatch_operator.core.batch.inputs import Batch, DeleteJob, EditJob, ReleaseJob
from dispatch_operator.core.batch.members import Member, Order
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.port import JobKey, JobRef, Reply
from dispatch_operator.kube.api import MERGE_PATCH, ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.refusals import reply_to
from dispatch_operator.kube.resources import BATCHES, JOBS, Document
from dispatch_operator.runner import task_script

BATCH_WATCH = Watch(BATCHES, trim=without_last_applied, indexes={"key": lambda batch: [key_of(batch)]})


class ClusterBatchStore(Records):
    """A batch is looked at whenever one of its jobs changes, so what is dear to read is read once."""

    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        super().__init__(cluster, BATCH_WATCH, wake)
        self._jobs = cluster.cache(JOB_WATCH)
        self._batches: dict[str, Batch] = {}
        self._groups: dict[str, tuple[str, grouping.Grouping]] = {}
        self._members: dict[str, Member] = {}
        self._cache.listen(self._batch_changed)
        self._jobs.listen(self._job_changed)

    def cached(self, key: JobKey) -> StoredBatch | None:
        return next(map(self._stored, self._cache.where("key", key)), None)

    async def read(self, namespace: str, name: str) -> StoredBatch | None:
        document = await self._cluster.read(BATCH_WATCH, namespace, name)
        return self._stored(document) if document else None

    async def groups(self, batch: Batch, *, wanted: bool) -> grouping.Grouping | None:
        known = self._groups.pop(batch.ref.uid, None)
        if not wanted or not isinstance(batch.spec, BatchSpec):
            return None
        if known is None or known[0] != batch.spec_hash:
            # In a thread, so that shuffling a million tasks holds up no other job.
            known = batch.spec_hash, await asyncio.to_thread(grouping.group, batch.spec)
        self._groups[batch.ref.uid] = known
        return known[1]

    def members(self, batch: JobRef, group: int | None = None) -> Sequence[Member]:
        key = batch.uid if group is None else (batch.uid, str(group))
        jobs = (job for job in self._jobs.where("batch", key) if job["metadata"]["namespace"] == batch.namespace)
        return [self._member(job, keep=group is None) for job in jobs]

    async def read_member(self, batch: JobRef, name: str) -> Member | None:
        job = await self._cluster.read(JOB_WATCH, batch.namespace, name)
        return self._member(job, keep=False) if job else None

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        return list(filter(None, {owning_batch(job) for job in self._jobs.where("batch", ("retained", key))}))

    async def create(self, order: Order) -> Reply:
        try:
            self._jobs.put(
                await self._cluster.api.call("POST", JOBS.path(order.batch.namespace), order.manifest(task_script()))
            )
        except ApiError as error:
            return reply_to(error)
        return Reply("created")

    async def change(self, batch: JobRef, effect: EditJob | ReleaseJob | DeleteJob) -> None:
        member, api = effect.member, self._cluster.api
        path, unchanged = (
            JOBS.path(batch.namespace, member.name),
            {"uid": member.uid, "resourceVersion": member.version},
        )
        body: Document
        match effect:
            case EditJob(spec=spec):
                # Only a list is replaced whole. The job's own status writes need not get in the way of the rest.
                body = {"metadata": unchanged if "answers" in spec else {"uid": member.uid}, "spec": spec}
            case ReleaseJob():
                body = {"metadata": unchanged | {"finalizers": [f for f in member.finalizers if f != BATCH_FINALIZER]}}
            case DeleteJob():
                body = {"preconditions": unchanged}
            case _:
                assert_never(effect)
        try:
            if isinstance(effect, DeleteJob):
                await api.call("DELETE", path, body)
            else:
                self._jobs.put(await api.call("PATCH", path, body, content_type=MERGE_PATCH))
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            await self._cluster.read(JOB_WATCH, batch.namespace, member.name)

    def _stored(self, document: Document) -> StoredBatch:
        metadata = document["metadata"]
        batch = self._batches.get(metadata["uid"])
        if batch is None or batch.generation != metadata["generation"]:
            batch = self._batches[metadata["uid"]] = Batch.from_document(document)
        return StoredBatch(batch, document.get("status", {}), metadata["resourceVersion"])

    def _member(self, job: Document, *, keep: bool) -> Member:
        member = self._members.get(job["metadata"]["uid"]) or Member.from_document(unpack(job))
        if keep:
            self._members[member.uid] = member
        return member

    def _batch_changed(self, old: Document | None, new: Document | None) -> None:
        if old and not (new and new["metadata"]["uid"] == old["metadata"]["uid"]):
            self._batches.pop(old["metadata"]["uid"], None)
            self._groups.pop(old["metadata"]["uid"], None)
        self._wake(key_of(new or old or {}))

    def _job_changed(self, old: Document | None, new: Document | None) -> None:
        for job in filter(None, (old, new)):
            self._members.pop(job["metadata"]["uid"], None)
            if batch := owning_batch(job):
                self._wake(batch.key)
