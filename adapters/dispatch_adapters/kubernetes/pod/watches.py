"""The watches on pods and nodes. Their caches keep only the fields that we read."""

from sys import intern

from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES
from dispatch_adapters.kubernetes.metadata import BARRIER, DEADLINE_SECONDS, JOB_NAME, REPORTS, job_key
from dispatch_operator.api.names import JOB_LABEL, MAIN_ANNOTATION
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.node_health import MAX_WORDS
from dispatch_operator.kube.resources import NODES, PODS, Document, only

_POD_FIELDS = ("nodeName", "schedulingGates", "activeDeadlineSeconds", "restartPolicy", "terminationGracePeriodSeconds")
_POD_ANNOTATIONS = (ADMISSION_GATES, BARRIER, DEADLINE_SECONDS, JOB_NAME, MAIN_ANNOTATION, REPORTS)
SANDBOX_READY = "PodReadyToStartContainers"
TERMINATION_LOG = "/dev/termination-log"
"""Where a container leaves its termination message, by default."""
PROBES = ("livenessProbe", "startupProbe")
PAUSE_BEFORE_TERM = 2
"""Seconds. Two, since a container's end can be recorded a moment after the kubelet has acted on it."""
_POD_CONDITIONS = ("PodScheduled", "DisruptionTarget", "TerminationTarget")
_CONTAINER_STATUS = ("name", "state", "lastState", "started", "restartCount")


def checks_of(container: Document) -> Document:
    """The fields, trimmed, that hold a check which makes the kubelet stop the container if it fails."""
    probes = {name: only(probe, "failureThreshold") for name, probe in only(container, *PROBES).items()}
    hooks: Document = {"postStart": {}} if "postStart" in container.get("lifecycle", {}) else {}
    if probes and pauses_before_term(container):
        hooks["preStop"] = container["lifecycle"]["preStop"]
    return probes | ({"lifecycle": hooks} if hooks else {})


def pauses_before_term(container: Document) -> bool:
    hook = container.get("lifecycle", {}).get("preStop", {})
    return bool(hook.get("sleep", {}).get("seconds", 0) >= PAUSE_BEFORE_TERM)


def moved_message(container: Document) -> Document:
    """The field terminationMessagePath, if it is not the default."""
    path = container.get("terminationMessagePath", TERMINATION_LOG)
    return {} if path == TERMINATION_LOG else {"terminationMessagePath": path}


def _trim_pod(pod: Document) -> Document:
    annotations = only(pod["metadata"].get("annotations", {}), *_POD_ANNOTATIONS)
    spec = only(pod["spec"], *_POD_FIELDS)
    spec["initContainers"] = [only(c, "name", "restartPolicy") for c in pod["spec"].get("initContainers", ())]
    spec["containers"] = [
        only(c, "name") | kept for c in pod["spec"].get("containers", ()) if (kept := checks_of(c) | moved_message(c))
    ]
    full_status = pod.get("status", {})
    status = only(full_status, "phase", "reason", "message", "startTime", "observedGeneration")
    conditions = full_status.get("conditions", ())
    status["conditions"] = [c for c in conditions if c["type"] in _POD_CONDITIONS]
    status["conditions"] += (only(c, "type", "status") for c in conditions if c["type"] == SANDBOX_READY)
    for containers in ("initContainerStatuses", "containerStatuses"):
        status[containers] = [only(c, *_CONTAINER_STATUS) for c in full_status.get(containers, ())]
    return {"metadata": pod["metadata"] | {"annotations": annotations}, "spec": spec, "status": status}


def _trim_node(node: Document) -> Document:
    conditions = [
        only(c, "type", "status", "lastTransitionTime", "reason") | {"message": c.get("message", "")[:MAX_WORDS]}
        for c in node.get("status", {}).get("conditions", ())
    ]
    metadata = only(node["metadata"], "name", "uid", "resourceVersion", "creationTimestamp")
    # A node can have hundreds of labels, and most are the same on every node.
    metadata["labels"] = {intern(key): intern(value) for key, value in node["metadata"].get("labels", {}).items()}
    taints = [only(taint, "key", "value") for taint in node.get("spec", {}).get("taints", ())]
    return {"metadata": metadata, "spec": {"taints": taints}, "status": {"conditions": conditions}}


POD_WATCH = Watch(
    PODS,
    selector=JOB_LABEL,
    trim=_trim_pod,
    indexes={"job": lambda pod: [job_key(pod)], "node": lambda pod: [pod["spec"].get("nodeName")]},
)
NODE_WATCH = Watch(NODES, trim=_trim_node)
