"""A pod template: what has a field of its own moves there, and the rest goes to `pod` as it is."""

from collections.abc import Collection

from dispatch_operator.api.units import amount
from dispatch_operator.cli.convert import metadata
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import Given, Target, filled
from dispatch_operator.cli.convert.variables import Variables
from dispatch_operator.kube.resources import Document


def main_of(template: Field, name: str | None = None) -> Field:
    containers = template.at("spec.containers")
    if not containers.items():
        raise containers.fault("is required; add it")
    return next((c for c in containers.items() if c["name"].value == name), containers.items()[0])


def carry(
    template: Field, main: Field, target: Target, given: Given, *, injected: Collection[str] = (), indexed: bool = False
) -> None:
    spec = template["spec"]
    main["name"].take()
    carry_image(main["image"], main["image"].text(), target, given)
    own = carry_process(main, main["resources"], target, given, injected=injected, indexed=indexed)
    if main["workingDir"].text().startswith("/"):
        target.job["workingDir"] = main["workingDir"].text()
    else:
        own["workingDir"] = main["workingDir"].text()
    for key in ("restartPolicy", "restartPolicyRules"):
        main[key].drop("only a rule in policy runs a rank again")
    others = [container for container in spec["containers"].items() if container is not main]
    for other in others:
        other.change(f"stays in pod, but only {main.path} decides whether a rank succeeds")
    more = _placement(spec, target)
    pod_spec = spec.rest()
    if node := more.pop("nodeName", None):
        selector = {key: value.text() for key, value in spec["nodeSelector"].entries().items()}
        pod_spec["nodeSelector"] = selector | {"kubernetes.io/hostname": node}
    set_pod(
        target, metadata.marks(template["metadata"]), pod_spec | more, own | main.rest(), [o.take() for o in others]
    )


def set_pod(target: Target, marks: Document, spec: Document, main: Document, others: Collection[Document] = ()) -> None:
    containers = [*([{"name": "main"} | filled(main)] if filled(main) else ()), *others]
    target.job["pod"] = filled({"metadata": marks, "spec": filled(spec | {"containers": containers})})


def carry_image(source: Field, image: str, target: Target, given: Given, lack: str = "is not given") -> None:
    target.job["image"] = image or given.image
    if not target.job["image"]:
        source.block(f"{lack}, and a job must name its image; pass --image")


def carry_process(
    container: Field,
    resources: Field,
    target: Target,
    given: Given,
    *,
    injected: Collection[str] = (),
    indexed: bool = False,
) -> Document:
    """Takes the command, env and resources. Returns the part of them that only `main` in `pod` can say."""
    variables, program = Variables(container, injected=injected, indexed=indexed), container["command"]
    # The image's ENTRYPOINT is not expanded.
    words = program.texts() or [word.replace("$", "$$") for word in given.entrypoint]
    if not words:
        program.block("is not given, and a job cannot run its image's ENTRYPOINT unnamed; pass it as --entrypoint")
    arguments = container["args"]
    source = arguments if any("$" in word for word in arguments.texts()) else program
    target.job["command"] = variables.command(source, [*words, *arguments.texts()])
    target.section("env").update(variables.literal)
    return {"env": list(variables.in_pod.values()), "resources": _resources(resources, target.section("resources"))}


def _resources(source: Field, ours: Document) -> Document:
    requests, limits = (
        {name: _quantity(value) for name, value in source[part].entries().items()} for part in ("requests", "limits")
    )
    if amount(cpu := requests.get("cpu", limits.get("cpu", "0"))):
        ours["cpu"] = cpu
        requests.pop("cpu", None)
    # Ours is both request and limit, so any other pair stays in the pod.
    if "memory" in limits and amount(requests.get("memory", limits["memory"])) == amount(limits["memory"]):
        ours["memory"] = limits.pop("memory")
        requests.pop("memory", None)
    if name := next((name for name in limits if name.endswith("/gpu")), None):
        count = amount(limits[name])
        if count % 1 or amount(requests.pop(name, limits[name])) != count:
            raise source["limits"][name].fault("must be a whole number, and equal to its request")
        ours |= {"gpus": int(count)} | ({} if name == "nvidia.com/gpu" else {"gpuResource": name})
        del limits[name]
    return filled({"requests": requests, "limits": limits, **source.rest()})


def _quantity(source: Field) -> str:
    try:
        amount(text := str(source.take()))
    except ValueError as error:
        raise source.fault(str(error)) from None
    return text


def _placement(spec: Field, target: Target) -> Document:
    """The fields that the operator sets itself."""
    if deadline := spec["activeDeadlineSeconds"]:
        target.limit_time(deadline, deadline.count())
        deadline.change("becomes timeLimit; past it the job fails, unless you add a rule for time-limit")
    if node := spec["nodeName"].text():
        spec["nodeName"].change("becomes a nodeSelector, so the scheduler's checks now apply")
    if target.batch or target.job.get("nodes", 1) > 1:
        for key in ("hostname", "subdomain"):
            spec[key].drop("pods that must reach each other are one job with nodes, and use DISPATCH_LEADER")
    # In a queue, our priority is a WorkloadPriorityClass.
    if "queue" not in target.job:
        target.job["priority"] = spec["priorityClassName"].text()
    return {"nodeName": node}
