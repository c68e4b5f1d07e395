"""Keeps node autoscalers from evicting a rank to save a node."""

from dispatch_operator.api.job import JobSpec
from dispatch_operator.kube.resources import Document

_KARPENTER = "karpenter.sh/do-not-disrupt"
_PROTECTIONS = {_KARPENTER: "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def protect_from_scale_down(pod: Document) -> None:
    annotations = pod["metadata"]["annotations"] = _PROTECTIONS | pod["metadata"]["annotations"]
    # Karpenter takes only "true" or a duration. It ignores "false", but with a warning Event.
    if annotations[_KARPENTER] == "false":
        del annotations[_KARPENTER]


def eviction_notes(spec: JobSpec) -> list[str]:
    """Any other value lifts the protection, so the plan shows a misspelt one too."""
    own = (spec.pod or {}).get("metadata", {}).get("annotations", {})
    return [
        f"An autoscaler may evict a rank to save a node, because spec.pod does not leave {key} at {value}."
        for key, value in _PROTECTIONS.items()
        if own.get(key, value) != value
    ]
