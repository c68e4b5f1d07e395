"""A job as a PyTorchJob.

Every rank is a Worker. With a Master, the PyTorchJob would succeed, and give up its quota, as soon as rank 0 did,
and the Workers could not start once rank 0 had ended.
"""

from collections.abc import Iterator

from dispatch_adapters.kubeflow.kinds import PYTORCH_JOB
from dispatch_adapters.kubeflow.manifests import common
from dispatch_adapters.kubernetes.manifests.template import RankOptions, grace_seconds
from dispatch_operator.api.job import JobSpec
from dispatch_operator.core import identity
from dispatch_operator.core.port import Request
from dispatch_operator.kube.resources import Document

_PORT = 23456
"""The port that Kubeflow puts on each pod's Service."""
_ISTIO = "sidecar.istio.io/inject"


def manifest(request: Request) -> Document:
    nodes, processes = request.spec.nodes, common.processes(request)
    leader = f"{common.name_of(request)}-worker-0.{request.job.namespace}.svc" if nodes > 1 else "localhost"
    # Kubeflow sets these only where there is a Master.
    rendezvous = {"MASTER_ADDR": leader, "MASTER_PORT": str(_PORT)}
    defaults = rendezvous | {f"PET_{name}": value for name, value in rendezvous.items()}
    defaults |= {"RANK": common.RANK_PLACEHOLDER, "PET_NODE_RANK": common.RANK_PLACEHOLDER}
    defaults["WORLD_SIZE"] = str(nodes * (int(processes) if processes.isdecimal() else 1))
    defaults |= identity.torchrun_timeout(grace_seconds(request.spec))
    parent, pod = common.parent_and_template(
        request, PYTORCH_JOB, RankOptions(common.RANK_PLACEHOLDER, leader, defaults)
    )
    main = pod["spec"]["containers"][0]
    main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    main["env"] = [entry for entry in main["env"] if entry["name"] != common.PROCESSES]
    pod["metadata"]["annotations"].setdefault("kubectl.kubernetes.io/default-container", PYTORCH_JOB.main)
    # Kubeflow's jobs do not work behind Istio's sidecar. The label would override a user's annotation.
    if _ISTIO not in pod["metadata"]["annotations"]:
        pod["metadata"]["labels"].setdefault(_ISTIO, "false")
    workers = {"replicas": nodes, "restartPolicy": pod["spec"].pop("restartPolicy"), "template": pod}
    spec = {
        "runPolicy": {"suspend": True, "cleanPodPolicy": "None"},
        "nprocPerNode": processes,
        "pytorchReplicaSpecs": {"Worker": workers},
    }
    return parent | {"spec": spec}


def unsupported_reasons(spec: JobSpec) -> Iterator[str]:
    if spec.kubeflow and spec.kubeflow.runtime:
        yield "spec.kubeflow.runtime: a PyTorchJob has no runtime; remove it, or set kind: TrainJob"
    pod = (spec.pod or {}).get("spec", {})
    for field in ("containers", "initContainers"):
        if any(container["name"] == PYTORCH_JOB.main for container in pod.get(field, ())):
            fix = "name it main if it is the job's own container, and anything else if it is not"
            yield f"spec.pod.spec.{field}[{PYTORCH_JOB.main}]: main takes this name on a PyTorchJob; {fix}"
    for name, field in common.user_variables(spec).items():
        if name == common.PROCESSES and name not in spec.env:
            yield f"{field}: a PyTorchJob takes it only from spec.env; move it there"
        elif name == "PET_NNODES" or (name == "PYTHONUNBUFFERED" and spec.env.get(name) != "1"):
            yield f"{field}: Kubeflow would overwrite it on a PyTorchJob; remove it"
