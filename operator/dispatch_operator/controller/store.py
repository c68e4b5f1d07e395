"""Jobs or batches on the API server: their cache, the one status writer, Events, and the backends on offer."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Generic

from dispatch_operator.api.names import API_VERSION, job_label, short_hash
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.backends import Wake, adapters, site_for
from dispatch_operator.controller import links
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.compression import decompress, is_true, parsed_size, status_of
from dispatch_operator.controller.interfaces import S, StaleError, Stored, TooLargeError
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.expiry import Need
from dispatch_operator.core.plan.limits import Limits
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import JobKey, JobRef
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import Watch, name_of, version_of, was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import BACKENDS, EVENTS, Document

BACKEND_WATCH = Watch(BACKENDS)
_MAX_SETTLED_KEPT = 4
_MAX_KEPT_BYTES = 96 * MEBIBYTE


def key_of(document: Document) -> JobKey:
    return document["metadata"]["namespace"], job_label(document["metadata"]["name"])


def open_escalations(document: Document) -> list[str]:
    """The ids of those that are neither acknowledged nor overtaken."""
    escalations = document.get("status", {}).get("escalations", ())
    return [escalation["id"] for escalation in escalations if not escalation.keys() & {"ackedAt", "overtakenAt"}]


class ClusterStore(ABC, Generic[S]):
    """Its watch must have the index `key`, and those of `links`."""

    def __init__(self, cluster: Cluster, watch: Watch, wake: Wake, limits: Limits) -> None:
        self._cluster = cluster
        self._cache = cluster.cache(watch)
        self._wake = wake
        self._limits = limits
        self._subjects: OrderedDict[str, tuple[object, S, int]] = OrderedDict()
        """By UID, least recently used first: a compressed document's bytes, what was read from them, and its size."""
        self._settled: OrderedDict[str, None] = OrderedDict()
        self._sites: dict[tuple[str, str], Site] = {}
        """Kept so that a job can tell that its site is the one that it was last planned for."""
        self._turns = itertools.count()
        self._listing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._listed: dict[str, int] = {}
        """By namespace: the turn at which the latest complete listing began."""
        self.before_delete: Callable[[JobRef], Awaitable[None]] | None = None
        self._cache.listen(self._forget_deleted)
        self.follow(watch)
        for planning_watch in (BACKEND_WATCH, *(w for a in adapters().values() for w in a.planning_watches)):
            cluster.cache(planning_watch).listen(lambda _old, _new: self._sites.clear())

    def follow(self, others: Watch) -> None:
        """From now on, a change of one of the others wakes those here that `after` ties it to."""
        links.follow(self._cluster.cache(others), self._cache, self._wake)

    def wake_unsettled(self) -> None:
        for document in self._cache.all():
            if not is_true(document, "Settled"):
                self._wake(key_of(document))

    def is_settled(self, key: JobKey) -> bool:
        return any(is_true(document, "Settled") for document in self._cache.where("key", key))

    def cached(self, key: JobKey) -> Stored[S] | None:
        return next(map(self._stored, self._cache.where("key", key)), None)

    async def read(self, namespace: str, name: str) -> Stored[S] | None:
        document = await self._cluster.read(self._cache.watch, namespace, name)
        return self._stored(document) if document else None

    async def write_status(self, stored: Stored[S], status: Document) -> Stored[S]:
        ref = stored.subject.ref
        metadata = {"name": ref.name, "uid": ref.uid, "resourceVersion": stored.version}
        body = {"apiVersion": API_VERSION, "kind": ref.kind, "metadata": metadata, "status": status}
        written = await self._write("PUT", f"{self._path(ref)}/status", body, "application/json")
        return Stored(stored.subject, written["status"], written["metadata"]["resourceVersion"])

    async def delete(self, stored: Stored[S]) -> None:
        ref = stored.subject.ref
        if self.before_delete:
            await self.before_delete(ref)
        preconditions = {"uid": ref.uid, "resourceVersion": stored.version}
        body = {"preconditions": preconditions, "propagationPolicy": "Background"}
        try:
            await self._cluster.api.call("DELETE", self._path(ref), body)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise StaleError from error
            raise

    def needs(self, namespace: str, name: str) -> list[Need]:
        resource = self._cache.watch.resource
        return [need for one in self._cache.where("needs", (namespace, name)) for need in links.needs_of(resource, one)]

    async def catch_up(self, namespace: str) -> None:
        """Many jobs may expire at once, so all who were waiting when a listing began share that listing."""
        asked, watch = next(self._turns), self._cache.watch
        async with self._listing[namespace]:
            if self._listed.get(namespace, -1) > asked:
                return
            began = next(self._turns)
            behind = [
                name_of(listed)
                async for listed in self._cluster.api.list(watch.resource, namespace, metadata_only=True)
                if not (cached := self._cache.get(*name_of(listed))) or version_of(cached) < version_of(listed)
            ]
            for name in behind:
                await self._cluster.read(watch, *name)
            self._listed[namespace] = began

    async def announce(self, ref: JobRef, event: Announce) -> None:
        time = timestamp(now())
        about = {"apiVersion": API_VERSION, "kind": ref.kind}
        body = {
            "metadata": {"name": f"{job_label(ref.name)}.{short_hash(f'{ref.uid}/{event.key}', 16)}"},
            "involvedObject": about | {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "dispatch-operator"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        try:
            await self._cluster.api.call("POST", EVENTS.path(ref.namespace), body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def site(self, backend: str, namespace: str) -> Site | Refusal:
        if known := self._sites.get((backend, namespace)):
            return known
        offered = {b["metadata"]["name"]: b for b in self._cluster.cache(BACKEND_WATCH).all()}
        if isinstance(site := site_for(backend, namespace, offered, self._cluster), Site):
            self._sites[backend, namespace] = site
        return site

    @abstractmethod
    def _subject(self, document: Document) -> S: ...

    def _stored(self, cached: Document) -> Stored[S]:
        subject = self._kept_subject(cached) if "compressed" in cached else self._subject(cached)
        return Stored(subject, status_of(cached), cached["metadata"]["resourceVersion"])

    def _kept_subject(self, cached: Document) -> S:
        """A large spec is slow to read, so it is read once for each change, and not on each reconcile."""
        uid = cached["metadata"]["uid"]
        # The limits end with the first submission, so a spec that they refused may have to be read again.
        source = cached["compressed"], cached.get("status", {}).keys() & {"submissions", "startedAt"}
        if uid not in self._subjects or self._subjects[uid][0] != source:
            self._keep(uid, source, cached)
        self._subjects.move_to_end(uid)
        subject = self._subjects[uid][1]
        self._settled.pop(uid, None)
        # One that never had a submission may be far past the limits, and is small once it is refused.
        if is_true(cached, "Settled") and source[1]:
            self._settled[uid] = None
            if len(self._settled) > _MAX_SETTLED_KEPT:
                del self._subjects[self._settled.popitem(last=False)[0]]
        return subject

    def _keep(self, uid: str, source: object, cached: Document) -> None:
        subject = self._subject(decompress(cached))
        # A refused spec has no hash, and only its refusal is kept.
        size = parsed_size(cached) if subject.spec_hash else 0
        self._forget(uid)
        total = size + sum(kept[2] for kept in self._subjects.values())
        while total > _MAX_KEPT_BYTES and self._subjects:
            oldest = next(iter(self._subjects))
            total -= self._subjects[oldest][2]
            self._forget(oldest)
        self._subjects[uid] = source, subject, size

    def _forget(self, uid: str) -> None:
        self._subjects.pop(uid, None)
        self._settled.pop(uid, None)

    def _forget_deleted(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._forget(old["metadata"]["uid"])

    def _path(self, ref: JobRef) -> str:
        return self._cache.watch.resource.path(ref.namespace, ref.name)

    async def _write(self, method: str, path: str, body: Document, content_type: str) -> Document:
        try:
            written = await self._cluster.api.call(method, path, body, content_type=content_type)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise StaleError from error
            if error.too_large:
                raise TooLargeError(str(error)) from error
            raise
        self._cache.put(written)
        return written
