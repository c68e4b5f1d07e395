"""Jobs or batches on the API server: their cache, the one status writer, Events, and the backends on offer."""

from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import Generic

from dispatch_operator.api.names import API_VERSION, job_label, short_hash
from dispatch_operator.api.plan import Refusal
from dispatch_operator.backends import Wake, site_for
from dispatch_operator.controller.interfaces import S, StaleError, Stored
from dispatch_operator.controller.queue import now
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import JobKey, JobRef
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import BACKENDS, EVENTS, Document

BACKEND_WATCH = Watch(BACKENDS)


def key_of(document: Document) -> JobKey:
    return document["metadata"]["namespace"], job_label(document["metadata"]["name"])


def is_true(document: Document, condition: str) -> bool:
    conditions = document.get("status", {}).get("conditions", ())
    return any(c["type"] == condition and c["status"] == "True" for c in conditions)


def without_last_applied(document: Document) -> Document:
    """kubectl keeps a second copy of the spec there."""
    annotations = dict(document["metadata"].get("annotations", {}))
    annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    return document | {"metadata": document["metadata"] | {"annotations": annotations}}


class ClusterStore(ABC, Generic[S]):
    """Its watch must have the index `key`."""

    def __init__(self, cluster: Cluster, watch: Watch, wake: Wake) -> None:
        self._cluster = cluster
        self._cache = cluster.cache(watch)
        self._wake = wake

    def wake_unsettled(self) -> None:
        for document in self._cache.all():
            if not is_true(document, "Settled"):
                self._wake(key_of(document))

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
        offered = {b["metadata"]["name"]: b for b in self._cluster.cache(BACKEND_WATCH).all()}
        return site_for(backend, namespace, offered, self._cluster)

    @abstractmethod
    def _stored(self, document: Document) -> Stored[S]: ...

    def _path(self, ref: JobRef) -> str:
        return self._cache.watch.resource.path(ref.namespace, ref.name)

    async def _write(self, method: str, path: str, body: Document, content_type: str) -> Document:
        try:
            written = await self._cluster.api.call(method, path, body, content_type=content_type)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise StaleError from error
            raise
        self._cache.put(written)
        return written
