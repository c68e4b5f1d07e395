"""What plain pods can do, and what a job must not ask of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from dispatch_adapters.pods import manifests
from dispatch_adapters.pods.shape import misshapen
from dispatch_adapters.pods.signals import MAIN
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import GROUP
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.reading import nearest
from dispatch_operator.api.vocabulary import Capability, Support
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.kube.resources import Document

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


class PodsProfile:
    outside = False

    def capabilities(self) -> Mapping[Capability, Support]:
        table: dict[Capability, Support] = dict.fromkeys(get_args(Capability), "Yes")
        # Logs go with the pod and its node, unless the cluster ships them elsewhere.
        return table | {"Queue": "No", "OutputRetained": "Unknown"}

    def invalid(self, spec: JobSpec, resolved: Resolved) -> str | None:
        return next(_faults(spec, resolved), None)

    def unsupported(self, spec: JobSpec, resolved: Resolved) -> str | None:
        if spec.checkpoint and spec.checkpoint.path:
            return "spec.checkpoint.path: pods keep checkpoints on a volume; use claimName or volume"
        if _QUEUE_LABEL in (spec.pod or {}).get("metadata", {}).get("labels", {}):
            return f"spec.pod.metadata.labels.{_QUEUE_LABEL}: this backend has no queues; remove it"
        return None

    def weakened(self, spec: JobSpec) -> str | None:
        return None

    def support(self, rules: Sequence[Rule]) -> Sequence[Support]:
        return ["No" if rule.action == "requeue" else "Yes" for rule in rules]

    def offer(self, rules: Sequence[Rule]) -> Sequence[int]:
        return ()


def _faults(spec: JobSpec, resolved: Resolved) -> Iterator[str]:
    """Only the first is taken, so each check may rely on those before it."""
    if spec.pod:
        yield from misshapen(spec.pod)
        yield from _trespasses(spec.pod)
    conflicts: list[str] = []
    sample = Request(JobRef("namespace", "job", "uid"), spec, resolved, submission=1, attempt=1, epoch=1)
    pod = manifests.pod(sample, 0, conflicts)["spec"]
    for path in conflicts:
        yield f"{path}: conflicts with what the operator sets from the job's own fields; remove it"
    if "image" not in pod["containers"][0]:
        yield "spec.image: is required on this backend; name the container image"
    for container in pod["containers"][1:]:
        if "image" not in container:
            fix = f"give it one, or name it {MAIN} if it is meant for the job's own container"
            yield f"spec.pod.spec.containers[{container['name']}]: has no image; {fix}"
    volumes = [volume["name"] for volume in (spec.pod or {}).get("spec", {}).get("volumes", ())]
    if spec.checkpoint and (volume := spec.checkpoint.volume) and volume not in volumes:
        fix = nearest(volume, volumes) if volumes else "add it there, or use claimName"
        yield f"spec.checkpoint.volume: spec.pod.spec.volumes has no {volume}; {fix}"


def _trespasses(template: Document) -> Iterator[str]:
    """Fields that we leave unset, or set only sometimes, and that still are not the user's."""
    metadata, spec = template.get("metadata", {}), template.get("spec", {})
    for field in metadata.keys() - {"labels", "annotations", "finalizers"}:
        yield f"spec.pod.metadata.{field}: is set by the operator; remove it"
    for field in ("labels", "annotations"):
        for key in (key for key in metadata.get(field, ()) if key.startswith(f"{GROUP}/")):
            yield f"spec.pod.metadata.{field}.{key}: keys under {GROUP} are the operator's; remove it"
    if "nodeName" in spec:
        yield "spec.pod.spec.nodeName: would bypass the gate; use a nodeSelector on kubernetes.io/hostname"
    for main in (container for container in spec.get("containers", ()) if container["name"] == MAIN):
        path = f"spec.pod.spec.containers[{MAIN}]"
        if "args" in main:
            yield f"{path}.args: would be added to the command; move them to spec.command"
        for field in main.keys() & {"restartPolicy", "restartPolicyRules"}:
            yield f"{path}.{field}: would rerun a rank under its old identity; use a rule in spec.policy"
        for name in (entry["name"] for entry in main.get("env", ()) if str(entry["name"]).startswith("DISPATCH_")):
            yield f"{path}.env[{name}]: names starting DISPATCH_ are set by the operator; choose another"
