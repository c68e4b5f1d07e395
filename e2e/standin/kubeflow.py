"""Stands in for Trainer, JobSet and the Training Operator. A TrainJob gets a real Job, with no JobSet between."""

import copy
from contextlib import suppress

from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import name_of
from dispatch_operator.kube.resources import EVENTS, SERVICES, Resource, only
from standin.world import (
    BATCH_JOBS,
    PYTORCH_JOBS,
    PYTORCH_PODS,
    TRAIN_JOBS,
    TRAINER,
    condition,
    deleting,
    finished,
    phase,
    reference,
)

_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
_TRAINER_CONTROLLER = "trainer.kubeflow.org/trainjob-controller"


async def reconcile_train_job(world, train_job):
    if finished(train_job) or train_job["spec"].get("managedBy", _TRAINER_CONTROLLER) != _TRAINER_CONTROLLER:
        return
    namespace, name = name_of(train_job)
    job, suspend = world.get(BATCH_JOBS, namespace, f"{name}-node-0"), train_job["spec"].get("suspend", False)
    if job is None:
        owner = reference(train_job, f"{TRAINER}/v1alpha1", "TrainJob")
        await _create_service(world, namespace, name, owner, {_SET_LABEL: name}, publishNotReadyAddresses=True)
        metadata = {"name": f"{name}-node-0", "labels": {_SET_LABEL: name}, "ownerReferences": [owner]}
        spec = await _job_spec(world, train_job) | {"suspend": suspend}
        await world.create(BATCH_JOBS, namespace, {"metadata": metadata, "spec": spec})
    elif end := condition(job, "Complete") or condition(job, "Failed"):
        await world.set_conditions(TRAIN_JOBS, train_job, (end["type"], True, "JobsEnded", end.get("message", "")))
    elif job["spec"]["suspend"] != suspend:
        await world.patch(BATCH_JOBS, job, {"spec": {"suspend": suspend}})


async def _job_spec(world, train_job):
    (namespace, name), spec = name_of(train_job), train_job["spec"]
    kind, trainer = spec["runtimeRef"]["kind"], spec["trainer"]
    runtimes = Resource(TRAINER, "v1alpha1", f"{kind.lower()}s", namespaced=kind == "TrainingRuntime")
    runtime = await world.cluster.api.call("GET", runtimes.path(namespace, spec["runtimeRef"]["name"]))
    steps = runtime["spec"]["template"]
    for patch in spec["runtimePatches"]:
        steps = _patched(steps, patch["trainingRuntimeSpec"]["template"])
    env = trainer["env"]
    if "torch" in runtime["spec"]["mlPolicy"]:
        index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
        torchrun = {"NNODES": trainer["numNodes"], "NPROC_PER_NODE": trainer["numProcPerNode"]}
        torchrun |= {"MASTER_ADDR": f"{name}-node-0-0.{name}", "MASTER_PORT": 29500}
        env = [*env, {"name": "PET_NODE_RANK", "valueFrom": index}]
        env += [{"name": f"PET_{key}", "value": str(value)} for key, value in torchrun.items()]
    node = {"name": "node", "env": env} | only(trainer, "image", "command", "args")
    node["resources"] = trainer.get("resourcesPerNode", {})
    pod = {"metadata": {"labels": {_SET_LABEL: name}}, "spec": {"subdomain": name, "containers": [node]}}
    defaults = {"completionMode": "Indexed", "template": {"spec": {"restartPolicy": "OnFailure"}}}
    job = _patched(defaults, steps["spec"]["replicatedJobs"][0]["template"]["spec"])
    return _patched(job, {"parallelism": trainer["numNodes"], "completions": trainer["numNodes"], "template": pod})


def _patched(base, patch):
    if isinstance(base, dict):
        return base | {key: _patched(base[key], value) if key in base else value for key, value in patch.items()}
    if isinstance(base, list) and all(isinstance(item, dict) and "name" in item for item in [*base, *patch]):
        return [*_patched({item["name"]: item for item in base}, {item["name"]: item for item in patch}).values()]
    return patch


async def reconcile_pytorch_job(world, job):
    if finished(job):
        return
    pods, workers = world.owned_by(PYTORCH_PODS, job), job["spec"]["pytorchReplicaSpecs"]["Worker"]
    phases = ["Failed" if phase(pod) == "Running" and deleting(pod) else phase(pod) for pod in pods]
    if job["spec"]["runPolicy"].get("suspend"):
        for pod in pods:
            await world.delete(PYTORCH_PODS, pod)
    elif "Failed" in phases or phases.count("Succeeded") == workers["replicas"]:
        end = "Failed" if "Failed" in phases else "Succeeded"
        await world.set_conditions(
            PYTORCH_JOBS, job, (end, True, f"PyTorchJob{end}", f"The PyTorchJob has {end.lower()}.")
        )
    else:
        # As upstream does, re-create a pod that was deleted while not running, whatever the restart policy.
        for index in range(workers["replicas"]):
            if all(not pod["metadata"]["name"].endswith(f"-worker-{index}") for pod in pods):
                await _make_worker(world, job, workers, index)


async def _make_worker(world, job, workers, index):
    namespace, name = name_of(job)
    owner, pod = reference(job, "kubeflow.org/v1", "PyTorchJob"), copy.deepcopy(workers["template"])
    labels = {"job-name": name, "replica-type": "worker", "replica-index": str(index)}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    pod["metadata"] |= {"name": f"{name}-worker-{index}", "ownerReferences": [owner]}
    pod["metadata"]["labels"] |= labels
    pod["spec"]["restartPolicy"] = workers["restartPolicy"]
    added = {
        "PYTHONUNBUFFERED": 1,
        "PET_NPROC_PER_NODE": job["spec"]["nprocPerNode"],
        "PET_NNODES": workers["replicas"],
    }
    for container in pod["spec"]["containers"]:
        container.setdefault("env", []).extend({"name": key, "value": str(value)} for key, value in added.items())
    await _create_service(world, namespace, pod["metadata"]["name"], owner, labels)
    try:
        await world.create(PYTORCH_PODS, namespace, pod)
    except ApiError as error:
        # Upstream tells of a refused pod in such an Event, and tries again.
        about = {"kind": "PyTorchJob", "namespace": namespace, "name": name, "uid": job["metadata"]["uid"]}
        event = {"metadata": {"name": name}, "involvedObject": about, "type": "Warning", "reason": "FailedCreatePod"}
        with suppress(ApiError):
            await world.cluster.api.call(
                "POST", EVENTS.path(namespace), event | {"message": f"Error creating: {error}"}
            )
        raise


async def _create_service(world, namespace, name, owner, selector, **more):
    metadata = {"name": name, "ownerReferences": [owner]}
    service = {"metadata": metadata, "spec": {"clusterIP": "None", "selector": selector, **more}}
    with suppress(ApiError):  # It may be there from an earlier reconcile.
        await world.cluster.api.call("POST", SERVICES.path(namespace), service)
