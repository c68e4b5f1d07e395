"""What makes a job invalid on Kubernetes. Its `spec.pod` is checked against a plain pod, on Kubeflow too."""

from collections import Counter
from collections.abc import Iterator

from dispatch_adapters.kubernetes.kueue.metadata import QUEUE_LABEL
from dispatch_adapters.kubernetes.manifests.barrier import BARRIER_NAME
from dispatch_adapters.kubernetes.manifests.plain_pod import plain_pod
from dispatch_adapters.kubernetes.manifests.schema import schema_errors
from dispatch_adapters.kubernetes.metadata import MAIN
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import GROUP
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.reading import nearest
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.resources import Document


def invalid_reasons(spec: JobSpec, resolved: Resolved) -> Iterator[str]:
    """Callers take only the first reason, so each check may assume that the earlier ones passed."""
    if spec.pod:
        yield from schema_errors(spec.pod)
        yield from _reserved_fields(spec.pod, runs_entrypoint=spec.runs_entrypoint)
    if spec.pod and resolved.gang:
        yield from _against_barrier(spec.pod.get("spec", {}))
    conflicts: list[str] = []
    pod = sample_pod(spec, resolved, conflicts)["spec"]
    for path in conflicts:
        yield f"{path}: conflicts with what the operator sets from the job's own fields; remove it"
    if "image" not in pod["containers"][0]:
        yield "spec.image: is required on this backend; name the container image"
    for container in pod["containers"][1:]:
        if "image" not in container:
            fix = f"give it one, or name it {MAIN} if it is meant for the job's own container"
            yield f"spec.pod.spec.containers[{container['name']}]: has no image; {fix}"
    volumes = [volume["name"] for volume in (spec.pod or {}).get("spec", {}).get("volumes", ())]
    if spec.checkpoint and (volume := spec.checkpoint.volume) and volume not in volumes:
        fix = nearest(volume, volumes) if volumes else "add it there, or use claimName"
        yield f"spec.checkpoint.volume: spec.pod.spec.volumes has no {volume}; {fix}"


def sample_pod(spec: JobSpec, resolved: Resolved, conflicts: list[str] | None = None) -> Document:
    request = Request(JobRef("namespace", "job", "uid"), spec, resolved, submission=1, attempt=1, epoch=1)
    return plain_pod(request, 0, conflicts)


def _against_barrier(pod_spec: Document) -> Iterator[str]:
    if "activeDeadlineSeconds" in pod_spec:
        yield "spec.pod.spec.activeDeadlineSeconds: would count while a gang waits for its nodes; use spec.timeLimit"
    for field in ("initContainers", "containers", "volumes"):
        if any(entry["name"] == BARRIER_NAME for entry in pod_spec.get(field, ())):
            yield f"spec.pod.spec.{field}[{BARRIER_NAME}]: is the name of the gang's barrier; choose another"


def _reserved_fields(template: Document, *, runs_entrypoint: bool) -> Iterator[str]:
    """Fields that the user may not set, and that merging would not catch because we do not always set them."""
    metadata, spec = template.get("metadata", {}), template.get("spec", {})
    for field in sorted(metadata.keys() - {"labels", "annotations", "finalizers"}):
        yield f"spec.pod.metadata.{field}: is set by the operator; remove it"
    for field in ("labels", "annotations"):
        for key in (key for key in metadata.get(field, ()) if key.startswith(f"{GROUP}/")):
            yield f"spec.pod.metadata.{field}.{key}: keys under {GROUP} are the operator's; remove it"
    if QUEUE_LABEL in metadata.get("labels", ()):
        yield f"spec.pod.metadata.labels.{QUEUE_LABEL}: is set by the operator; name the queue in spec.queue"
    if "nodeName" in spec:
        yield "spec.pod.spec.nodeName: would bypass the gate; use a nodeSelector on kubernetes.io/hostname"
    names = Counter(container["name"] for container in spec.get("containers", ())) | Counter([MAIN])
    names.update(container["name"] for container in spec.get("initContainers", ()))
    for name in (name for name, count in names.items() if count > 1):
        yield f"spec.pod.spec: two containers are named {name}; rename one"
    for main in (container for container in spec.get("containers", ()) if container["name"] == MAIN):
        path = f"spec.pod.spec.containers[{MAIN}]"
        if "args" in main:
            yield f"{path}.args: would be added to the command; move them to spec.args"
        if runs_entrypoint and "command" in main:
            yield f"{path}.command: would replace the image's entrypoint; move it to spec.command"
        for field in sorted(main.keys() & {"restartPolicy", "restartPolicyRules"}):
            yield f"{path}.{field}: would rerun a rank under its old identity; use a rule in spec.policy"
        for name in (entry["name"] for entry in main.get("env", ()) if entry["name"].startswith("DISPATCH_")):
            yield f"{path}.env[{name}]: names starting DISPATCH_ are set by the operator; choose another"
