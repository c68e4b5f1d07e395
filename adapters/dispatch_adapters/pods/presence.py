"""Whether the cluster has Kueue or Kubeflow. With no cluster to ask, the plan assumes so, and says that it does."""

from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster


def lacking(cluster: Cluster | None, watch: Watch, product: str, otherwise: str) -> str | None:
    """Why this kind cannot be used, and what to do about it."""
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


def assumed(what: str) -> str:
    return f"No cluster was asked: this plan assumes that it has {what}."
