"""What is written on an object for Kueue to read: its queue, its priority, its group and its admission gates."""

from dispatch_operator.api.names import GATE
from dispatch_operator.core.port import Request
from dispatch_operator.kube.handle import pointer
from dispatch_operator.kube.resources import Document

KUEUE_PREFIX = "kueue.x-k8s.io/"
ADMISSION_GATES = f"{KUEUE_PREFIX}admission-gated-by"
QUEUE_LABEL = f"{KUEUE_PREFIX}queue-name"
PRIORITY_LABEL = f"{KUEUE_PREFIX}priority-class"
GROUP_LABEL = f"{KUEUE_PREFIX}pod-group-name"
OWNER_LABEL = f"{KUEUE_PREFIX}job-uid"
"""On a Workload that is not a group's."""
MANAGED_LABEL = f"{KUEUE_PREFIX}managed"
KUEUE_GATE = f"{KUEUE_PREFIX}admission"
"""Kueue's webhook puts this and the label above on each pod that it manages."""


def queue_labels(request: Request) -> dict[str, str]:
    queue, priority = request.resolved.queue, request.spec.priority
    return {QUEUE_LABEL: queue} | ({PRIORITY_LABEL: priority} if priority else {}) if queue else {}


def group_metadata(request: Request, name: str) -> Document:
    """Has the pods admitted whole. It is set even with no queue, as a LocalQueue named `default` may take them."""
    annotations = {
        f"{KUEUE_PREFIX}pod-group-total-count": str(request.spec.nodes),
        f"{KUEUE_PREFIX}retriable-in-group": "false",
    }
    if request.same_nodes:
        # Kueue would count each pinned rank as a role of its own, and allows only a few.
        annotations[f"{KUEUE_PREFIX}role-hash"] = "rank"
    return {"labels": {GROUP_LABEL: name}, "annotations": annotations}


def holders(document: Document) -> list[str]:
    entries = document["metadata"].get("annotations", {}).get(ADMISSION_GATES, "").split(",")
    return [entry.strip() for entry in entries if entry.strip()]


def other_holders(document: Document) -> list[str]:
    return [entry for entry in holders(document) if entry != GATE]


def ungating(document: Document) -> list[Document]:
    """The JSON patch that removes our entry. It fails unless that is the only one."""
    if GATE not in holders(document):
        return []
    path = pointer("metadata", "annotations", ADMISSION_GATES)
    alone = GATE if other_holders(document) else document["metadata"]["annotations"][ADMISSION_GATES]
    return [{"op": "test", "path": path, "value": alone}, {"op": "remove", "path": path}]
