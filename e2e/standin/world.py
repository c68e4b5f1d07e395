"""The stand-in's reads and writes. Every write is conditional, so a stale cache only costs a retry."""

from datetime import UTC, datetime

from dispatch_operator.kube.api import MERGE_PATCH
from dispatch_operator.kube.cache import Watch, name_of
from dispatch_operator.kube.resources import PODS, Resource

KUEUE = "kueue.x-k8s.io"
TRAINER = "trainer.kubeflow.org"
TRAIN_JOBS = Watch(Resource(TRAINER, "v1alpha1", "trainjobs"), optional=True)
BATCH_JOBS = Watch(Resource("batch", "v1", "jobs"), "jobset.sigs.k8s.io/jobset-name", optional=True)
PYTORCH_JOBS = Watch(Resource("kubeflow.org", "v1", "pytorchjobs"), optional=True)
PYTORCH_PODS = Watch(PODS, "training.kubeflow.org/job-name", optional=True)
QUEUED_PODS = Watch(PODS, f"{KUEUE}/managed", optional=True)
WORKLOADS = Watch(Resource(KUEUE, "v1beta2", "workloads"), optional=True)
LOCAL_QUEUES = Watch(Resource(KUEUE, "v1beta2", "localqueues"), optional=True)
CLUSTER_QUEUES = Watch(Resource(KUEUE, "v1beta2", "clusterqueues", namespaced=False), optional=True)
WATCHES = (TRAIN_JOBS, BATCH_JOBS, PYTORCH_JOBS, PYTORCH_PODS, QUEUED_PODS, WORKLOADS, LOCAL_QUEUES, CLUSTER_QUEUES)


class World:
    def __init__(self, cluster, namespaces):
        self.cluster, self.namespaces = cluster, namespaces

    def all(self, watch):
        return [one for one in self.cluster.cache(watch).all() if name_of(one)[0] in self.namespaces]

    def get(self, watch, namespace, name):
        return self.cluster.cache(watch).get(namespace, name)

    def owned_by(self, watch, *owners):
        uids = {owner["metadata"]["uid"] for owner in owners}
        return [one for one in self.all(watch) if uids & {o["uid"] for o in one["metadata"].get("ownerReferences", ())}]

    async def create(self, watch, namespace, body):
        self.cluster.cache(watch).put(await self.cluster.api.call("POST", watch.resource.path(namespace), body))

    async def patch(self, watch, document, patch, part=""):
        version = {"resourceVersion": document["metadata"]["resourceVersion"]}
        patch = patch | {"metadata": patch.get("metadata", {}) | version}
        path = watch.resource.path(*name_of(document)) + part
        changed = await self.cluster.api.call("PATCH", path, patch, content_type=MERGE_PATCH)
        self.cluster.cache(watch).put(changed)
        return changed

    async def delete(self, watch, document):
        if not deleting(document):
            options = {"preconditions": {"uid": document["metadata"]["uid"]}}
            await self.cluster.api.call("DELETE", watch.resource.path(*name_of(document)), options)

    async def set_conditions(self, watch, document, *changes, **status):
        """Sets conditions, each given as type, status, reason and message, if that changes any."""
        conditions = {c["type"]: c for c in document.get("status", {}).get("conditions", ())}
        before, now = dict(conditions), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        for kind, true, reason, message in changes:
            old = conditions.get(kind, {})
            since = old["lastTransitionTime"] if old.get("status") == str(true) else now
            new = {"type": kind, "status": str(true), "reason": reason, "message": message}
            conditions[kind] = new | {"lastTransitionTime": since}
        if conditions == before:
            return document
        return await self.patch(watch, document, {"status": status | {"conditions": [*conditions.values()]}}, "/status")


def condition(document, kind):
    """The condition, if it is true."""
    conditions = document.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def finished(document):
    return any(condition(document, kind) for kind in ("Complete", "Succeeded", "Failed"))


def deleting(document):
    return "deletionTimestamp" in document["metadata"]


def phase(pod):
    return pod.get("status", {}).get("phase")


def reference(document, api_version, kind, *, controller=True):
    metadata = document["metadata"]
    return {"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"]} | (
        {"controller": True} if controller else {}
    )
