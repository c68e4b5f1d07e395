"""The batches on the API server, and the jobs that they own."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import assert_never

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.names import BATCH_FINALIZER
from dispatch_operator.backends import Wake
from dispatch_operator.controller import links
from dispatch_operator.controller.compression import compress_batch, decompress
from dispatch_operator.controller.job.store import JOB_WATCH, batch_of
from dispatch_operator.controller.store import ClusterStore, key_of
from dispatch_operator.core.batch import grouping
from dispatch_operator.core.batch.children import ChildJob, NewJob
from dispatch_operator.core.batch.effects import DeleteJob, EditJob, ReleaseJob
from dispatch_operator.core.batch.inputs import Batch
from dispatch_operator.core.batch.planner import command_room, could_have_made
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.port import JobKey, JobRef, Reply
from dispatch_operator.kube.api import MERGE_PATCH, ApiError
from dispatch_operator.kube.cache import Watch, was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.refusals import create, reply_to
from dispatch_operator.kube.resources import BATCHES, JOBS, Document
from dispatch_operator.runner import task_script

BATCH_WATCH = Watch(
    BATCHES, trim=compress_batch, indexes={"key": lambda batch: [key_of(batch)], **links.indexes(BATCHES)}
)


class ClusterBatchStore(ClusterStore[Batch]):
    """A batch is reconciled whenever one of its jobs changes, so whatever is slow to read is read once and kept."""

    def __init__(self, cluster: Cluster, wake: Wake, limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__(cluster, BATCH_WATCH, wake, limits)
        self._jobs = cluster.cache(JOB_WATCH)
        self._groups: dict[str, tuple[str, grouping.Grouping]] = {}
        self._children: dict[str, ChildJob] = {}
        self._command_rooms: dict[str, int] = {}
        self._cache.listen(self._batch_changed)
        self._jobs.listen(self._job_changed)
        self.follow(JOB_WATCH)

    async def groups(self, batch: Batch, *, wanted: bool) -> grouping.Grouping | None:
        known = self._groups.pop(batch.ref.uid, None)
        if not wanted or not isinstance(batch.spec, BatchSpec):
            return None
        if known is None or known[0] != batch.spec_hash:
            # In a thread, so that shuffling a million tasks holds up no other job.
            known = batch.spec_hash, await asyncio.to_thread(grouping.group, batch.spec)
        self._groups[batch.ref.uid] = known
        return known[1]

    def children(self, batch: JobRef, group: int | None = None) -> Sequence[ChildJob]:
        key = batch.uid if group is None else (batch.uid, str(group))
        jobs = (job for job in self._jobs.where("batch", key) if job["metadata"]["namespace"] == batch.namespace)
        return [self._child(job, keep=group is None) for job in jobs]

    async def read_child(self, batch: JobRef, name: str) -> ChildJob | None:
        job = await self._cluster.read(JOB_WATCH, batch.namespace, name)
        return self._child(job, keep=False) if job else None

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        return list(filter(None, {batch_of(job) for job in self._jobs.where("batch", ("retained", key))}))

    def made(self, job: Document) -> bool:
        """Whether the job is one that a started batch made, or is no larger."""
        owner = owning_batch(job)
        stored = self.cached(owner.key) if owner else None
        if stored is None or stored.subject.ref != owner or "startedAt" not in stored.status:
            return False
        spec, plan = stored.subject.spec, stored.status.get("plan", {})
        if not isinstance(spec, BatchSpec):
            return False
        if (uid := stored.subject.ref.uid) not in self._command_rooms:
            self._command_rooms[uid] = command_room(spec, plan.get("resolved", {}).get("resources", {}).get("gpus"))
        return could_have_made(spec, plan, self._command_rooms[uid], job["spec"])

    async def create(self, job: NewJob) -> Reply:
        try:
            self._jobs.put(await create(self._cluster.api, JOBS.path(job.batch.namespace), job.manifest(task_script())))
        except ApiError as error:
            return reply_to(error)
        return Reply("created")

    async def change(self, batch: JobRef, effect: EditJob | ReleaseJob | DeleteJob) -> None:
        child, api = effect.child, self._cluster.api
        path, unchanged = (
            JOBS.path(batch.namespace, child.name),
            {"uid": child.uid, "resourceVersion": child.version},
        )
        body: Document
        match effect:
            case EditJob(spec=spec):
                # A merge patch replaces a list whole, so only an edit of `answers` needs the version that we read.
                body = {"metadata": unchanged if "answers" in spec else {"uid": child.uid}, "spec": spec}
            case ReleaseJob():
                body = {"metadata": unchanged | {"finalizers": [f for f in child.finalizers if f != BATCH_FINALIZER]}}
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
            await self._cluster.read(JOB_WATCH, batch.namespace, child.name)

    def _subject(self, document: Document) -> Batch:
        return Batch.from_document(document, self._limits)

    def _child(self, job: Document, *, keep: bool) -> ChildJob:
        child = self._children.get(job["metadata"]["uid"]) or ChildJob.from_document(decompress(job))
        if keep:
            self._children[child.uid] = child
        return child

    def _batch_changed(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._groups.pop(old["metadata"]["uid"], None)
            self._command_rooms.pop(old["metadata"]["uid"], None)
        self._wake(key_of(new or old or {}))

    def _job_changed(self, old: Document | None, new: Document | None) -> None:
        for job in filter(None, (old, new)):
            self._children.pop(job["metadata"]["uid"], None)
            if batch := batch_of(job):
                self._wake(batch.key)
