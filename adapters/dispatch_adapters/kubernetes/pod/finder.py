"""Finds a job's pods, and wakes the job when one of them changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from dispatch_adapters.kubernetes.events import Events
from dispatch_adapters.kubernetes.metadata import FOREIGN, Place, belongs_to_other_job, job_key, job_of
from dispatch_adapters.kubernetes.pod.activity import last_output_at
from dispatch_adapters.kubernetes.pod.history import Histories, events_of, obstacle
from dispatch_adapters.kubernetes.pod.nodes import Nodes
from dispatch_adapters.kubernetes.pod.signals import FoundPod, PodSignals
from dispatch_adapters.kubernetes.pod.state import PodState
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api import names
from dispatch_operator.backends import Wake
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import JobKey, JobRef, Recorded, Search
from dispatch_operator.kube.cache import name_of, was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import PODS, Document

_ACTIVITY_SECONDS = 5
MAX_GONE_OBJECTS = 10_000


@dataclass(frozen=True)
class PodNaming:
    """How one adapter gets from a pod to its place, and from an entry in the record to the pod's name."""

    place_of: Callable[[JobRef, Document], Place]
    name_of: Callable[[JobRef, Recorded], str | None]


class PodFinder:
    def __init__(self, cluster: Cluster, wake: Wake, naming: PodNaming) -> None:
        self._cluster = cluster
        self._wake = wake
        self._naming = naming
        self._gone: BoundedDict[tuple[str, Recorded], None] = BoundedDict(MAX_GONE_OBJECTS)
        """With the job's UID, the pods that the server has said are gone. A UID never comes back, so we ask once."""
        self._exits: BoundedDict[tuple[JobKey, str], datetime] = BoundedDict(MAX_GONE_OBJECTS)
        """When the main container of each deleted pod exited. A pod goes too soon after that for a job to see it."""
        self.events = Events(cluster.api, wake)
        self._histories = Histories(self.events)
        self.nodes = Nodes(cluster, wake)
        self._pods = cluster.cache(POD_WATCH)
        self._pods.listen(self._pod_changed)

    async def find(self, job: JobRef, search: Search) -> tuple[list[FoundPod], list[Recorded]]:
        """The job's pods, foreign ones included, and the recorded ranks whose pods are gone."""
        entries = {entry: self._naming.name_of(job, entry) for entry in search.recorded if entry.rank is not None}
        unnamed = [entry for entry, name in entries.items() if name is None and (job.uid, entry) not in self._gone]
        listed = self._by_fingerprint(job) if unnamed else {}
        if search.fresh or any(_place_and_fingerprint(entry) not in listed for entry in unnamed):
            selector = f"{names.JOB_LABEL}={job.key[1]}"
            await self._cluster.refresh(POD_WATCH, job.namespace, selector, self._pods.where("job", job.key))
            listed = self._by_fingerprint(job) if unnamed else {}
        pods = {pod["metadata"]["name"]: pod for pod in self._pods.where("job", job.key)}
        placed: list[tuple[Document, Place]] = []
        gone = []
        for entry, name in entries.items():
            # The recorded UID proves that the pod is ours, even if its labels were changed.
            if pod := await self._recorded(job, entry, name or listed.get(_place_and_fingerprint(entry)), pods):
                placed.append((pod, _place_and_fingerprint(entry)[0]))
            else:
                gone.append(replace(entry, exited_at=self._exits.get((job.key, entry.fingerprint))))
        placed = await self._with_histories(placed, search)
        placed += (
            (pod, self._naming.place_of(job, pod)) for pod in pods.values() if not belongs_to_other_job(job, pod)
        )
        found = [await self._read(pod, place, search) for pod, place in placed]
        if search.fresh:
            await self.nodes.confirm_gone(search, found)
        await self.nodes.follow_leases(job, found, search)
        found = [self.nodes.with_silence(job, pod) for pod in found]
        found = [await self._with_activity(pod, search) for pod in found] if search.activity else found
        return await self._with_obstacles(job, found, search), gone

    def cached(self, job: JobRef) -> list[FoundPod]:
        """The job's own pods as the cache has them. The server is not asked."""
        places = ((pod, self._naming.place_of(job, pod)) for pod in self._pods.where("job", job.key))
        own = (self._signals(pod).as_found(place) for pod, place in places if place != FOREIGN)
        return [self.nodes.with_silence(job, pod) for pod in own]

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        held = (pod for pod in self._pods.where("job", key) if names.FINALIZER in pod["metadata"].get("finalizers", ()))
        return [owner for owner in set(map(job_of, held)) if owner.uid]

    def is_unfinished_pod_of(self, job: JobRef, pod: Document) -> bool:
        return self._naming.place_of(job, pod) != FOREIGN and not PodState(pod).terminal

    def _by_fingerprint(self, job: JobRef) -> dict[tuple[Place, str], str]:
        return {
            (self._naming.place_of(job, pod), fingerprint(pod["metadata"]["uid"])): pod["metadata"]["name"]
            for pod in self._pods.where("job", job.key)
        }

    async def _recorded(
        self, job: JobRef, entry: Recorded, name: str | None, pods: dict[str, Document]
    ) -> Document | None:
        """Takes the recorded pod out of `pods`. If it is not there, asks the server, since the cache may lag."""
        if name in pods and fingerprint(pods[name]["metadata"]["uid"]) == entry.fingerprint:
            return pods.pop(name)
        if name and (job.uid, entry) not in self._gone:
            pod = await self._cluster.api.get(PODS.path(job.namespace, name))
            if pod and fingerprint(pod["metadata"]["uid"]) == entry.fingerprint:
                return pod
        self._gone[job.uid, entry] = None
        return None

    async def _with_histories(self, pods: list[tuple[Document, Place]], search: Search) -> list[tuple[Document, Place]]:
        """Reads the histories that are needed. That takes a moment, in which those pods' status may say more."""
        read = await self._histories.read([self._signals(pod) for pod, _ in pods], execution_started=search.started)
        return [(self._latest(pod) if pod["metadata"]["uid"] in read else pod, place) for pod, place in pods]

    def _latest(self, pod: Document) -> Document:
        cached = self._pods.get(*name_of(pod))
        return cached if cached and cached["metadata"]["uid"] == pod["metadata"]["uid"] else pod

    async def _with_obstacles(self, job: JobRef, pods: list[FoundPod], search: Search) -> list[FoundPod]:
        silent = (pod for pod in pods if pod.object.submission is not None and not pod.object.waiting)
        held_up = {pod.object.uid: pod for pod in silent if self._signals(pod.document).may_be_obstructed}
        if (since := min(filter(None, (pod.object.placed_at for pod in held_up.values())), default=None)) is None:
            return pods
        listing = await self.events.poll(job.key, since, fresh=search.fresh)
        for uid, pod in held_up.items():
            signals = self._signals(pod.document)
            waiting = obstacle(signals, events_of(signals, listing))
            held_up[uid] = replace(pod, object=replace(pod.object, waiting=waiting))
        return [held_up.get(pod.object.uid, pod) for pod in pods]

    def _signals(self, pod: Document) -> PodSignals:
        return PodSignals(pod, self.nodes.of(pod), self._histories.of(pod["metadata"]["uid"]))

    async def _read(self, pod: Document, place: Place, search: Search) -> FoundPod:
        signals = self._signals(pod)
        found = signals.as_found(place)
        if found.object.unreachable_since and (search.fresh or signals.node is None):
            node = await self._cluster.read(NODE_WATCH, "", found.object.nodes[0])
            found = replace(signals, node=node).as_found(place)
        return replace(found, object=self.nodes.with_health(found))

    async def _with_activity(self, found: FoundPod, search: Search) -> FoundPod:
        rank = found.object
        running = rank.started_at and not (rank.end or rank.unreachable_since)
        if running and rank.submission is not None:
            # A cut-off kubelet never answers, and to wait for it would put off the verdict on its node.
            at = await last_output_at(self._cluster.api, found, _ACTIVITY_SECONDS if search.silent_after else None)
            return replace(found, object=replace(rank, active_at=at))
        return found

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._histories.forget(old["metadata"]["uid"])
            if exited_at := PodState(old).main_ended_at:
                self._exits[job_key(old), fingerprint(old["metadata"]["uid"])] = exited_at
        if new:
            self._histories.note(self._signals(new))
        for pod in filter(None, (old, new)):
            self._wake(job_key(pod))


def _place_and_fingerprint(entry: Recorded) -> tuple[Place, str]:
    return (entry.submission, entry.attempt, entry.rank), entry.fingerprint
