"""A job as a TrainJob. Its pod template comes from a runtime, and it can patch only some fields of that."""

import shlex
from collections import Counter
from collections.abc import Iterator

from dispatch_adapters.kubeflow.kinds import TRAIN_JOB
from dispatch_adapters.kubeflow.manifests import common
from dispatch_adapters.kubeflow.runtime import REPLICATED_JOB, Runtime
from dispatch_adapters.kubernetes.manifests.template import (
    DEFAULT_GRACE_SECONDS,
    GRACE,
    RESULT,
    RankOptions,
    grace_seconds,
    user_main_container,
)
from dispatch_adapters.kubernetes.metadata import MAIN
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import GROUP
from dispatch_operator.api.plan import Resolved
from dispatch_operator.core import identity
from dispatch_operator.core.plan.validation import needs_shell
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.resources import Document, only

_POD_FIELDS = (
    "affinity",
    "imagePullSecrets",
    "nodeSelector",
    "schedulingGates",
    "securityContext",
    "serviceAccountName",
    GRACE,
    "tolerations",
    "volumes",
)
_MAIN_FIELDS = ("name", "command", "env", "image", "resources", "securityContext", "volumeMounts", "workingDir")
_RESERVED = ("PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NNODES", "PET_NODE_RANK", common.PROCESSES)
_MAX_ENTRIES = 128
_OTHER_KIND = "or set spec.kubeflow.kind: PyTorchJob"


def manifest(request: Request, runtime: Runtime) -> Document:
    parent, pod = _parent_and_template(request, runtime)
    spec = pod["spec"]
    main = spec["containers"][0]
    if request.resolved.queue:
        # Kueue 0.19 drops this field as it admits a TrainJob, after which JobSet refuses ever to resume it.
        spec.pop(GRACE, None)
    trainer = only(main, "image", "command", "args", "env") | {"numNodes": request.spec.nodes}
    if main.get("resources"):
        trainer["resourcesPerNode"] = main["resources"]
    if runtime.sets_up_torchrun:
        trainer["numProcPerNode"] = int(common.processes(request))
        trainer["env"] = [entry for entry in main["env"] if entry["name"] != common.PROCESSES]
    containers = [only(main, "name", "securityContext", "volumeMounts"), *spec["containers"][1:]]
    patch = {
        "metadata": pod["metadata"],
        "spec": only(spec, *_POD_FIELDS, "initContainers") | {"containers": containers},
    }
    replicated_job = {"name": REPLICATED_JOB, "template": {"spec": {"template": patch}}}
    patches = [
        {
            "manager": f"{GROUP}/operator",
            "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [replicated_job]}}},
        }
    ]
    reference = {"kind": runtime.kind, "name": runtime.name}
    return parent | {"spec": {"suspend": True, "runtimeRef": reference, "trainer": trainer, "runtimePatches": patches}}


def unsupported_reasons(spec: JobSpec, resolved: Resolved, runtime: Runtime | None) -> Iterator[str]:
    """`runtime` is None if it cannot be read. It is then assumed to set up torchrun, with the default grace period."""
    if spec.priority and not resolved.queue:
        yield f"spec.priority: a TrainJob has a priority only in a queue; set spec.queue, {_OTHER_KIND}"
    yield from _unpatchable_fields(spec.pod or {})
    if spec.runs_entrypoint:
        yield from _fields_that_need_a_shell(spec, resolved)
    asked, given = grace_periods(spec, resolved, runtime)
    if asked > given:
        limit = f"in a queue, a TrainJob's ranks get their runtime's {given} seconds"
        yield f"spec.pod.spec.{GRACE}: {limit}; put it in a runtime of your own, {_OTHER_KIND}"
    torchrun = runtime is None or runtime.sets_up_torchrun
    for name, field in common.user_variables(spec).items():
        if torchrun and name == common.PROCESSES:
            count = spec.env.get(name, "")
            if not (count.isascii() and count.isdecimal() and int(count)):
                yield f"{field}: a TrainJob takes only a whole number from 1 up, in spec.env; write one there"
        elif torchrun and name in _RESERVED:
            yield f"{field}: Kubeflow sets it on a TrainJob; remove it"
    main = _sample_main(spec, resolved, runtime)
    for volume, mounts in Counter(mount["name"] for mount in main.get("volumeMounts", ())).items():
        if mounts > 1:
            limit = f"a TrainJob can mount {volume} only once, and with any checkpoint this makes {mounts}"
            yield f"spec.pod.spec.containers[{MAIN}].volumeMounts: {limit}; mount it whole, {_OTHER_KIND}"
    for field in ("command", "args", "env"):
        if (entries := len(main.get(field, ()))) > _MAX_ENTRIES:
            limit = f"a TrainJob takes {_MAX_ENTRIES} entries, and with the operator's own this has {entries}"
            yield f"spec.{field}: {limit}; use fewer, {_OTHER_KIND}"


