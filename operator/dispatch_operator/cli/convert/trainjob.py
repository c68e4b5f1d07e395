"""A TrainJob. Settings that it leaves to its runtime are read from that runtime, if it is in the same files."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dispatch_operator.cli.convert import metadata, pod, retries
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Hints, Target, without_empty
from dispatch_operator.kube.resources import Document

RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
_STOCK_RUNTIME = "torch-distributed"
_STEP = "node"
_INJECTED = (
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
    "PET_NNODES",
    "PET_NODE_RANK",
    "PET_NPROC_PER_NODE",
    "JOB_COMPLETION_INDEX",
)


def convert(source: Field, hints: Hints) -> Target:
    target, spec = Target(job={"backend": "kubeflow", "kubeflow": {"kind": "TrainJob"}}), source["spec"]
    metadata.carry(source, target)
    metadata.carry_controls(spec, target)
    trainer, reference = spec["trainer"], spec["runtimeRef"]
    runtime = _runtime(reference, hints)
    target.delete_after(runtime.at("template.spec.ttlSecondsAfterFinished"))
    step = _step(runtime)
    base = pod.main_container(step.at("template.spec.template"), _STEP) if step else Field(None)
    if spec["initializer"]:
        spec["initializer"].block("a job has one step; run this as a job of its own, and name that in after")
    if_missing = f"is left to the runtime {reference['name'].value}, which no -f gives"
    pod.carry_image(trainer["image"], trainer["image"].text() or base["image"].text(), target, hints, if_missing)
    if not trainer["command"]:
        # The runtime's command takes the place of an ENTRYPOINT.
        hints = replace(hints, entrypoint=base["command"].texts() or hints.entrypoint)
    own = pod.carry_process(trainer, trainer["resourcesPerNode"], target, hints, injected=_INJECTED)
    _carry_size(trainer, runtime, target)
    _carry_patches(spec, own, target)
    _carry_retries(reference, step.at("template.spec.backoffLimit"), target)
    _choose_runtime(reference, runtime, base, target)
    return target


def _runtime(reference: Field, hints: Hints) -> Field:
    kind, name = reference["kind"].text(RUNTIME_KINDS[0]), reference["name"].text()
    reference["apiGroup"].take()
    if not name:
        raise reference["name"].missing()
    found = (m.document for m in hints.others if (m.document.get("kind"), m.metadata.get("name")) == (kind, name))
    return Field(next(found, {}).get("spec"), f"{kind}/{name}.spec", reference.notes)


def _step(runtime: Field) -> Field:
    steps = runtime.at("template.spec.replicatedJobs").items()
    ours = next((step for step in steps if step["name"].text() == _STEP), Field(None))
    for step in (step for step in steps if step is not ours):
        step.block(f"a job has one step, so {step['name'].value} cannot be part of it")
    for key in ("mpi", "flux"):
        if (policy := runtime["mlPolicy"][key]).value is not None:
            policy.block("only runtimes for torch, or for no framework, can run a job")
    return ours


def _choose_runtime(reference: Field, runtime: Field, base: Field, target: Target) -> None:
    """The stock runtime lets the kubelet rerun a rank, so `dispatch-torch` replaces it unless the site changed it."""
    name = reference["name"].text()
    if name == _STOCK_RUNTIME:
        base["name"].take()
        base["image"].take()
        runtime.at("mlPolicy.torch").entries()
        for step in runtime.at("template.spec.replicatedJobs").items():
            step.at("template.metadata.labels")["trainer.kubeflow.org/trainjob-ancestor-step"].take()
        if not list(runtime.unread()):
            unseen = "" if runtime else "; anything that your site added to it is not carried over"
            reference.change(f"{name} becomes dispatch-torch, under which no rank runs twice{unseen}")
            return
    target.section("kubeflow")["runtime"] = name
    reference.change(f"{name} must stay in the cluster; plan says whether it is fit, and whether it weakens identity")


def _carry_size(trainer: Field, runtime: Field, target: Target) -> None:
    nodes, processes = trainer["numNodes"], trainer["numProcPerNode"]
    target.job["nodes"] = nodes.count(runtime.at("mlPolicy.numNodes").count(1))
    if not (nodes or runtime):
        nodes.change("is left to the runtime, which no -f gives; 1 is assumed")
    if (count := processes.word("auto")).isdecimal():
        target.section("env")["PET_NPROC_PER_NODE"] = count
    elif count == "cpu" or not target.section("resources").get("gpus"):
        processes.change("torchrun starts one process for each GPU, or else one, and no longer one for each core")


def _carry_retries(reference: Field, limit: Field, target: Target) -> None:
    if budget := min(limit.count(retries.DEFAULT_BACKOFF_LIMIT), retries.MAX_BUDGET):
        target.job["policy"] = {"rules": retries.rerun_rules(retries.FAILURES, budget)}
        which = "its" if limit else "a Job's default"
        reference.change(f"{which} backoffLimit of {budget} becomes a rule: after a failure all ranks start again")


def _carry_patches(spec: Field, main: Document, target: Target) -> None:
    pod_metadata = {part: {k: v.text() for k, v in spec[part].entries().items()} for part in ("labels", "annotations")}
    for part in (part for part in pod_metadata if pod_metadata[part]):
        spec[part].change("goes on the pods, and not on a JobSet")
    pod_spec: Document = {}
    for patch in _patches(spec):
        pod_metadata = _merged(pod_metadata, metadata.user_metadata(patch["metadata"]))
        for container in patch.at("spec.containers").items():
            if container["name"].text() == _STEP:
                main = _merged(main, container.rest())
            else:
                container.drop("a TrainJob of ours patches only its own container; put this in the runtime")
        patch.at("spec.initContainers").drop("a TrainJob of ours cannot patch them; put this in the runtime")
        pod_spec = _merged(pod_spec, patch["spec"].rest())
    pod.set_pod(target, without_empty(pod_metadata), pod_spec, main)


def _patches(spec: Field) -> Iterator[Field]:
    """The patches to the trainer's pod: `podTemplateOverrides` until Trainer 2.1, and `runtimePatches` since."""
    for override in spec["podTemplateOverrides"].items():
        if _STEP in [job["name"].text() for job in override["targetJobs"].items()]:
            yield override
        else:
            override.drop("is for another step")
    for patch in spec["runtimePatches"].items():
        patch["manager"].take()
        for step in patch.at("trainingRuntimeSpec.template.spec.replicatedJobs").items():
            if step["name"].text() == _STEP:
                yield step.at("template.spec.template")
            else:
                step.drop("is for another step")


def _merged(earlier: Any, later: Any) -> Any:
    """The later patch wins, and items of a list are matched by name."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        names = [item["name"] for item in later if isinstance(item, dict) and "name" in item]
        return [item for item in earlier if not (isinstance(item, dict) and item.get("name") in names)] + later
    return later
