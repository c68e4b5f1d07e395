"""Finds the Workload through which Kueue admits a pod, a pod group or a Kubeflow job."""

from collections.abc import Sequence

from dispatch_adapters.kubernetes.kueue.metadata import GROUP_LABEL, MANAGED_LABEL, OWNER_LABEL, QUEUE_LABEL
from dispatch_adapters.kubernetes.metadata import job_key
from dispatch_operator.backends import Wake
from dispatch_operator.kube.cache import Cache, Watch, presence_of
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document, Resource, only

WORKLOADS = Resource("kueue.x-k8s.io", "v1beta2", "workloads")
_UIDS_PER_SELECTOR = 50


def _trim_workload(workload: Document) -> Document:
    identity = ("namespace", "name", "uid", "resourceVersion")
    return {
        "metadata": only(workload["metadata"], *identity, "ownerReferences", "deletionTimestamp"),
        "spec": only(workload.get("spec", {}), "active", "queueName"),
        "status": only(workload.get("status", {}), "conditions", "admissionChecks", "schedulingStats"),
    }


# Kueue copies none of our labels to a Workload, so there is nothing to select by.
WORKLOAD_WATCH = Watch(
    WORKLOADS,
    trim=_trim_workload,
    indexes={"owner": lambda workload: [owner["uid"] for owner in workload["metadata"].get("ownerReferences", ())]},
    optional=True,
)
KUEUE_PRESENCE = presence_of(WORKLOADS)


class Workloads:
    def __init__(self, cluster: Cluster, wake: Wake, owners: Sequence[Cache]) -> None:
        """When a Workload changes, its owner is looked up in the caches `owners`, and that owner's job is woken."""
        self._cluster = cluster
        self._wake = wake
        self._owners = owners
        self._workloads = cluster.cache(WORKLOAD_WATCH)
        self._workloads.listen(self._changed)

    def of(self, owner: Document) -> Document | None:
        owned = self._workloads.where("owner", owner["metadata"]["uid"])
        return next((workload for workload in owned if "deletionTimestamp" not in workload["metadata"]), None)

    async def refresh(self, namespace: str, owners: Sequence[Document]) -> None:
        """Asks the server for the Workloads of the owners that are in a queue."""
        groups, uids = set(), []
        for owner in owners:
            labels = owner["metadata"].get("labels", {})
            if labels.keys() & {QUEUE_LABEL, MANAGED_LABEL} or self.of(owner):
                if group := labels.get(GROUP_LABEL):
                    groups.add(group)
                else:
                    uids.append(owner["metadata"]["uid"])
        for group in groups:
            await self._cluster.read(WORKLOAD_WATCH, namespace, group)
        for start in range(0, len(uids), _UIDS_PER_SELECTOR):
            chunk = uids[start : start + _UIDS_PER_SELECTOR]
            cached = [workload for uid in chunk for workload in self._workloads.where("owner", uid)]
            await self._cluster.refresh(WORKLOAD_WATCH, namespace, f"{OWNER_LABEL} in ({','.join(chunk)})", cached)

    def _changed(self, old: Document | None, new: Document | None) -> None:
        if workload := new or old:
            for reference in workload["metadata"].get("ownerReferences", ()):
                for cache in self._owners:
                    if owner := cache.get(workload["metadata"]["namespace"], reference["name"]):
                        self._wake(job_key(owner))
