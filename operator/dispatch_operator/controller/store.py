"""The jobs on the API server: the one status writer, our finalizer, and Events."""

from http import HTTPStatus

from dispatch_operator.api.names import API_VERSION, FINALIZER, job_label, short_hash
from dispatch_operator.api.plan import Refusal
from dispatch_operator.backends import Wake, site_for
from dispatch_operator.controller.ports import StaleError, Stored
from dispatch_operator.controller.queue import now
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.inputs import Job
from dispatch_operator.core.port import JobKey, JobRef
from dispatch_operator.core.site import Site
from dispatch_operator.core.turn import moment
from dispatch_operator.kube.api import MERGE_PATCH, ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import BACKENDS, EVENTS, JOBS, Document


def _key(job: Document) -> JobKey:
    return job["metadata"]["namespace"], job_label(job["metadata"]["name"])


def _unsubmitted(job: Document) -> bool:
    return not job.get("status", {}).keys() & {"submissions", "outcome"}


def _awaited(job: Document) -> list[tuple[str, str]]:
    after = job.get("spec", {}).get("after") if _unsubmitted(job) else None
    return [(job["metadata"]["namespace"], str(name)) for name in after] if isinstance(after, list) else []


def _without_annotations(job: Document) -> Document:
    # kubectl keeps a second copy of the spec there.
    return job | {"metadata": {key: value for key, value in job["metadata"].items() if key != "annotations"}}


JOB_WATCH = Watch(
    JOBS,
    trim=_without_annotations,
    indexes={"key": lambda job: [_key(job)], "after": _awaited, "unsubmitted": lambda job: [_unsubmitted(job)]},
)
BACKEND_WATCH = Watch(BACKENDS)


class ClusterStore:
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._cluster = cluster
        self._wake = wake
        self._jobs = cluster.cache(JOB_WATCH)
        self._jobs.listen(self._changed)

    def wake_unsubmitted(self) -> None:
        for job in self._jobs.where("unsubmitted", True):
            self._wake(_key(job))

    def wake_unsettled(self) -> None:
        for job in self._jobs.all():
            conditions = job.get("status", {}).get("conditions", ())
            if not any(c["type"] == "Settled" and c["status"] == "True" for c in conditions):
                self._wake(_key(job))

    def cached(self, key: JobKey) -> Stored | None:
        return next(map(_stored, self._jobs.where("key", key)), None)

    async def read(self, namespace: str, name: str) -> Stored | None:
        document = await self._cluster.read(JOB_WATCH, namespace, name)
        return _stored(document) if document else None

    async def write_status(self, stored: Stored, status: Document) -> Stored:
        job = stored.job.ref
        metadata = {"name": job.name, "uid": job.uid, "resourceVersion": stored.version}
        body = {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": metadata, "status": status}
        written = await self._write("PUT", f"{JOBS.path(job.namespace, job.name)}/status", body, "application/json")
        return Stored(stored.job, written["status"], written["metadata"]["resourceVersion"])

    async def protect(self, stored: Stored, wanted: bool) -> None:
        job = stored.job.ref
        current = self._jobs.get(job.namespace, job.name) or {"metadata": {}}
        others = [name for name in current["metadata"].get("finalizers", ()) if name != FINALIZER]
        metadata = {"resourceVersion": stored.version, "finalizers": [*others, FINALIZER] if wanted else others}
        await self._write("PATCH", JOBS.path(job.namespace, job.name), {"metadata": metadata}, MERGE_PATCH)

    async def announce(self, job: JobRef, event: Announce) -> None:
        time = moment(now())
        about = {"apiVersion": API_VERSION, "kind": "DispatchJob"}
        body = {
            "metadata": {"name": f"{job_label(job.name)}.{short_hash(f'{job.uid}/{event.key}', 16)}"},
            "involvedObject": about | {"namespace": job.namespace, "name": job.name, "uid": job.uid},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "dispatch-operator"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        try:
            await self._cluster.api.call("POST", EVENTS.path(job.namespace), body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def site(self, backend: str, namespace: str) -> Site | Refusal:
        offered = {b["metadata"]["name"]: b for b in self._cluster.cache(BACKEND_WATCH).all()}
        return site_for(backend, namespace, offered, self._cluster)

    async def _write(self, method: str, path: str, body: Document, content_type: str) -> Document:
        try:
            written = await self._cluster.api.call(method, path, body, content_type=content_type)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise StaleError from error
            raise
        self._jobs.put(written)
        return written

    def _changed(self, old: Document | None, new: Document | None) -> None:
        job = new or old
        assert job is not None
        self._wake(_key(job))
        for dependent in self._jobs.where("after", (job["metadata"]["namespace"], job["metadata"]["name"])):
            self._wake(_key(dependent))


def _stored(document: Document) -> Stored:
    return Stored(Job.from_document(document), document.get("status", {}), document["metadata"]["resourceVersion"])
