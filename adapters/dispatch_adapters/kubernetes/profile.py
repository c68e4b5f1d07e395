"""The answers to the planner that hold for any job that runs in pods. Each adapter's profile extends them."""

from collections.abc import Collection, Mapping, Sequence
from typing import get_args

from dispatch_adapters.kubernetes.kueue.workloads import KUEUE_PRESENCE
from dispatch_adapters.kubernetes.manifests.autoscalers import eviction_notes
from dispatch_adapters.kubernetes.manifests.plain_pod import has_peers
from dispatch_adapters.kubernetes.manifests.validation import invalid_reasons, sample_pod
from dispatch_adapters.kubernetes.metadata import MAIN
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.model import Input
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.vocabulary import Capability, Support
from dispatch_operator.core import results
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster

_NO_GANG_NOTE = (
    "With neither gang nor queue, each rank starts as soon as it has a node. On a full cluster some may hold their "
    "nodes while the others get none, and a person is called after {limit}."
)
_MESSAGES_BYTES = 12 * 1024
"""The termination messages of a pod's containers share this equally."""
OWN_DNS_POLICIES = ("Default", "None")


class NoSettings(Input):
    """Neither adapter has any settings."""


class KubernetesProfile:
    outside = False
    extensions: Collection[str]
    pods_ready_note: str
    """The plan's warning about Kueue's waitForPodsReady, for a queued job of several ranks."""

    sample_pod = staticmethod(sample_pod)

    def __init__(self, cluster: Cluster | None = None) -> None:
        self._cluster = cluster
        self._no_kueue = why_unavailable(cluster, KUEUE_PRESENCE, "Kueue", "remove the queue")

    def capabilities(self) -> Mapping[Capability, Support]:
        table: dict[Capability, Support] = dict.fromkeys(get_args(Capability), "Yes")
        # Logs are lost with the pod or its node, unless the cluster ships them elsewhere.
        return table | {"Queue": "No" if self._no_kueue else "Yes", "OutputRetained": "Unknown"}

    def invalid(self, spec: JobSpec, resolved: Resolved) -> str | None:
        return next(invalid_reasons(spec, resolved), None)

    def unsupported(self, spec: JobSpec, resolved: Resolved) -> str | None:
        if spec.checkpoint and spec.checkpoint.path:
            return (
                "spec.checkpoint.path: pods keep checkpoints on a volume or in a bucket; use claimName, volume or url"
            )
        if spec.gang and resolved.queue:
            return f"spec.gang: in the queue {resolved.queue}, Kueue admits all ranks together; remove one of the two"
        if resolved.queue and self._no_kueue:
            return f"spec.queue needs the capability Queue, which is No: {self._no_kueue}"
        return None

    def notes(self, spec: JobSpec, resolved: Resolved) -> Sequence[str]:
        notes = [offline_note("Kueue")] if resolved.queue and self._cluster is None else []
        if resolved.queue and has_peers(spec):
            notes.append(self.pods_ready_note)
        elif has_peers(spec) and not spec.gang:
            notes.append(_NO_GANG_NOTE.format(limit=resolved.launch_limit))
        pod = (spec.pod or {}).get("spec", {})
        names = {MAIN, *(one["name"] for key in ("containers", "initContainers") for one in pod.get(key, ()))}
        if (room := _MESSAGES_BYTES // (len(names) + bool(spec.gang))) < results.MAX_BYTES and not spec.report:
            notes.append(f"With so many containers, the kubelet cuts a result at {room:,} bytes.")
        policy = pod.get("dnsPolicy")
        if has_peers(spec) and policy in OWN_DNS_POLICIES:
            notes.append(dns_note(f"spec.pod sets dnsPolicy: {policy}"))
        return [*notes, *eviction_notes(spec)]

    def weakened(self, spec: JobSpec) -> str | None:
        return None

    def support(self, rules: Sequence[Rule]) -> Sequence[Support]:
        return ["No" if rule.action == "requeue" else "Yes" for rule in rules]

    def offer(self, spec: JobSpec) -> Sequence[int]:
        return ()


def why_unavailable(cluster: Cluster | None, watch: Watch, product: str, otherwise: str) -> str | None:
    """Why the watched kind cannot be used, and what to do about it. With no cluster to ask, we assume that it can."""
    kind = f"{watch.resource.plural}.{watch.resource.group}/{watch.resource.version}"
    match cluster.cache(watch).lack if cluster else None:
        case "absent":
            return f"{product} is not installed (the cluster has no {kind}); install it, or {otherwise}"
        case "forbidden":
            return f"this account may not list {kind}; have an administrator allow it, or {otherwise}"
        case "failing":
            return f"the API server fails to list {kind}; have an administrator mend {product}, or {otherwise}"
        case None:
            return None


def offline_note(what: str) -> str:
    return f"No cluster was asked: this plan assumes that it has {what}."


def dns_note(why: str) -> str:
    return f"DISPATCH_LEADER may not resolve, because {why}. With dnsPolicy: ClusterFirstWithHostNet it does."
