"""What is cached of pods, nodes and Kueue's Workloads: only what the signals are read from."""

from dispatch_operator.api.names import GROUP, JOB_LABEL, MAIN_ANNOTATION
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.cache import Watch, presence_of
from dispatch_operator.kube.resources import NODES, PODS, Document, Resource, only

WORKLOADS = Resource("kueue.x-k8s.io", "v1beta2", "workloads")

ADMISSION_GATES = "kueue.x-k8s.io/admission-gated-by"
JOB_NAME = f"{GROUP}/job-name"
"""An annotation, since the label cannot hold a long name."""
REPORTS = f"{GROUP}/reports"
"""Present if that container's termination message is its report."""
_POD_CONDITIONS = ("PodScheduled", "DisruptionTarget", "TerminationTarget")


def job_key(document: Document) -> JobKey:
    return document["metadata"]["namespace"], document["metadata"].get("labels", {}).get(JOB_LABEL, "")


def _trim_pod(pod: Document) -> Document:
    annotations = only(pod["metadata"].get("annotations", {}), ADMISSION_GATES, JOB_NAME, MAIN_ANNOTATION, REPORTS)
    spec = only(pod["spec"], "nodeName", "schedulingGates", "activeDeadlineSeconds", "restartPolicy")
    spec["initContainers"] = [only(c, "name", "restartPolicy") for c in pod["spec"].get("initContainers", ())]
    told = pod.get("status", {})
    status = only(told, "phase", "reason", "message", "startTime", "observedGeneration")
    status["conditions"] = [c for c in told.get("conditions", ()) if c["type"] in _POD_CONDITIONS]
    for containers in ("initContainerStatuses", "containerStatuses"):
        status[containers] = [only(c, "name", "state", "lastState") for c in told.get(containers, ())]
    return {"metadata": pod["metadata"] | {"annotations": annotations}, "spec": spec, "status": status}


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
