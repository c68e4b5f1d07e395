"""What the manifests of both kinds share: the parent's metadata, and one pod template for all ranks."""

from dataclasses import replace

from dispatch_adapters.kubeflow.kinds import KINDS, RANKS, SAME_NODES, TRAIN_JOB, Kind, parent_name
from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES, KUEUE_PREFIX, queue_labels
from dispatch_adapters.kubernetes.manifests.template import (
    RankOptions,
    deadline_seconds,
    pod_template,
    user_main_container,
)
from dispatch_adapters.kubernetes.metadata import DEADLINE_SECONDS, JOB_NAME, MAIN, attempt_labels, owned_by
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import MAIN_ANNOTATION
from dispatch_operator.core.port import Request
from dispatch_operator.kube.resources import Document

RANK_PLACEHOLDER = "\0rank"
"""As a variable's value, it is replaced by the pod's rank. A user's text cannot contain a NUL, so cannot match it."""
PROCESSES = "PET_NPROC_PER_NODE"


def kind_of(spec: JobSpec) -> Kind:
    return KINDS[spec.kubeflow.kind] if spec.kubeflow else TRAIN_JOB


def name_of(request: Request) -> str:
    return parent_name(request.job, request.submission, request.attempt)


def processes(request: Request) -> str:
    """How many processes torchrun starts on each node. The number is the same on every backend."""
    return request.spec.env.get(PROCESSES) or str(request.resolved.resources.gpus or 1)


def parent_and_template(request: Request, kind: Kind, options: RankOptions) -> tuple[Document, Document]:
    """The parent without its spec, and the template of its pods."""
    extra = {"metadata": {"annotations": {MAIN_ANNOTATION: kind.main}}}
    pod = pod_template(request, replace(options, extra_fields=extra))
    main = pod["spec"]["containers"][0]
    main["name"] = kind.main
    rank = {"fieldRef": {"fieldPath": f"metadata.labels['{kind.rank_label}']"}}
    main["env"] = [
        {"name": e["name"], "valueFrom": rank} if e.get("value") == RANK_PLACEHOLDER else e for e in main["env"]
    ]

    # Kueue reads its labels and the admission gates only from the parent.
    labels = pod["metadata"]["labels"]
    for_kueue = {key: labels.pop(key) for key in list(labels) if key.startswith(KUEUE_PREFIX)}
    annotations = {
        ADMISSION_GATES: pod["metadata"]["annotations"].pop(ADMISSION_GATES),
        JOB_NAME: request.job.name,
        RANKS: str(request.spec.nodes),
        SAME_NODES: ",".join(request.same_nodes),
        DEADLINE_SECONDS: str(deadline_seconds(request) or ""),
    }
    metadata = {
        "name": name_of(request),
        "labels": for_kueue | attempt_labels(request) | queue_labels(request),
        "annotations": {key: value for key, value in annotations.items() if value},
        "ownerReferences": owned_by(request.job),
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}, pod


def user_variables(spec: JobSpec) -> dict[str, str]:
    """Maps each variable that the job sets to the field that sets it."""
    in_pod = (entry["name"] for entry in user_main_container(spec).get("env", ()))
    fields = {name: f"spec.pod.spec.containers[{MAIN}].env[{name}]" for name in in_pod}
    return {name: f"spec.env.{name}" for name in spec.env} | fields
