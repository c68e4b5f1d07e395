"""The pod template of a rank: the job's fields and `spec.pod`, merged. Both Kubernetes adapters start from it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dispatch_adapters.kubernetes.kueue.metadata import ADMISSION_GATES, other_admission_gates
from dispatch_adapters.kubernetes.manifests.autoscalers import protect_from_scale_down
from dispatch_adapters.kubernetes.manifests.barrier import WAIT_AT_BARRIER, add_barrier
from dispatch_adapters.kubernetes.manifests.checkpoints import CHECKPOINTS, HELPERS, mount_checkpoints, mount_helpers
from dispatch_adapters.kubernetes.manifests.hangs import ask_for_stacks_on_stop, hang_prelude, mount_stack_printer
from dispatch_adapters.kubernetes.manifests.merge import merge
from dispatch_adapters.kubernetes.manifests.probes import pause_before_term
from dispatch_adapters.kubernetes.manifests.progress import progress_env, progress_prelude
from dispatch_adapters.kubernetes.manifests.shared_memory import mount_shared_memory
from dispatch_adapters.kubernetes.manifests.uploads import mount_upload, upload_prelude
from dispatch_adapters.kubernetes.metadata import JOB_NAME, MAIN, REPORTS, attempt_labels
from dispatch_adapters.kubernetes.pod.watches import TERMINATION_LOG
from dispatch_operator.api import names
from dispatch_operator.api.job import JobSpec, Resources
from dispatch_operator.api.units import span
from dispatch_operator.core import identity
from dispatch_operator.core.port import Request
from dispatch_operator.core.progress import is_reported
from dispatch_operator.kube.resources import Document

GRACE = "terminationGracePeriodSeconds"
DEFAULT_GRACE_SECONDS = 30
REPORT_FILE = TERMINATION_LOG
RESULT = "DISPATCH_RESULT"
_DEFAULT_TOLERATION_SECONDS = 300


@dataclass(frozen=True)
class RankOptions:
    """What the caller decides about a rank's pod, because it differs between plain pods, TrainJobs and PyTorchJobs."""

    rank: str
    leader: str
    default_env: dict[str, str] = field(default_factory=dict)
    """Variables that are set unless the job sets them itself."""
    extra_fields: Document = field(default_factory=dict)
    """More fields of the pod that the operator sets. `spec.pod` may not contradict them."""
    prelude: tuple[str, ...] = ()
    """Shell lines to run before the job's setup and command."""
    checkpoint_mount: str | None = None
    """The path at which the job itself mounts the checkpoint volume. If it is set, we do not mount it again."""
    barrier_in_main: bool = False
    """Whether a gang waits in its main container, because no init container can be added."""
    base: Document = field(default_factory=dict)
    """The pod spec that the template will be a patch to, with its main container first."""


def pod_template(request: Request, options: RankOptions, conflicts: list[str] | None = None) -> Document:
    """`conflicts` collects the fields in which the user's template disagrees with us."""
    ours = merge(_operator_fields(request, options), options.extra_fields, "", [])
    pod: Document = merge(
        ours, copy.deepcopy(request.spec.pod or {}), "spec.pod", [] if conflicts is None else conflicts
    )
    pod["metadata"]["annotations"][ADMISSION_GATES] = ",".join([*other_admission_gates(pod), names.GATE])
    protect_from_scale_down(pod)
    main = pod["spec"]["containers"][0]
    given = {entry["name"] for entry in main["env"]}
    defaults = options.default_env | _result_env(request.spec, options)
    main["env"] += _env({name: value for name, value in defaults.items() if name not in given})
    mount_shared_memory(pod["spec"], options.base)
    pause_before_term(main, grace_seconds(request.spec))
    if request.spec.hang_timeout:
        ask_for_stacks_on_stop(pod["spec"])
    restrict_nodes(pod["spec"], avoid=request.avoid_nodes)
    _tolerate_unready_node(pod["spec"], request)
    if options.leader != "localhost" and falls_back_to_node_dns(pod["spec"]):
        pod["spec"]["dnsPolicy"] = "ClusterFirstWithHostNet"
    if request.resolved.gang:
        add_barrier(pod, in_main=options.barrier_in_main, deadline_seconds=_seconds_to_run(request))
    return pod


def grace_seconds(spec: JobSpec, default: int = DEFAULT_GRACE_SECONDS) -> int:
    """The grace period that the job asks for."""
    return int((spec.pod or {}).get("spec", {}).get(GRACE, default))


def user_main_container(spec: JobSpec) -> Document:
    """The container `main` in `spec.pod`, or an empty mapping."""
    return next((c for c in (spec.pod or {}).get("spec", {}).get("containers", ()) if c["name"] == MAIN), {})


def falls_back_to_node_dns(spec: Document) -> bool:
    """On the host's network, ClusterFirst silently means the node's resolver, which does not know the leader."""
    return bool(spec.get("hostNetwork")) and (spec.get("dnsPolicy") or "ClusterFirst") == "ClusterFirst"


