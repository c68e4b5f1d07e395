"""Plain pods under Kueue: why one waits, why it was evicted, and when it keeps Kueue from freeing quota."""

from collections.abc import Sequence
from dataclasses import replace

from dispatch_adapters.kubernetes.conditions import condition_of, time_of
from dispatch_adapters.kubernetes.kueue.metadata import KUEUE_GATE, MANAGED_LABEL, QUEUE_LABEL
from dispatch_adapters.kubernetes.kueue.signals import WorkloadSignals, eviction_end, with_queue_status
from dispatch_adapters.kubernetes.pod.signals import FoundPod
from dispatch_adapters.kubernetes.pod.state import scheduling_gates
from dispatch_operator.core.port import End, Object
from dispatch_operator.kube.resources import Document

_UNMANAGED = (
    "Kueue did not take the pod, which would run outside its queue; "
    "have an administrator enable Kueue's pod integration for this namespace, or remove spec.queue"
)


def bypasses_queue(pod: Document) -> bool:
    labels = pod["metadata"].get("labels", {})
    return QUEUE_LABEL in labels and MANAGED_LABEL not in labels


def with_kueue_status(pod: FoundPod, workload: Document | None, peers: Sequence[Object]) -> Object:
    """The pod's object, with what Kueue says about it. `peers` are all the pods of its attempt."""
    found = pod.object
    if found.gated and found.end is None and bypasses_queue(pod.document):
        return replace(found, end=End("launch-failed", detail=_UNMANAGED))
    if found.end is None and KUEUE_GATE in scheduling_gates(pod.document):
        return with_queue_status(found, workload, time_of(pod.document["metadata"]["creationTimestamp"]))
    target = condition_of(pod.document, "TerminationTarget")
    if found.end and pod.deleted_without_reason and target.get("status") == "True":
        reason = target.get("reason", "").removeprefix("WorkloadEvictedDueTo")
        at = time_of(target["lastTransitionTime"])
        end = eviction_end(reason, target.get("message", ""), at, all_placed=all(peer.nodes for peer in peers))
        found = replace(found, end=replace(end, exit_code=found.end.exit_code))
    return replace(found, retained=True) if workload and blocks_quota(found, workload, peers) else found


def blocks_quota(found: Object, workload: Document, peers: Sequence[Object]) -> bool:
    """Whether we must delete this stopping pod's Workload to free its quota.

    Kueue frees quota once every pod has ended. A pod on a dead node never ends, and for pods that never got a node
    the quota is freed late. Deleting the Workload makes Kueue delete the ended pods too, with their logs, so we do it
    only in those two cases.
    """
    if not found.stopping or WorkloadSignals(workload).finished_at:
        return False
    stuck = found.unreachable_since is not None or not any(peer.nodes for peer in peers)
    return stuck and _owned_only_by(workload, found, peers)


def _owned_only_by(workload: Document, found: Object, peers: Sequence[Object]) -> bool:
    """Whether every owner of the Workload is a pod of this attempt.

    An owner that is already gone is recognised by its name, which differs from this pod's only in the rank.
    """
    uids = {peer.name.partition("/")[2]: peer.uid for peer in peers}
    attempt = found.name.partition("/")[2].rpartition("-")[0]
    return all(
        (owner["kind"], owner["name"].rpartition("-")[0]) == ("Pod", attempt)
        and uids.get(owner["name"], owner["uid"]) == owner["uid"]
        for owner in workload["metadata"]["ownerReferences"]
    )
