"""What the manifests of both kinds share: one template for all ranks, and the gate and queue on its parent."""

from dataclasses import replace

from dispatch_adapters.kubeflow.kinds import BACKSTOP, KINDS, RANKS, SAME_NODES, TRAIN_JOB, Kind, parent_name
from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES, KUEUE_PREFIX, queue_labels
from dispatch_adapters.kubernetes.manifests.template import Seat, backstop_seconds, template
from dispatch_adapters.kubernetes.metadata import MAIN, attempt_labels, owned_by
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import MAIN_ANNOTATION
from dispatch_operator.core.port import Request
from dispatch_operator.kube.resources import Document

OWN_RANK = "\0rank"
"""Stands for the rank in a variable. No text of a user's can hold a NUL."""
PROCESSES = "PET_NPROC_PER_NODE"


def kind_of(spec: JobSpec) -> Kind:
    return KINDS[spec.kubeflow.kind] if spec.kubeflow else TRAIN_JOB


def name_of(request: Request) -> str:
    return parent_name(request.job, request.submission, request.attempt)


def processes(request: Request) -> str:
    """How many torchrun starts on each node: as many as it does on any other backend."""
    return request.spec.env.get(PROCESSES) or str(request.resolved.resources.gpus or 1)


def split(request: Request, kind: Kind, seat: Seat) -> tuple[Document, Document]:
    """The parent without its spec, and the template of its pods."""
    more = {"metadata": {"annotations": {MAIN_ANNOTATION: kind.main}}}
    pod = template(request, replace(seat, more=more))
    main = pod["spec"]["containers"][0]
    main["name"] = kind.main
    rank = {"fieldRef": {"fieldPath": f"metadata.labels['{kind.rank_label}']"}}
    main["env"] = [{"name": e["name"], "valueFrom": rank} if e.get("value") == OWN_RANK else e for e in main["env"]]

    # Kueue reads its labels and the admission gates from the parent alone.
    labels = pod["metadata"]["labels"]
    for_kueue = {key: labels.pop(key) for key in list(labels) if key.startswith(KUEUE_PREFIX)}
    annotations = {
        ADMISSION_GATES: pod["metadata"]["annotations"].pop(ADMISSION_GATES),
        RANKS: str(request.spec.nodes),
        SAME_NODES: ",".join(request.same_nodes),
        BACKSTOP: str(backstop_seconds(request) or ""),
    }
    metadata = {
        "name": name_of(request),
        "labels": for_kueue | attempt_labels(request) | queue_labels(request),
        "annotations": {key: value for key, value in annotations.items() if value},
        "ownerReferences": owned_by(request.job),
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}, pod


def given_main(spec: JobSpec) -> Document:
    """What `spec.pod` says of the rank's own container."""
    return next((c for c in (spec.pod or {}).get("spec", {}).get("containers", ()) if c["name"] == MAIN), {})


def variables_given(spec: JobSpec) -> dict[str, str]:
    """The field in which the job sets each of its variables."""
    in_pod = (entry["name"] for entry in given_main(spec).get("env", ()))
    fields = {name: f"spec.pod.spec.containers[{MAIN}].env[{name}]" for name in in_pod}
    return {name: f"spec.env.{name}" for name in spec.env} | fields
