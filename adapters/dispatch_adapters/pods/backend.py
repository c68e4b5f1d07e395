"""Creates a job's pods, and finds them again."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus

from dispatch_adapters.pods import manifests
from dispatch_adapters.pods.control import PodControl
from dispatch_adapters.pods.refusals import reply_to
from dispatch_adapters.pods.signals import PodSignals
from dispatch_adapters.pods.watches import JOB_NAME, NODE_WATCH, POD_WATCH, job_key
from dispatch_operator.api import names
from dispatch_operator.backends import Wake
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import Found, JobKey, JobRef, Object, Recorded, Reply, Request, Search
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import PODS, SERVICES, Document

Place = tuple[int | None, int | None, int | None]
"""A submission, an attempt and a rank."""

_REMEMBERED_ABSENCES = 10_000


class PodsBackend:
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._cluster = cluster
        self._wake = wake
        self._control = PodControl(cluster)
        self._pods, self._nodes = cluster.cache(POD_WATCH), cluster.cache(NODE_WATCH)
        self._pods.listen(self._pod_changed)
        self._nodes.listen(self._node_changed)
        # A UID that is gone stays gone, so each is asked for once.
        self._absent: OrderedDict[tuple[str, Recorded], None] = OrderedDict()

    async def probe(self) -> None:
        await self._cluster.api.call("GET", "/version")

    async def create(self, request: Request) -> Reply:
        job, api = request.job, self._cluster.api
        created: list[Object] = []
        if request.spec.nodes > 1:
            try:
                await api.call("POST", SERVICES.path(job.namespace), manifests.service(job))
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    # No pod was asked for, so nothing is unresolved.
                    return Reply("fatal" if reply_to(error).result == "fatal" else "temporary", str(error))
        for rank in range(request.spec.nodes):
            try:
                body = manifests.pod(request, rank)
                pod = await api.call("POST", PODS.path(job.namespace), body, fieldValidation="Strict")
            except ApiError as error:
                return reply_to(error, created)
            self._pods.put(pod)
            created.append(PodSignals(pod, None).as_object(request.submission, request.attempt, rank))
        return Reply("created", objects=created)

    async def find(self, job: JobRef, search: Search) -> Found:
        if search.fresh:
            await self._refresh(job)
        pods = {pod["metadata"]["name"]: pod for pod in self._pods.where("job", job.key)}
        placed: list[tuple[Document, Place]] = []
        gone = []
        for entry in search.recorded:
            name = manifests.pod_name(job, entry.submission, entry.attempt, entry.rank or 0)
            # The recorded UID proves it ours, whatever has become of its labels.
            if pod := await self._recorded(job, entry, name, pods):
                placed.append((pod, (entry.submission, entry.attempt, entry.rank)))
            else:
                gone.append(entry)
        for pod in pods.values():
            # One with another UID belongs to an earlier job of this name.
            if pod["metadata"].get("labels", {}).get(names.UID_LABEL, job.uid) == job.uid:
                placed.append((pod, _place(job, pod)))
        return Found([await self._read(pod, place, search) for pod, place in placed], gone)

    async def open(self, job: JobRef, target: Object) -> None:
        await self._control.open(target)

    async def stop(self, job: JobRef, target: Object) -> None:
        await self._control.stop(target)

    async def release(self, job: JobRef, target: Object) -> None:
        await self._control.release(target)

    async def output(self, job: JobRef, target: Object) -> str:
        return await self._control.output(target)

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        held = (pod["metadata"] for pod in self._pods.where("job", key))
        owners = {
            JobRef(key[0], metadata["annotations"].get(JOB_NAME, key[1]), metadata["labels"].get(names.UID_LABEL, ""))
            for metadata in held
            if names.FINALIZER in metadata.get("finalizers", ())
        }
        return [owner for owner in owners if owner.uid]

    async def _recorded(self, job: JobRef, entry: Recorded, name: str, pods: dict[str, Document]) -> Document | None:
        """Takes the recorded pod out of `pods`. Only the server can say that it is gone."""
        if name in pods and fingerprint(pods[name]["metadata"]["uid"]) == entry.fingerprint:
            return pods.pop(name)
        if (job.uid, entry) not in self._absent:
            pod = await self._cluster.api.get(PODS.path(job.namespace, name))
            if pod and fingerprint(pod["metadata"]["uid"]) == entry.fingerprint:
                return pod
            self._absent[job.uid, entry] = None
            if len(self._absent) > _REMEMBERED_ABSENCES:
                self._absent.popitem(last=False)
        return None

    async def _refresh(self, job: JobRef) -> None:
        unlisted = {pod["metadata"]["name"] for pod in self._pods.where("job", job.key)}
        async for pod in self._cluster.api.list(PODS, job.namespace, f"{names.JOB_LABEL}={job.key[1]}"):
            unlisted.discard(pod["metadata"]["name"])
            self._pods.put(pod)
        for name in unlisted:
            await self._cluster.read(POD_WATCH, job.namespace, name)

    async def _read(self, pod: Document, place: Place, search: Search) -> Object:
        node_name = pod["spec"].get("nodeName", "")
        node = self._nodes.get("", node_name)
        found = PodSignals(pod, node).as_object(*place)
        if found.unreachable_since and (search.fresh or node is None):
            found = PodSignals(pod, await self._cluster.read(NODE_WATCH, "", node_name)).as_object(*place)
        running = found.started_at and not (found.end or found.unreachable_since)
        if search.activity and running and found.submission is not None:
            return replace(found, active_at=await self._control.last_line_at(found))
        return found

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        for pod in filter(None, (old, new)):
            self._wake(job_key(pod))

    def _node_changed(self, old: Document | None, new: Document | None) -> None:
        if old and new and (old["status"], old["metadata"]["uid"]) == (new["status"], new["metadata"]["uid"]):
            return
        for node in filter(None, (old, new)):
            for pod in self._pods.where("node", node["metadata"]["name"]):
                self._wake(job_key(pod))


def _place(job: JobRef, pod: Document) -> Place:
    """The pod's submission, attempt and rank, if its labels and its name both prove it the job's own."""
    labels = pod["metadata"].get("labels", {})
    numbers = [labels.get(key, "") for key in (names.SUBMISSION_LABEL, names.ATTEMPT_LABEL, names.RANK_LABEL)]
    if labels.get(names.UID_LABEL) == job.uid and all(map(str.isdecimal, numbers)):
        submission, attempt, rank = map(int, numbers)
        if pod["metadata"]["name"] == manifests.pod_name(job, submission, attempt, rank):
            return submission, attempt, rank
    return None, None, None
