"""The pod spec that each Kubernetes backend would give rank 0, as far as the operator decides it."""

import copy
from pathlib import Path

import yaml

from dispatch_adapters.kubeflow.manifests import pytorchjob, trainjob
from dispatch_adapters.kubeflow.runtime import Runtime
from dispatch_adapters.kubernetes.manifests.plain_pod import plain_pod
from dispatch_operator.core.job.inputs import read_spec
from dispatch_operator.core.port import JobRef, Request
from planner.planning import planned

KINDS = ("pods", "TrainJob", "PyTorchJob")
_SHIPPED = yaml.safe_load((Path(__file__).parents[2] / "runtimes" / "dispatch-torch.yaml").read_text())["spec"]


def on(kind):
    return {"backend": "pods"} if kind == "pods" else {"backend": "kubeflow", "kubeflow": {"kind": kind}}


def runtime_with(ml_policy=None, **pod_spec):
    spec = copy.deepcopy(_SHIPPED)
    _pod_spec_of(spec).update(pod_spec)
    return Runtime("TrainingRuntime", "mine", spec | ({"mlPolicy": ml_policy} if ml_policy else {}))


def request_for(fields, grown_to=None):
    resolved = planned(fields).resolved
    if grown_to:
        resolved.resources = resolved.resources.model_copy(update={"memory": grown_to})
    spec = read_spec({"image": "busybox", "command": ["true"]} | fields)
    return Request(JobRef("team", "job", "uid"), spec, resolved, 1, 1, 1)


def pod_spec(kind, fields, *, runtime=None, grown_to=None):
    request = request_for(on(kind) | fields, grown_to)
    if kind == "pods":
        return plain_pod(request, 0)["spec"]
    if kind == "PyTorchJob":
        return pytorchjob.manifest(request)["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]
    made = trainjob.manifest(request, runtime or runtime_with())["spec"]
    patch = _pod_spec_of(made["runtimePatches"][0]["trainingRuntimeSpec"])
    patch["containers"][0] |= made["trainer"]
    return patch


def annotations(kind, fields):
    request = request_for(on(kind) | fields)
    if kind == "pods":
        pod = plain_pod(request, 0)
    elif kind == "PyTorchJob":
        pod = pytorchjob.manifest(request)["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    else:
        pod = _pod_of(trainjob.manifest(request, runtime_with())["spec"]["runtimePatches"][0]["trainingRuntimeSpec"])
    return pod["metadata"]["annotations"]


def _pod_of(runtime_spec):
    return runtime_spec["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]


def _pod_spec_of(runtime_spec):
    return _pod_of(runtime_spec)["spec"]
