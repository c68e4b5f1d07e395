"""The pod of one rank, and the Service that lets ranks find each other."""

import copy
import math

from dispatch_adapters.pods.merge import merge
from dispatch_adapters.pods.signals import MAIN, other_holders
from dispatch_adapters.pods.watches import ADMISSION_GATES, JOB_NAME
from dispatch_operator.api import names
from dispatch_operator.api.job import Checkpoint, Resources
from dispatch_operator.api.units import span
from dispatch_operator.core import identity
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.resources import Document
from dispatch_operator.runner import helper_files

CHECKPOINTS = "/dispatch/checkpoints"
HELPERS = "/dispatch/helpers"
_STOCK_TOLERATION_SECONDS = 300
# A second way into the container's log, which stays open wherever the command sends its own output.
_HEARTBEAT = ("exec 8>&1", 'export DISPATCH_HEARTBEAT="/proc/$$/fd/8"')


def pod_name(job: JobRef, submission: int, attempt: int, rank: int) -> str:
    """Short enough to be a host name."""
    return f"{identity.job_stem(job)}-{submission}-{attempt}-{rank}"


def service(job: JobRef) -> Document:
    return {
        "metadata": {"name": identity.job_stem(job)} | _belonging_to(job),
        "spec": {"clusterIP": "None", "selector": {names.UID_LABEL: job.uid}, "publishNotReadyAddresses": True},
    }


def pod(request: Request, rank: int, conflicts: list[str] | None = None) -> Document:
    """`conflicts` collects the fields in which the user's template disagrees with us."""
    template = copy.deepcopy(request.spec.pod or {})
    made: Document = merge(_ours(request, rank), template, "spec.pod", [] if conflicts is None else conflicts)
    annotations, spec = made["metadata"].setdefault("annotations", {}), made["spec"]
    annotations[ADMISSION_GATES] = ",".join([*other_holders(made), names.GATE])
    annotations.setdefault("kubectl.kubernetes.io/default-container", MAIN)
    main = spec["containers"][0]
    main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    given = {entry["name"] for entry in main["env"]}
    torchrun = identity.torchrun_environment(request, rank=str(rank), leader=_leader(request))
    main["env"] += _env({name: value for name, value in torchrun.items() if name not in given})
    _restrict_nodes(spec, request, rank)
    _outwait_eviction(spec, request)
    return made


def _ours(request: Request, rank: int) -> Document:
    job, spec, resolved = request.job, request.spec, request.resolved
    name = pod_name(job, request.submission, request.attempt, rank)
    metadata = _belonging_to(job)
    metadata |= {"name": name, "finalizers": [names.FINALIZER], "annotations": {JOB_NAME: job.name}}
    metadata["labels"] |= {
        names.SUBMISSION_LABEL: str(request.submission),
        names.ATTEMPT_LABEL: str(request.attempt),
        names.RANK_LABEL: str(rank),
    }
    main = {
        "name": MAIN,
        "image": spec.image,
        "command": [_literal(argument) for argument in identity.argv(spec, _HEARTBEAT if spec.hang_timeout else ())],
        "env": _env(_environment(request, rank) | spec.env),
        "workingDir": spec.working_dir,
        "resources": _resources(resolved.resources),
    }
    limit = resolved.time_limit
    pod_spec = {
        "restartPolicy": "Never",
        "schedulingGates": [{"name": names.GATE}],
        "priorityClassName": spec.priority,
        "hostname": name if spec.nodes > 1 else None,
        "subdomain": identity.job_stem(job) if spec.nodes > 1 else None,
        # A backstop for when no operator runs. The kubelet counts from before the image is pulled.
        "activeDeadlineSeconds": limit and math.ceil((span(limit) + span(resolved.launch_limit)).total_seconds()),
        "containers": [_without_unset(main)],
    }
    made = {"metadata": metadata, "spec": _without_unset(pod_spec)}
    if spec.checkpoint:
        _mount_checkpoints(made, spec.checkpoint)
    return made


def _belonging_to(job: JobRef) -> Document:
    owner = {"apiVersion": names.API_VERSION, "kind": "DispatchJob", "name": job.name, "uid": job.uid}
    return {
        "labels": {names.JOB_LABEL: names.job_label(job.name), names.UID_LABEL: job.uid},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }


def _leader(request: Request) -> str:
    job = request.job
    if request.spec.nodes == 1:
        return "localhost"
    return f"{pod_name(job, request.submission, request.attempt, 0)}.{identity.job_stem(job)}.{job.namespace}.svc"


def _environment(request: Request, rank: int) -> dict[str, str]:
    spec = request.spec
    env = identity.environment(request, rank=str(rank), leader=_leader(request), checkpoints=CHECKPOINTS)
    if spec.checkpoint:
        env["DISPATCH_HELPERS"] = HELPERS
    return env


def _literal(text: str) -> str:
    """The kubelet expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")


def _env(variables: dict[str, str]) -> list[Document]:
    return [{"name": name, "value": _literal(value)} for name, value in variables.items()]


def _without_unset(mapping: Document) -> Document:
    return {key: value for key, value in mapping.items() if value}


def _resources(resources: Resources) -> Document:
    limits = _without_unset({"memory": resources.memory, str(resources.gpu_resource): resources.gpus})
    return _without_unset({"requests": _without_unset({"cpu": resources.cpu}) | limits, "limits": limits})


def _mount_checkpoints(made: Document, checkpoint: Checkpoint) -> None:
    # As annotations, the helpers need no second object and no change to the image.
    keys = {file: f"{names.GROUP}/{file}" for file in helper_files()}
    made["metadata"]["annotations"] |= {keys[file]: text for file, text in helper_files().items()}
    items = [{"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for file, key in keys.items()]
    volumes: list[Document] = [{"name": "dispatch-helpers", "downwardAPI": {"defaultMode": 0o555, "items": items}}]
    if checkpoint.claim_name:
        volumes.append({"name": "dispatch-checkpoints", "persistentVolumeClaim": {"claimName": checkpoint.claim_name}})
    made["spec"]["volumes"] = volumes
    made["spec"]["containers"][0]["volumeMounts"] = [
        {"name": "dispatch-helpers", "mountPath": HELPERS, "readOnly": True},
        {"name": checkpoint.volume or "dispatch-checkpoints", "mountPath": CHECKPOINTS},
    ]


def _restrict_nodes(spec: Document, request: Request, rank: int) -> None:
    demands = [("NotIn", node) for node in request.avoid_nodes]
    demands += [("In", node) for node in request.same_nodes[rank : rank + 1] if node]
    if not demands:
        return
    required = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = required.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # Terms are alternatives, so the demands go into each.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        fields = term.setdefault("matchFields", [])
        fields += ({"key": "metadata.name", "operator": operator, "values": [node]} for operator, node in demands)


def _outwait_eviction(spec: Document, request: Request) -> None:
    """Keeps Kubernetes from giving a node up before `nodeLostAfter` does."""
    seconds = math.ceil(span(request.resolved.node_lost_after).total_seconds())
    if seconds > _STOCK_TOLERATION_SECONDS:
        tolerations = spec.setdefault("tolerations", [])
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
            if all(toleration.get("key") != key for toleration in tolerations):
                tolerations.append(
                    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
                )
