"""Follows the nodes of pods: their silence, their marks of ill health and their removal. It wakes the jobs on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dispatch_adapters.kubernetes.conditions import condition_of
from dispatch_adapters.kubernetes.metadata import job_key
from dispatch_adapters.kubernetes.pod.signals import FoundPod
from dispatch_adapters.kubernetes.pod.state import PodState
from dispatch_adapters.kubernetes.pod.watches import NODE_WATCH, POD_WATCH
from dispatch_operator.api import names
from dispatch_operator.backends import Wake
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.core.port import JobRef, NodeNews, Object, Search
from dispatch_operator.kube.cache import was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.node_leases import FORBIDDEN, Interest
from dispatch_operator.kube.resources import Document, only

_MAX_DELETED_NODES = 1_000


class Nodes:
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._cluster = cluster
        self._wake = wake
        self._deleted_while_ill: BoundedDict[str, Document] = BoundedDict(_MAX_DELETED_NODES)
        self._pods, self._nodes = cluster.cache(POD_WATCH), cluster.cache(NODE_WATCH)
        self._nodes.listen(self._changed)

    def of(self, pod: Document) -> Document | None:
        return self._nodes.get("", pod["spec"].get("nodeName", ""))

    async def confirm_gone(self, search: Search, pods: Sequence[FoundPod]) -> None:
        for node in self._uncached(search, pods):
            await self._cluster.read(NODE_WATCH, "", node)

    async def follow_leases(self, job: JobRef, pods: Sequence[FoundPod], search: Search) -> None:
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

    def with_silence(self, job: JobRef, pod: FoundPod) -> FoundPod:
        rank = pod.object
        if not (rank.alive and rank.nodes and (since := self._cluster.leases.silent_since(job.uid, rank.nodes[0]))):
            return pod
        return replace(pod, object=replace(rank, silent_since=since, unreachable_since=rank.unreachable_since or since))

    def with_health(self, pod: FoundPod) -> Object:
        """A repair may delete the node, and bring a new one under its name. Only the one that ran the pod counts."""
        for name in pod.object.nodes:
            for node in filter(None, (self._nodes.get("", name), self._deleted_while_ill.get(name))):
                if not PodState(pod.document, node).node_gone:
                    words = self._cluster.node_health.of_node(node)
                    return replace(pod.object, unhealthy=((name, words),)) if words else pod.object
        return pod.object

    def news(self, search: Search, pods: Sequence[FoundPod]) -> NodeNews:
        leases = self._cluster.leases
        return NodeNews(
            back=[node for node in search.silent_nodes if leases.is_back(node) and self._nodes.get("", node)],
            unheard=FORBIDDEN if search.silent_after and leases.forbidden else None,
            outage_ended_at=self._cluster.outages.last_ended_at,
            gone=self._uncached(search, pods),
        )

    def _uncached(self, search: Search, pods: Sequence[FoundPod]) -> set[str]:
        nodes = {*search.named_nodes, *(node for pod in pods for node in pod.object.nodes)}
        return {node for node in nodes if not self._nodes.get("", node)}

    def _changed(self, old: Document | None, new: Document | None) -> None:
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
