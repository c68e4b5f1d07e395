"""Finds a job's pods, and wakes the job when one of them, or its node, changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from dispatch_adapters.kubernetes.conditions import condition_of
from dispatch_adapters.kubernetes.events import Events
from dispatch_adapters.kubernetes.metadata import FOREIGN, Place, belongs_to_other_job, job_key, job_of
from dispatch_adapters.kubernetes.pod.activity import last_output_at
from dispatch_adapters.kubernetes.pod.history import Histories, events_of, obstacle
from dispatch_adapters.kubernetes.pod.signals import FoundPod, PodSignals
from dispatch_adapters.kubernetes.pod.state import PodState
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api import names
from dispatch_operator.backends import Wake
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import JobKey, JobRef, NodeNews, Object, Recorded, Search
from dispatch_operator.kube.cache import name_of, was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.node_leases import FORBIDDEN, Interest
from dispatch_operator.kube.resources import PODS, Document, only

_ACTIVITY_SECONDS = 5
MAX_GONE_OBJECTS = 10_000
_MAX_DELETED_NODES = 1_000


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
        self._deleted_while_ill: BoundedDict[str, Document] = BoundedDict(_MAX_DELETED_NODES)
        self.events = Events(cluster.api, wake)
        self._histories = Histories(self.events)
        self._pods, self._nodes = cluster.cache(POD_WATCH), cluster.cache(NODE_WATCH)
        self._pods.listen(self._pod_changed)
        self._nodes.listen(self._node_changed)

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
        for node in self._uncached_nodes(search, found) if search.fresh else ():
            await self._cluster.read(NODE_WATCH, "", node)
        await self._listen_to_nodes(job, found, search)
        found = [self._with_silence(job, pod) for pod in found]
        found = [await self._with_activity(pod, search) for pod in found] if search.activity else found
        return await self._with_obstacles(job, found, search), gone

    def node_news(self, search: Search, pods: Sequence[FoundPod]) -> NodeNews:
        leases = self._cluster.leases
        return NodeNews(
            back=[node for node in search.silent_nodes if leases.is_back(node) and self._nodes.get("", node)],
            unheard=FORBIDDEN if search.silent_after and leases.forbidden else None,
            outage_ended_at=self._cluster.outages.last_ended_at,
            gone=self._uncached_nodes(search, pods),
        )

    def _uncached_nodes(self, search: Search, pods: Sequence[FoundPod]) -> set[str]:
        nodes = {*search.named_nodes, *(node for pod in pods for node in pod.object.nodes)}
        return {node for node in nodes if not self._nodes.get("", node)}

    def cached(self, job: JobRef) -> list[FoundPod]:
        """The job's own pods as the cache has them. The server is not asked."""
        places = ((pod, self._naming.place_of(job, pod)) for pod in self._pods.where("job", job.key))
        own = (self._signals(pod).as_found(place) for pod, place in places if place != FOREIGN)
        return [self._with_silence(job, pod) for pod in own]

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
        node = self._nodes.get("", pod["spec"].get("nodeName", ""))
        return PodSignals(pod, node, self._histories.of(pod["metadata"]["uid"]))

    async def _read(self, pod: Document, place: Place, search: Search) -> FoundPod:
        signals = self._signals(pod)
        found = signals.as_found(place)
        if found.object.unreachable_since and (search.fresh or signals.node is None):
            node = await self._cluster.read(NODE_WATCH, "", found.object.nodes[0])
            found = replace(signals, node=node).as_found(place)
        return replace(found, object=self._with_health(found))

    async def _listen_to_nodes(self, job: JobRef, pods: Sequence[FoundPod], search: Search) -> None:
        if search.silent_after is None:
            return  # It may be a search for something else, such as output, so the job's interest stands.
        leases, alive = self._cluster.leases, [pod.object for pod in pods if pod.object.alive]
        if not (alive or search.silent_nodes):
            leases.follow(job.uid, None)
            return
        nodes, wake = {node for rank in alive for node in rank.nodes}, partial(self._wake, job.key)
        leases.follow(job.uid, Interest(search.silent_after.total_seconds(), nodes, search.silent_nodes, wake))
        confirmed: set[str] = set()
        # Another node may fall due while one is read.
        while search.fresh and (node := next((n for n in nodes - confirmed if leases.silent_since(job.uid, n)), None)):
            await leases.confirm(node)
            confirmed.add(node)

    def _with_silence(self, job: JobRef, pod: FoundPod) -> FoundPod:
        rank = pod.object
        if not (rank.alive and rank.nodes and (since := self._cluster.leases.silent_since(job.uid, rank.nodes[0]))):
            return pod
        return replace(pod, object=replace(rank, silent_since=since, unreachable_since=rank.unreachable_since or since))

    async def _with_activity(self, found: FoundPod, search: Search) -> FoundPod:
        rank = found.object
        running = rank.started_at and not (rank.end or rank.unreachable_since)
        if running and rank.submission is not None:
            # A cut-off kubelet never answers, and to wait for it would put off the verdict on its node.
            at = await last_output_at(self._cluster.api, found, _ACTIVITY_SECONDS if search.silent_after else None)
            return replace(found, object=replace(rank, active_at=at))
        return found

    def _with_health(self, pod: FoundPod) -> Object:
        """A repair may delete the node, and bring a new one under its name. Only the one that ran the pod counts."""
        for name in pod.object.nodes:
            for node in filter(None, (self._nodes.get("", name), self._deleted_while_ill.get(name))):
                if not PodState(pod.document, node).node_gone:
                    words = self._cluster.node_health.of_node(node)
                    return replace(pod.object, unhealthy=((name, words),)) if words else pod.object
        return pod.object

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._histories.forget(old["metadata"]["uid"])
            if exited_at := PodState(old).main_ended_at:
                self._exits[job_key(old), fingerprint(old["metadata"]["uid"])] = exited_at
        if new:
            self._histories.note(self._signals(new))
        for pod in filter(None, (old, new)):
            self._wake(job_key(pod))

    def _node_changed(self, old: Document | None, new: Document | None) -> None:
        if old and new and _readiness(old) == _readiness(new):
            return
        if old and was_deleted(old, new) and self._cluster.node_health.of_node(old):
            self._deleted_while_ill[old["metadata"]["name"]] = old
        for node in filter(None, (old, new)):
            for pod in self._pods.where("node", node["metadata"]["name"]):
                self._wake(job_key(pod))
        # A pod that waits may name the node. The cache does not keep its affinity, but a first attempt names none.
        for pod in self._pods.where("node", None) if old and not new else ():
            labels = pod["metadata"]["labels"]
            if (labels.get(names.SUBMISSION_LABEL), labels.get(names.ATTEMPT_LABEL)) != ("1", "1"):
                self._wake(job_key(pod))


def _readiness(node: Document) -> tuple[str, Document]:
    """A mark of ill health ends no job by itself, so it wakes none."""
    return node["metadata"]["uid"], only(condition_of(node, "Ready"), "status", "lastTransitionTime")


def _place_and_fingerprint(entry: Recorded) -> tuple[Place, str]:
    return (entry.submission, entry.attempt, entry.rank), entry.fingerprint
