"""What is cached of pods, nodes and Kueue's Workloads: only what the signals are read from."""

from dispatch_operator.api.names import GROUP, JOB_LABEL
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.cache import Watch, presence_of
from dispatch_operator.kube.resources import NODES, PODS, Document, Resource

WORKLOADS = Resource("kueue.x-k8s.io", "v1beta2", "workloads")

ADMISSION_GATES = "kueue.x-k8s.io/admission-gated-by"
JOB_NAME = f"{GROUP}/job-name"
"""An annotation, since the label cannot hold a long name."""
MAIN_NAME = f"{GROUP}/main"
"""The name of the rank's own container, where it cannot be `main`."""
REPORTS = f"{GROUP}/reports"
"""Present if that container's termination message is its report."""


def job_key(document: Document) -> JobKey:
    return document["metadata"]["namespace"], document["metadata"].get("labels", {}).get(JOB_LABEL, "")


def only(mapping: Document, *keys: str) -> Document:
    return {key: mapping[key] for key in keys if key in mapping}


def _trim_pod(pod: Document) -> Document:
    annotations = only(pod["metadata"].get("annotations", {}), ADMISSION_GATES, JOB_NAME, MAIN_NAME, REPORTS)
    spec = only(pod["spec"], "nodeName", "schedulingGates", "activeDeadlineSeconds", "restartPolicy")
    spec["initContainers"] = [only(c, "name", "restartPolicy") for c in pod["spec"].get("initContainers", ())]
    return {"metadata": pod["metadata"] | {"annotations": annotations}, "spec": spec, "status": pod.get("status", {})}


def _trim_node(node: Document) -> Document:
    conditions = node.get("status", {}).get("conditions", ())
    ready = [only(c, "type", "status", "lastTransitionTime") for c in conditions if c["type"] == "Ready"]
    metadata = only(node["metadata"], "name", "uid", "resourceVersion", "creationTimestamp")
    return {"metadata": metadata, "status": {"conditions": ready}}


def _trim_workload(workload: Document) -> Document:
    identity = ("namespace", "name", "uid", "resourceVersion")
    return {
        "metadata": only(workload["metadata"], *identity, "ownerReferences", "deletionTimestamp"),
        "spec": only(workload.get("spec", {}), "active", "queueName"),
        "status": only(workload.get("status", {}), "conditions", "admissionChecks", "schedulingStats"),
    }


POD_WATCH = Watch(
    PODS,
    selector=JOB_LABEL,
    trim=_trim_pod,
    indexes={"job": lambda pod: [job_key(pod)], "node": lambda pod: [pod["spec"].get("nodeName")]},
)
NODE_WATCH = Watch(NODES, trim=_trim_node)
# Kueue copies none of our labels to a Workload, so there is nothing to select by.
WORKLOAD_WATCH = Watch(
    WORKLOADS,
    trim=_trim_workload,
    indexes={"owner": lambda workload: [owner["uid"] for owner in workload["metadata"].get("ownerReferences", ())]},
    optional=True,
)
KUEUE_PRESENCE = presence_of(WORKLOADS)