def notes(spec: JobSpec, resolved: Resolved, runtime: Runtime | None) -> Iterator[str]:
    if not spec.report and all(entry["name"] != RESULT for entry in _sample_main(spec, resolved, runtime)["env"]):
        yield f"{RESULT} is not set, because a TrainJob takes only {_MAX_ENTRIES} variables."


def grace_periods(spec: JobSpec, resolved: Resolved, runtime: Runtime | None) -> tuple[int, int]:
    """The grace period in seconds that the job asks for, and the one that its ranks get."""
    usual = runtime.grace_seconds if runtime else DEFAULT_GRACE_SECONDS
    asked = grace_seconds(spec, usual)
    return asked, usual if resolved.queue else asked


def _parent_and_template(request: Request, runtime: Runtime | None) -> tuple[Document, Document]:
    name, spec = common.name_of(request), request.spec
    leader = f"{name}-{REPLICATED_JOB}-0-0.{name}.{request.job.namespace}.svc" if spec.nodes > 1 else "localhost"
    folder = spec.working_dir or user_main_container(spec).get("workingDir")
    # A patch cannot set workingDir, so the shell changes folder. It creates the folder, as a container runtime would.
    prelude = [f"{verb} -- {shlex.quote(folder)}" for verb in ("mkdir -p", "cd")] if folder else []
    options = RankOptions(
        common.RANK_PLACEHOLDER,
        leader,
        _default_env(request, runtime, leader),
        prelude=tuple(prelude),
        checkpoint_mount=_own_checkpoint_mount(spec),
        barrier_in_main=True,
        base=runtime.pod_spec if runtime else {},
    )
    parent, pod = common.parent_and_template(request, TRAIN_JOB, options)
    main = pod["spec"]["containers"][0]
    if len(main["env"]) > _MAX_ENTRIES:
        # A job that only just fits can run without it.
        main["env"] = [entry for entry in main["env"] if entry["name"] != RESULT]
    return parent, pod


def _sample_main(spec: JobSpec, resolved: Resolved, runtime: Runtime | None) -> Document:
    sample = Request(JobRef("namespace", "job", "uid"), spec, resolved, submission=1, attempt=1, epoch=1)
    main: Document = _parent_and_template(sample, runtime)[1]["spec"]["containers"][0]
    return main


def _default_env(request: Request, runtime: Runtime | None, leader: str) -> dict[str, str]:
    _, grace = grace_periods(request.spec, request.resolved, runtime)
    if runtime is None or runtime.sets_up_torchrun:
        env = identity.torchrun_timeout(grace)
    else:
        env = identity.torchrun_environment(request, rank=common.RANK_PLACEHOLDER, leader=leader, grace_seconds=grace)
    if runtime and identity.TORCHRUN_TIMEOUT in runtime.variables:
        env.pop(identity.TORCHRUN_TIMEOUT, None)
    return env


def _own_checkpoint_mount(spec: JobSpec) -> str | None:
    """Where the job mounts the whole checkpoint volume, if it does. A patch cannot mount a volume twice."""
    for mount in user_main_container(spec).get("volumeMounts", ()):
        whole = not any(mount.get(key) for key in ("subPath", "subPathExpr", "readOnly"))
        if whole and spec.checkpoint and mount["name"] == spec.checkpoint.volume:
            return str(mount["mountPath"]).rstrip("/")
    return None


def _fields_that_need_a_shell(spec: JobSpec, resolved: Resolved) -> Iterator[str]:
    by_cd = "on a TrainJob is set with cd"
    if spec.working_dir:
        yield needs_shell("spec.workingDir", by_cd, _OTHER_KIND)
    if user_main_container(spec).get("workingDir"):
        yield needs_shell(f"spec.pod.spec.containers[{MAIN}].workingDir", by_cd, _OTHER_KIND)
    if resolved.gang:
        yield needs_shell("spec.gang", "on a TrainJob waits in the main container", _OTHER_KIND)


def _unpatchable_fields(template: Document) -> Iterator[str]:
    fix = f"a TrainJob cannot set it; put it in a runtime of your own, {_OTHER_KIND}"
    if "finalizers" in template.get("metadata", {}):
        yield f"spec.pod.metadata.finalizers: {fix}"
    spec = template.get("spec", {})
    yield from (f"spec.pod.spec.{key}: {fix}" for key in spec if key not in (*_POD_FIELDS, "containers"))
    for container in spec.get("containers", ()):
        path = f"spec.pod.spec.containers[{container['name']}]"
        if container["name"] != MAIN:
            yield f"{path}: a TrainJob cannot add a container; put it in a runtime of your own, {_OTHER_KIND}"
        yield from (f"{path}.{key}: {fix}" for key in container if key not in _MAIN_FIELDS)
