"""Finds a job's pods and reads them, whoever made them: this adapter, or Kubeflow for the other."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dispatch_adapters.kubernetes.metadata import FOREIGN, Place, job_key, job_of, of_a_namesake
from dispatch_adapters.kubernetes.pod.control import PodControl
from dispatch_adapters.kubernetes.pod.signals import FoundPod, PodSignals
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api import names
from dispatch_operator.backends import Wake
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import JobKey, JobRef, Recorded, Search
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import PODS, Document

_REMEMBERED_ABSENCES = 10_000


class Absences:
    """A UID that is gone stays gone, so the server is asked for each only once."""

    def __init__(self) -> None:
        self._absent: OrderedDict[tuple[str, Recorded], None] = OrderedDict()

    def known(self, job: JobRef, entry: Recorded) -> bool:
        return (job.uid, entry) in self._absent

    def note(self, job: JobRef, entry: Recorded) -> None:
        self._absent[job.uid, entry] = None
        if len(self._absent) > _REMEMBERED_ABSENCES:
            self._absent.popitem(last=False)


@dataclass(frozen=True)
class Naming:
    """How one adapter's pods tell where they belong."""

    place_of: Callable[[JobRef, Document], Place]
    name_of: Callable[[JobRef, Recorded], str | None]


class PodReader:
    def __init__(self, cluster: Cluster, wake: Wake, naming: Naming) -> None:
        self._cluster = cluster
        self._wake = wake
        self._naming = naming
        self._absences = Absences()
        self._pods, self._nodes = cluster.cache(POD_WATCH), cluster.cache(NODE_WATCH)
        self._pods.listen(self._pod_changed)
        self._nodes.listen(self._node_changed)

    async def find(self, job: JobRef, search: Search) -> tuple[list[FoundPod], list[Recorded]]:
        """Each pod with what it says, and the recorded ranks that are gone."""
        entries = {entry: self._naming.name_of(job, entry) for entry in search.recorded if entry.rank is not None}
        nameless = [entry for entry, name in entries.items() if name is None and not self._absences.known(job, entry)]
        listed = self._by_fingerprint(job) if nameless else {}
        if search.fresh or any(_mark(entry) not in listed for entry in nameless):
            selector = f"{names.JOB_LABEL}={job.key[1]}"
            await self._cluster.refresh(POD_WATCH, job.namespace, selector, self._pods.where("job", job.key))
            listed = self._by_fingerprint(job) if nameless else {}
        pods = {pod["metadata"]["name"]: pod for pod in self._pods.where("job", job.key)}
        placed: list[tuple[Document, Place]] = []
        gone = []
        for entry, name in entries.items():
            # The recorded UID proves it ours, whatever has become of its labels.
            if pod := await self._recorded(job, entry, name or listed.get(_mark(entry)), pods):
                placed.append((pod, _mark(entry)[0]))
            else:
                gone.append(entry)
        placed += ((pod, self._naming.place_of(job, pod)) for pod in pods.values() if not of_a_namesake(job, pod))
        return [await self._read(pod, place, search) for pod, place in placed], gone

    def cached(self, job: JobRef) -> list[FoundPod]:
        """The job's own pods, with no word to the server."""
        places = ((pod, self._naming.place_of(job, pod)) for pod in self._pods.where("job", job.key))
        return [self._signals(pod).as_found(place) for pod, place in places if place != FOREIGN]

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        held = (pod for pod in self._pods.where("job", key) if names.FINALIZER in pod["metadata"].get("finalizers", ()))
        return [owner for owner in set(map(job_of, held)) if owner.uid]

    def _by_fingerprint(self, job: JobRef) -> dict[tuple[Place, str], str]:
        return {
            (self._naming.place_of(job, pod), fingerprint(pod["metadata"]["uid"])): pod["metadata"]["name"]
            for pod in self._pods.where("job", job.key)
        }

    async def _recorded(
        self, job: JobRef, entry: Recorded, name: str | None, pods: dict[str, Document]
    ) -> Document | None:
        """Takes the recorded pod out of `pods`. Only the server can say that it is gone."""
        if name in pods and fingerprint(pods[name]["metadata"]["uid"]) == entry.fingerprint:
            return pods.pop(name)
        if name and not self._absences.known(job, entry):
            pod = await self._cluster.api.get(PODS.path(job.namespace, name))
            if pod and fingerprint(pod["metadata"]["uid"]) == entry.fingerprint:
                return pod
        self._absences.note(job, entry)
        return None

    def _signals(self, pod: Document) -> PodSignals:
        return PodSignals(pod, self._nodes.get("", pod["spec"].get("nodeName", "")))

    async def _read(self, pod: Document, place: Place, search: Search) -> FoundPod:
        signals = self._signals(pod)
        found = signals.as_found(place)
        if found.object.unreachable_since and (search.fresh or signals.node is None):
            found = PodSignals(pod, await self._cluster.read(NODE_WATCH, "", found.object.nodes[0])).as_found(place)
        rank = found.object
        running = rank.started_at and not (rank.end or rank.unreachable_since)
        if search.activity and running and rank.submission is not None:
            return replace(found, object=replace(rank, active_at=await PodControl(self._cluster, rank).last_line_at()))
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


def _mark(entry: Recorded) -> tuple[Place, str]:
    return (entry.submission, entry.attempt, entry.rank), entry.fingerprint
