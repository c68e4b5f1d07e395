"""The edits that open a parent, and those that go with opening one of its pods."""

import copy
from datetime import UTC, datetime

from dispatch_adapters.kubeflow.kinds import BACKSTOP, OPENED_AT, SAME_NODES
from dispatch_adapters.kubeflow.signals import Family
from dispatch_adapters.kubernetes.kueue.metadata import ungating
from dispatch_adapters.kubernetes.manifests.template import restrict_nodes
from dispatch_operator.api.names import FINALIZER, RANK_LABEL
from dispatch_operator.kube.handle import pointer
from dispatch_operator.kube.resources import Document


def for_parent(family: Family) -> list[Document]:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    edits = [*ungating(family.parent), _set(pointer("metadata", "annotations", OPENED_AT), now)]
    # In a queue only Kueue may start it. If Kueue never does, launchLimit ends the wait.
    return edits if family.queued else [*edits, _set(family.kind.suspend, False)]


def for_pod(pod: Document, rank: int, parent: Document) -> list[Document]:
    """What a plain pod has from its creation, and no template of Kubeflow's can give. `pod` is untrimmed."""
    metadata, annotations = pod["metadata"], parent["metadata"].get("annotations", {})
    edits = [
        {"op": "test", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
        _set("/metadata/finalizers", [*metadata.get("finalizers", ()), FINALIZER]),
        _set(pointer("metadata", "labels", RANK_LABEL), str(rank)),
    ]
    if (seconds := annotations.get(BACKSTOP, "")).isdecimal() and "activeDeadlineSeconds" not in pod["spec"]:
        edits.append(_set("/spec/activeDeadlineSeconds", int(seconds)))
    pinned = {"affinity": copy.deepcopy(pod["spec"].get("affinity", {}))}
    if any(node := annotations.get(SAME_NODES, "").split(",")[rank : rank + 1]):
        restrict_nodes(pinned, pin=node)
        edits.append(_set("/spec/affinity", pinned["affinity"]))
    return edits


def _set(path: str, value: object) -> Document:
    return {"op": "add", "path": path, "value": value}
