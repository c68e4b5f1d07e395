"""The labels and annotations that Kueue reads on an object: its queue, priority, pod group and admission gates."""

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
"""Gives the UID of a Workload's owner. The Workload of a pod group does not have it."""
MANAGED_LABEL = f"{KUEUE_PREFIX}managed"
KUEUE_GATE = f"{KUEUE_PREFIX}admission"
"""A scheduling gate. Kueue's webhook puts it, and MANAGED_LABEL, on each pod that Kueue manages."""


def queue_labels(request: Request) -> dict[str, str]:
    queue, priority = request.resolved.queue, request.spec.priority
    return {QUEUE_LABEL: queue} | ({PRIORITY_LABEL: priority} if priority else {}) if queue else {}


def group_metadata(request: Request, name: str) -> Document:
    """Makes Kueue admit the pods together.

    It is set even if the job names no queue, because a LocalQueue named `default` may still take the pods.
    """
    annotations = {
        f"{KUEUE_PREFIX}pod-group-total-count": str(request.spec.nodes),
        f"{KUEUE_PREFIX}retriable-in-group": "false",
    }
    if request.same_nodes:
        # Kueue would count each pinned rank as a role of its own, and allows only a few.
        annotations[f"{KUEUE_PREFIX}role-hash"] = "rank"
    return {"labels": {GROUP_LABEL: name}, "annotations": annotations}


def admission_gates(document: Document) -> list[str]:
    entries = document["metadata"].get("annotations", {}).get(ADMISSION_GATES, "").split(",")
    return [entry.strip() for entry in entries if entry.strip()]


def other_admission_gates(document: Document) -> list[str]:
    return [entry for entry in admission_gates(document) if entry != GATE]


def remove_admission_gate(document: Document) -> list[Document]:
    """The JSON patch that removes our admission gate. The server rejects it if someone else also has one."""
    if GATE not in admission_gates(document):
        return []
    path = pointer("metadata", "annotations", ADMISSION_GATES)
    expected = GATE if other_admission_gates(document) else document["metadata"]["annotations"][ADMISSION_GATES]
    return [{"op": "test", "path": path, "value": expected}, {"op": "remove", "path": path}]
