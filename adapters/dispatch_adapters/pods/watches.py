"""What is cached of pods and nodes: only what the signals are read from."""

from dispatch_operator.api.names import GROUP, JOB_LABEL
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.resources import NODES, PODS, Document

ADMISSION_GATES = "kueue.x-k8s.io/admission-gated-by"
JOB_NAME = f"{GROUP}/job-name"
"""An annotation, since the label cannot hold a long name."""


def job_key(pod: Document) -> JobKey:
    return pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get(JOB_LABEL, "")


def _only(mapping: Document, *keys: str) -> Document:
    return {key: mapping[key] for key in keys if key in mapping}


def _trim_pod(pod: Document) -> Document:
    annotations = _only(pod["metadata"].get("annotations", {}), ADMISSION_GATES, JOB_NAME)
    spec = _only(pod["spec"], "nodeName", "schedulingGates", "activeDeadlineSeconds")
    spec["initContainers"] = [_only(c, "name", "restartPolicy") for c in pod["spec"].get("initContainers", ())]
    return {"metadata": pod["metadata"] | {"annotations": annotations}, "spec": spec, "status": pod.get("status", {})}


def _trim_node(node: Document) -> Document:
    conditions = node.get("status", {}).get("conditions", ())
    ready = [_only(c, "type", "status", "lastTransitionTime") for c in conditions if c["type"] == "Ready"]
    metadata = _only(node["metadata"], "name", "uid", "resourceVersion", "creationTimestamp")
    return {"metadata": metadata, "status": {"conditions": ready}}


POD_WATCH = Watch(
    PODS,
    selector=JOB_LABEL,
    trim=_trim_pod,
    indexes={"job": lambda pod: [job_key(pod)], "node": lambda pod: [pod["spec"].get("nodeName")]},
)
NODE_WATCH = Watch(NODES, trim=_trim_node)
