"""The JSON patch that opens a parent, and the one that is applied to each of its pods as that pod is opened."""

import copy
from datetime import UTC, datetime

from dispatch_adapters.kubeflow.kinds import OPENED_AT, SAME_NODES
from dispatch_adapters.kubeflow.signals import AttemptSignals
from dispatch_adapters.kubernetes.kueue.metadata import remove_admission_gate
from dispatch_adapters.kubernetes.manifests.template import restrict_nodes
from dispatch_adapters.kubernetes.metadata import DEADLINE_SECONDS
from dispatch_operator.api.names import FINALIZER, RANK_LABEL
from dispatch_operator.kube.handle import pointer
from dispatch_operator.kube.resources import Document


def for_parent(signals: AttemptSignals) -> list[Document]:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    edits = [*remove_admission_gate(signals.parent), _add(pointer("metadata", "annotations", OPENED_AT), now)]
    # In a queue only Kueue may start it. If Kueue never does, launchLimit ends the wait.
    return edits if signals.queued else [*edits, _add(signals.kind.suspend, False)]


def for_pod(pod: Document, rank: int, parent: Document) -> list[Document]:
    """Adds what a plain pod is created with, but Kubeflow's template cannot set.

    `pod` must be the whole document from the server, not the cache's trimmed copy.
    """
    metadata, annotations = pod["metadata"], parent["metadata"].get("annotations", {})
    edits = [
        {"op": "test", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
        _add("/metadata/finalizers", [*metadata.get("finalizers", ()), FINALIZER]),
        _add(pointer("metadata", "labels", RANK_LABEL), str(rank)),
    ]
    if (seconds := annotations.get(DEADLINE_SECONDS, "")).isdecimal() and "activeDeadlineSeconds" not in pod["spec"]:
        edits.append(_add("/spec/activeDeadlineSeconds", int(seconds)))
    pinned = {"affinity": copy.deepcopy(pod["spec"].get("affinity", {}))}
    if any(node := annotations.get(SAME_NODES, "").split(",")[rank : rank + 1]):
        restrict_nodes(pinned, pin=node)
        edits.append(_add("/spec/affinity", pinned["affinity"]))
    return edits


def _add(path: str, value: object) -> Document:
    return {"op": "add", "path": path, "value": value}
