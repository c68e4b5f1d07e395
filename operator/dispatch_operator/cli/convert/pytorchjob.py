"""A PyTorchJob. Its Master and Workers become ranks, which all have one template."""

from dispatch_operator.cli.convert import metadata, pod, retries
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Hints, Target, capped

_MAIN = "pytorch"
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "PET_MASTER_ADDR", "PET_MASTER_PORT")
_INJECTED = (*_RENDEZVOUS, "RANK", "WORLD_SIZE", "PET_NODE_RANK", "PET_NNODES", "PET_NPROC_PER_NODE")
_ESSENTIAL_KEYS = ("containers", "image", "command", "args", "env", "envFrom", "workingDir", "volumes", "volumeMounts")
_RETRYABLE_CODES = range(128, 256)


def convert(source: Field, hints: Hints) -> Target:
    target, spec = Target(job={"backend": "kubeflow", "kubeflow": {"kind": "PyTorchJob"}}), source["spec"]
    metadata.carry(source, target)
    metadata.carry_controls(spec["runPolicy"], target)
    replicas = spec["pytorchReplicaSpecs"]
    roles = {name.lower(): role for name, role in replicas.entries().items()}
    if unknown := [role for name, role in roles.items() if name not in ("master", "worker")]:
        raise unknown[0].error("must be Master or Worker")
    ranks = {name: role["replicas"].count(1) for name, role in roles.items()}
    if not any(ranks.values()):
        raise replicas.error("needs a Master or a Worker; add one")
    target.job["nodes"] = sum(ranks.values())
    common = roles["worker" if ranks.get("worker") else "master"]
    _carry_retries(common["restartPolicy"], spec, target)
    template = common["template"]
    template.at("spec.restartPolicy").drop("Kubeflow ignores it too, for the replica's own")
    main = pod.main_container(template, _MAIN)
    pod.carry(template, main, target, hints, injected=_INJECTED)
    for name, role in roles.items():
        if not ranks[name]:
            role.drop("has no replicas")
        elif role is not common:
            role.change("becomes rank 0; the job now succeeds when every rank has, and not when the Master has")
            for key in ("restartPolicy", "template"):
                _compare(role[key], common[key].value, essential=False)
    _carry_torchrun(spec, target)
    if "args" in target.job and "setup" in target.job:
        pod.require_entrypoint(main["command"], "the address of the elastic rendezvous is set by sh")
    return target


def _compare(master: Field, worker: object, *, essential: bool) -> None:
    if master.value == worker:
        master.take()
    elif isinstance(master.value, dict) and isinstance(worker, dict):
        for key in master.value | worker:
            _compare(master[key], worker.get(key), essential=key in _ESSENTIAL_KEYS)
    elif master.path.endswith(".containers") and isinstance(worker, list) and len(master.items()) == len(worker):
        for container, other in zip(master.items(), worker, strict=True):
            _compare(container, other, essential=False)
    elif essential:
        master.block("differs from the Worker's, and all ranks have one template; make them alike, and test RANK")
    else:
        master.take()
        master.change("differs from the Worker's, which every rank now gets")


def _carry_retries(restart: Field, spec: Field, target: Target) -> None:
    limit = spec.at("runPolicy.backoffLimit")
    policy = restart.text("OnFailure")
    if policy not in ("Always", "OnFailure", "ExitCode", "Never"):
        raise restart.error("must be Always, OnFailure, ExitCode or Never")
    budget = capped(limit, limit.count(retries.UNLIMITED_BUDGET), retries.MAX_BUDGET, "the budget")
    rules = retries.rerun_rules(retries.FAILURES if policy != "Never" else retries.DISRUPTIONS, budget)
    if not rules:
        return
    if policy == "ExitCode":
        rules = list(retries.for_exit_codes(rules[0], _RETRYABLE_CODES))
    target.job["policy"] = {"rules": rules}
    what = "a lost pod" if policy == "Never" else "a failure"
    restart.change(f"{policy} becomes a resubmit rule: after {what} all ranks start again, in new pods")
    if not limit:
        limit.change(f"there was no limit, but every rule needs a budget; it is {budget}")
    elif len(rules) > 1:
        limit.change("becomes each rule's budget")


def _carry_torchrun(spec: Field, target: Target) -> None:
    """The variables that the Training Operator would have set."""
    env, elastic = target.section("env"), spec["elasticPolicy"]
    for name in ("PET_NNODES", "PYTHONUNBUFFERED"):
        if env.pop(name, None) is not None:
            spec["pytorchReplicaSpecs"].change(f"env {name} is left out, as Kubeflow overwrites it")
    # Always set: the operator's default is the number of GPUs, and WORLD_SIZE would be multiplied by that.
    env["PET_NPROC_PER_NODE"] = spec["nprocPerNode"].word() or elastic["nProcPerNode"].word(
        env.get("PET_NPROC_PER_NODE", "auto")
    )
    if elastic.value is None:
        return
    for key in ("minReplicas", "maxReplicas", "metrics"):
        elastic[key].drop(f"a job is not elastic; it always has {target.job['nodes']} nodes")
    env["PET_RDZV_BACKEND"] = elastic["rdzvBackend"].text("c10d")
    port = elastic["rdzvPort"].count() or "$MASTER_PORT"
    if host := elastic["rdzvHost"].text():
        env["PET_RDZV_ENDPOINT"] = f"{host}:{elastic['rdzvPort'].count(23456)}"
    else:
        target.job["setup"] = [f'export PET_RDZV_ENDPOINT="$MASTER_ADDR:{port}"']
        elastic["rdzvHost"].change("is rank 0, which setup names; the image must have sh")
    if identity := elastic["rdzvId"].text():
        env["PET_RDZV_ID"] = identity
    for key in ("rdzvBackend", "rdzvHost", "rdzvId"):
        if "$" in elastic[key].text():
            elastic[key].change("Kubernetes expanded $(NAME) and $$ in it, but env is literal; export it in setup")
    if restarts := elastic["maxRestarts"].count():
        env["PET_MAX_RESTARTS"] = str(restarts)
        elastic["maxRestarts"].change("stays torchrun's own; its restarts spend no budget and share one DISPATCH_EPOCH")
