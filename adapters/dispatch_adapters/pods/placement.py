"""Where a pod may run, and how long it stays on a node that is not Ready."""

import math
from collections.abc import Sequence

from dispatch_operator.api.units import span
from dispatch_operator.core.port import Request
from dispatch_operator.kube.resources import Document

_STOCK_TOLERATION_SECONDS = 300


def restrict_nodes(spec: Document, *, avoid: Sequence[str] = (), pin: Sequence[str] = ()) -> None:
    demands = [("NotIn", node) for node in avoid] + [("In", node) for node in pin if node]
    if not demands:
        return
    required = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = required.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # Terms are alternatives, so the demands go into each.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        fields = term.setdefault("matchFields", [])
        fields += ({"key": "metadata.name", "operator": operator, "values": [node]} for operator, node in demands)


def outwait_eviction(spec: Document, request: Request) -> None:
    """Keeps Kubernetes from giving a node up before `nodeLostAfter` does."""
    seconds = math.ceil(span(request.resolved.node_lost_after).total_seconds())
    if seconds > _STOCK_TOLERATION_SECONDS:
        tolerations = spec.setdefault("tolerations", [])
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
            if all(toleration.get("key") != key for toleration in tolerations):
                tolerations.append(
                    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
                )
