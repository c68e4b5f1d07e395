"""The pod template of a rank: the job's fields and `spec.pod`, merged. Both Kubernetes adapters start from it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES, other_holders
from dispatch_adapters.kubernetes.manifests.merge import merge
from dispatch_adapters.kubernetes.metadata import JOB_NAME, MAIN, REPORTS, attempt_labels
from dispatch_operator.api import names
from dispatch_operator.api.job import Checkpoint, Resources
from dispatch_operator.api.units import span
from dispatch_operator.core import identity
from dispatch_operator.core.port import Request
from dispatch_operator.kube.resources import Document
from dispatch_operator.runner import helper_files

CHECKPOINTS = "/dispatch/checkpoints"
HELPERS = "/dispatch/helpers"
REPORT_FILE = "/dev/termination-log"
# A second way into the container's log, which stays open wherever the command sends its own output.
_HEARTBEAT = ("exec 8>&1", 'export DISPATCH_HEARTBEAT="/proc/$$/fd/8"')

_STOCK_TOLERATION_SECONDS = 300


@dataclass(frozen=True)
class Seat:
    """What differs between one adapter's pod and another's."""

    rank: str
    leader: str
    defaults: dict[str, str] = field(default_factory=dict)
    """Variables that the job's own override."""
    more: Document = field(default_factory=dict)
    """Further fields that are ours."""
    prelude: tuple[str, ...] = ()
    """Shell lines to run before the job's own."""
    checkpoints: str | None = None
    """Where the job itself mounts the checkpoint volume, if it must not be mounted a second time."""


def template(request: Request, seat: Seat, conflicts: list[str] | None = None) -> Document:
    """`conflicts` collects the fields in which the user's template disagrees with us."""
    ours = merge(_ours(request, seat), seat.more, "", [])
    made: Document = merge(
        ours, copy.deepcopy(request.spec.pod or {}), "spec.pod", [] if conflicts is None else conflicts
    )
    made["metadata"]["annotations"][ADMISSION_GATES] = ",".join([*other_holders(made), names.GATE])
    main = made["spec"]["containers"][0]
    given = {entry["name"] for entry in main["env"]}
    main["env"] += _env({name: value for name, value in seat.defaults.items() if name not in given})
    restrict_nodes(made["spec"], avoid=request.avoid_nodes)
    outwait_eviction(made["spec"], request)
    return made


def backstop_seconds(request: Request) -> int | None:
    """A deadline for when no operator runs. The kubelet counts from before the image is pulled."""
    limit = request.resolved.time_limit
    return math.ceil((span(limit) + span(request.resolved.launch_limit)).total_seconds()) if limit else None


def _ours(request: Request, seat: Seat) -> Document:
    spec, resolved = request.spec, request.resolved
    command = identity.argv(spec, (*seat.prelude, *(_HEARTBEAT if spec.hang_timeout else ())))
    main = {
        "name": MAIN,
        "image": spec.image,
        "command": [_literal(argument) for argument in command],
        "env": _env(_environment(request, seat) | spec.env),
        "workingDir": spec.working_dir,
        "resources": _resources(resolved.resources),
    }
    pod_spec = {
        "restartPolicy": "Never",
        "schedulingGates": [{"name": names.GATE}],
        # In a queue, the priority is the Workload's.
        "priorityClassName": None if resolved.queue else spec.priority,
        "activeDeadlineSeconds": backstop_seconds(request),
        "containers": [_without_unset(main)],
    }
    metadata = {"labels": attempt_labels(request), "annotations": {JOB_NAME: request.job.name}}
    made: Document = {"metadata": metadata, "spec": _without_unset(pod_spec)}
    if spec.checkpoint:
        _mount_checkpoints(made, spec.checkpoint, seat)
    if spec.report:
        # With the other policy, the end of a failed rank's log would pass for its report.
        made["spec"]["containers"][0] |= {"terminationMessagePath": REPORT_FILE, "terminationMessagePolicy": "File"}
        made["metadata"]["annotations"][REPORTS] = "true"
    return made


def _environment(request: Request, seat: Seat) -> dict[str, str]:
    env = identity.environment(request, rank=seat.rank, leader=seat.leader, checkpoints=seat.checkpoints or CHECKPOINTS)
    if request.spec.checkpoint:
        env["DISPATCH_HELPERS"] = HELPERS
    if request.spec.report:
        env["DISPATCH_REPORT"] = REPORT_FILE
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


def _mount_checkpoints(made: Document, checkpoint: Checkpoint, seat: Seat) -> None:
    # As annotations, the helpers need no second object and no change to the image.
    keys = {file: f"{names.GROUP}/{file}" for file in helper_files()}
    made["metadata"]["annotations"] |= {keys[file]: text for file, text in helper_files().items()}
    items = [{"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}} for file, key in keys.items()]
    volumes: list[Document] = [{"name": "dispatch-helpers", "downwardAPI": {"defaultMode": 0o555, "items": items}}]
    if checkpoint.claim_name:
        volumes.append({"name": "dispatch-checkpoints", "persistentVolumeClaim": {"claimName": checkpoint.claim_name}})
    made["spec"]["volumes"] = volumes
    mounts: list[Document] = [{"name": "dispatch-helpers", "mountPath": HELPERS, "readOnly": True}]
    if seat.checkpoints is None:
        mounts.append({"name": checkpoint.volume or "dispatch-checkpoints", "mountPath": CHECKPOINTS})
    made["spec"]["containers"][0]["volumeMounts"] = mounts


def restrict_nodes(spec: Document, *, avoid: Sequence[str] = (), pin: Sequence[str] = ()) -> None:
    demands = [("NotIn", node) for node in avoid] + [("In", node) for node in pin if node]
    if not demands:
        return
    required = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = required.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # Terms are alternatives, so the demands go into each.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        fields = term.setdefault("matchFields", [])
        fields += ({"key": "metadata.name", "operator": operator, "values": [node]} for operator, node in demands)


def outwait_eviction(spec: Document, request: Request) -> None:
    """Keeps Kubernetes from giving a node up before `nodeLostAfter` does."""
    seconds = math.ceil(span(request.resolved.node_lost_after).total_seconds())
    if seconds > _STOCK_TOLERATION_SECONDS:
        tolerations = spec.setdefault("tolerations", [])
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
            if all(toleration.get("key") != key for toleration in tolerations):
                tolerations.append(
                    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
                )
