"""Converts a pod template. What has a field in a DispatchJob moves to it, and the rest goes to `pod` unchanged."""

from collections.abc import Collection

from dispatch_operator.api.units import amount
from dispatch_operator.cli.convert import metadata
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Hints, Target, without_empty
from dispatch_operator.cli.convert.variables import Variables
from dispatch_operator.kube.resources import Document


def main_container(template: Field, name: str | None = None) -> Field:
    containers = template.at("spec.containers")
    if not containers.items():
        raise containers.missing()
    return next((c for c in containers.items() if c["name"].value == name), containers.items()[0])


def carry(
    template: Field, main: Field, target: Target, hints: Hints, *, injected: Collection[str] = (), indexed: bool = False
) -> None:
    spec = template["spec"]
    main["name"].take()
    carry_image(main["image"], main["image"].text(), target, hints)
    own = carry_process(main, main["resources"], target, hints, injected=injected, indexed=indexed)
    if main["workingDir"].text().startswith("/"):
        target.job["workingDir"] = main["workingDir"].text()
    else:
        own["workingDir"] = main["workingDir"].text()
    for key in ("restartPolicy", "restartPolicyRules"):
        main[key].drop("only a rule in policy runs a rank again")
    others = [container for container in spec["containers"].items() if container is not main]
    for other in others:
        other.change(f"stays in pod, but only {main.path} decides whether a rank succeeds")
    _carry_operator_fields(spec, target)
    pod_spec = spec.rest()
    if node := spec["nodeName"].text():
        selector = {key: value.text() for key, value in spec["nodeSelector"].entries().items()}
        pod_spec["nodeSelector"] = selector | {"kubernetes.io/hostname": node}
    pod_metadata = metadata.user_metadata(template["metadata"])
    set_pod(target, pod_metadata, pod_spec, own | main.rest(), [other.take() for other in others])


def set_pod(
    target: Target, pod_metadata: Document, spec: Document, main: Document, others: Collection[Document] = ()
) -> None:
    containers = [*([{"name": "main"} | without_empty(main)] if without_empty(main) else ()), *others]
    target.job["pod"] = without_empty(
        {"metadata": pod_metadata, "spec": without_empty(spec | {"containers": containers})}
    )


def carry_image(source: Field, image: str, target: Target, hints: Hints, if_missing: str = "is not given") -> None:
    target.job["image"] = image or hints.image
    if not target.job["image"]:
        source.block(f"{if_missing}, and a job must name its image; pass --image")


def carry_process(
    container: Field,
    resources: Field,
    target: Target,
    hints: Hints,
    *,
    injected: Collection[str] = (),
    indexed: bool = False,
) -> Document:
    """Takes the command, env and resources. Returns what has to stay on the container `main` in `pod`."""
    variables, program = Variables(container, injected=injected, indexed=indexed), container["command"]
    # Kubernetes does not expand $(NAME) in an image's ENTRYPOINT, so each $ in it is escaped.
    words = program.texts() or [word.replace("$", "$$") for word in hints.entrypoint]
    arguments = container["args"]
    if not words and target.batch:
        require_entrypoint(program, "a batch starts its tasks from sh")
    elif not words and variables.need_shell(arguments.texts()):
        require_entrypoint(program, "the $(NAME) in args is filled in by sh")
    source = arguments if any("$" in word for word in arguments.texts()) else program
    target.job["command" if words or target.batch else "args"] = variables.command(source, [*words, *arguments.texts()])
    target.section("env").update(variables.literal)
    return {"env": list(variables.in_pod.values()), "resources": _resources(resources, target.section("resources"))}


def require_entrypoint(command: Field, why: str) -> None:
    command.block(f"is not given, and {why}, which must be told the image's ENTRYPOINT; pass it as --entrypoint")


def _resources(source: Field, ours: Document) -> Document:
    requests, limits = (
        {name: _quantity(value) for name, value in source[part].entries().items()} for part in ("requests", "limits")
    )
    if amount(cpu := requests.get("cpu", limits.get("cpu", "0"))):
        ours["cpu"] = cpu
        requests.pop("cpu", None)
    # `resources.memory` is both the request and the limit, so a request and a limit that differ stay in `pod`.
    if "memory" in limits and amount(requests.get("memory", limits["memory"])) == amount(limits["memory"]):
        ours["memory"] = limits.pop("memory")
        requests.pop("memory", None)
    if name := next((name for name in limits if name.endswith("/gpu")), None):
        count = amount(limits[name])
        if count % 1 or amount(requests.pop(name, limits[name])) != count:
            raise source["limits"][name].error("must be a whole number, and equal to its request")
        ours |= {"gpus": int(count)} | ({} if name == "nvidia.com/gpu" else {"gpuResource": name})
        del limits[name]
    return without_empty({"requests": requests, "limits": limits, **source.rest()})


def _quantity(source: Field) -> str:
    try:
        amount(text := str(source.take()))
    except ValueError as error:
        raise source.error(str(error)) from None
    return text


def _carry_operator_fields(spec: Field, target: Target) -> None:
    """Converts the fields of a pod's spec that the operator sets itself."""
    if deadline := spec["activeDeadlineSeconds"]:
        target.limit_time(deadline, deadline.count())
        deadline.change("becomes timeLimit; past it the job fails, unless you add a rule for time-limit")
    if spec["nodeName"].text():
        spec["nodeName"].change("becomes a nodeSelector, so the scheduler's checks now apply")
    if target.batch or target.job.get("nodes", 1) > 1:
        for key in ("hostname", "subdomain"):
            spec[key].drop("pods that must reach each other are one job with nodes, and use DISPATCH_LEADER")
    # With a queue, `priority` names a WorkloadPriorityClass, so the pod's PriorityClass stays in `pod`.
    if "queue" not in target.job:
        target.job["priority"] = spec["priorityClassName"].text()