def deadline_seconds(request: Request) -> int | None:
    """The pod's activeDeadlineSeconds, which ends it even if the operator is down.

    A gang gets it as its barrier is lifted, because nobody knows beforehand how long it will wait there.
    """
    return None if request.resolved.gang else _seconds_to_run(request)


def _seconds_to_run(request: Request) -> int | None:
    """It includes `launchLimit`, because the kubelet starts counting before the image is pulled."""
    limit = request.resolved.time_limit
    return math.ceil((span(limit) + span(request.resolved.launch_limit)).total_seconds()) if limit else None


def _operator_fields(request: Request, options: RankOptions) -> Document:
    spec, resolved = request.spec, request.resolved
    barrier = WAIT_AT_BARRIER if resolved.gang and options.barrier_in_main else ()
    unpack = upload_prelude(spec, _message_path(spec, options))
    prelude = (*barrier, *options.prelude, *unpack, *hang_prelude(spec.hang_timeout), *progress_prelude(spec))
    key, words = ("args", spec.args or []) if spec.runs_entrypoint else ("command", identity.argv(spec, prelude))
    main = {
        "name": MAIN,
        "image": spec.image,
        key: [_escape_dollars(word) for word in words],
        "env": _env(_environment(request, options) | spec.env),
        "workingDir": spec.working_dir,
        "resources": _resources(resolved.resources),
    }
    pod_spec = {
        "restartPolicy": "Never",
        "schedulingGates": [{"name": names.GATE}],
        # In a queue, the priority is set on Kueue's Workload instead.
        "priorityClassName": None if resolved.queue else spec.priority,
        "activeDeadlineSeconds": deadline_seconds(request),
        "containers": [_without_unset(main)],
    }
    metadata = {"labels": attempt_labels(request), "annotations": {JOB_NAME: request.job.name}}
    pod: Document = {"metadata": metadata, "spec": _without_unset(pod_spec)}
    if is_reported(spec):
        mount_helpers(pod, spec)
    if spec.checkpoint:
        mount_checkpoints(pod, spec.checkpoint, mounted=options.checkpoint_mount is not None)
    if spec.upload:
        mount_upload(pod, spec.upload)
    if spec.hang_timeout:
        mount_stack_printer(pod)
    if spec.report:
        # With FallbackToLogsOnError, the end of a failed rank's log would be mistaken for its report.
        pod["spec"]["containers"][0] |= {"terminationMessagePath": REPORT_FILE, "terminationMessagePolicy": "File"}
        pod["metadata"]["annotations"][REPORTS] = "true"
    return pod


def _environment(request: Request, options: RankOptions) -> dict[str, str]:
    env = identity.environment(
        request, rank=options.rank, leader=options.leader, checkpoints=options.checkpoint_mount or CHECKPOINTS
    )
    if is_reported(request.spec):
        env |= {"DISPATCH_HELPERS": HELPERS} | progress_env(request, options.base)
    if request.spec.report:
        env["DISPATCH_REPORT"] = REPORT_FILE
    return env


def _result_env(spec: JobSpec, options: RankOptions) -> dict[str, str]:
    """The result is main's termination message, so it needs no shell. With a report, that takes its place."""
    return {} if spec.report else {RESULT: _message_path(spec, options)}


def _message_path(spec: JobSpec, options: RankOptions) -> str:
    main = next(iter(options.base.get("containers", ())), {}) | user_main_container(spec)
    return str(main.get("terminationMessagePath") or TERMINATION_LOG)


def _escape_dollars(text: str) -> str:
    """The kubelet expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")


def _env(variables: dict[str, str]) -> list[Document]:
    return [{"name": name, "value": _escape_dollars(value)} for name, value in variables.items()]


def _without_unset(mapping: Document) -> Document:
    return {key: value for key, value in mapping.items() if value}


def _resources(resources: Resources) -> Document:
    limits = _without_unset({"memory": resources.memory, str(resources.gpu_resource): resources.gpus})
    return _without_unset({"requests": _without_unset({"cpu": resources.cpu}) | limits, "limits": limits})


def restrict_nodes(spec: Document, *, avoid: Sequence[str] = (), pin: Sequence[str] = ()) -> None:
    requirements = [("NotIn", node) for node in avoid] + [("In", node) for node in pin if node]
    if not requirements:
        return
    required = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = required.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # A node has to match only one of the terms, so the requirements go into every term.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        fields = term.setdefault("matchFields", [])
        fields += ({"key": "metadata.name", "operator": operator, "values": [node]} for operator, node in requirements)


def _tolerate_unready_node(spec: Document, request: Request) -> None:
    """Keeps Kubernetes from evicting the pod from a node that is not Ready before `nodeLostAfter` has passed."""
    seconds = math.ceil(span(request.resolved.node_lost_after).total_seconds())
    if seconds > _DEFAULT_TOLERATION_SECONDS:
        tolerations = spec.setdefault("tolerations", [])
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
            if all(toleration.get("key") != key for toleration in tolerations):
                tolerations.append(
                    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
                )
