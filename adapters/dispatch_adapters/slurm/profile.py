"""The planner's view of Slurm: its capabilities, some declared by the site, and the rules that job.sh enforces."""

from collections.abc import Iterator, Mapping, Sequence

from dispatch_adapters.slurm.sbatch import options
from dispatch_adapters.slurm.settings import Settings
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.units import amount, span
from dispatch_operator.api.vocabulary import Capability, Support
from dispatch_operator.core.plan.site import DEFAULT_GPU_RESOURCE

# The other causes depend on the operator's own timers, which the job script knows nothing about.
_SCRIPT_CAUSES = {"preempted", "node-lost", "out-of-memory", "non-zero-exit", "requeued"}
_ANSWERS: dict[bool | None, Support] = {True: "Yes", False: "No", None: "Unknown"}


class SlurmProfile:
    outside = True
    extensions = ("slurm",)
    unread = ("image", "node_silent_after")

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def capabilities(self) -> Mapping[Capability, Support]:
        site = self._settings.site
        return {
            "GatedSubmit": "Yes",
            "AttemptInjection": "Yes",
            "MultiNode": "Yes",
            "Gpus": _ANSWERS[site.gpus],
            "Queue": "Yes",
            "Priority": "No",
            "TimeLimit": "Yes",
            "HangDetection": "Yes",
            "Checkpoint": _ANSWERS[site.checkpoints],
            "CheckpointUrl": "Yes",
            "CheckpointFramework": "Yes",
            "AvoidNodes": "Yes",
            "OutputRead": "Yes",
            "OutputFollow": _ANSWERS[site.output_follow],
            "OutputRetained": _ANSWERS[site.output_retained],
            "Report": "Yes",
            "Array": _ANSWERS[site.arrays],
            "Gang": "No",
            "Entrypoint": "No",
            "Upload": "Yes",
        }

    def invalid(self, spec: JobSpec, resolved: Resolved) -> str | None:
        return next(options.invalid_reasons(spec, resolved, self._settings.extra_options), None)

    def unsupported(self, spec: JobSpec, resolved: Resolved) -> str | None:
        runs_once = spec.nodes > 1 and not spec.array and spec.slurm and spec.slurm.launcher == "none"
        if spec.runs_entrypoint:
            return "spec.args: Slurm runs no image, so there is no entrypoint; name the program in spec.command"
        if spec.checkpoint and not (spec.checkpoint.path or spec.checkpoint.url):
            return "spec.checkpoint: Slurm mounts no volumes; give path, a folder on its shared file system, or url"
        if spec.checkpoint and spec.checkpoint.url and runs_once:
            return "spec.checkpoint.url: with launcher none, the nodes have no rank to name their part by; use path"
        if spec.gang:
            return "spec.gang: Slurm starts all ranks of a job together by itself; remove it"
        if spec.node_silent_after:
            return "spec.nodeSilentAfter: Slurm's SlurmdTimeout says when a node is lost; remove it"
        if spec.priority:
            return "spec.priority: Slurm has no priority classes; use spec.slurm.qos"
        if spec.array and any(rule.action == "restart" for rule in spec.policy.rules):
            return "spec.policy.rules: restart cannot keep each element of a job array on its node; use resubmit"
        if spec.report and runs_once:
            return "spec.slurm.launcher: with none, only one of the ranks could report; use srun, or one node"
        if (spec.array or spec.report) and any(a.enforcer == "backend" for a in spec.policy.accept_unverified):
            return "spec.policy.acceptUnverified: Slurm cannot requeue a batch's job by itself; name the supervisor"
        return None

    def weakened(self, spec: JobSpec) -> str | None:
        return None

    def notes(self, spec: JobSpec, resolved: Resolved) -> Sequence[str]:
        return list(_notes(spec, resolved))

    def support(self, rules: Sequence[Rule]) -> Sequence[Support]:
        return [_ANSWERS[self._settings.site.requeue] if _script_can_enforce(rule) else "Yes" for rule in rules]

    def offer(self, spec: JobSpec) -> Sequence[int]:
        if spec.array or spec.report or not self._settings.site.requeue:
            return ()
        return [index for index, rule in enumerate(spec.policy.rules) if _script_can_enforce(rule)]


def _script_can_enforce(rule: Rule) -> bool:
    return rule.action == "requeue" and set(rule.causes) <= _SCRIPT_CAUSES and not span(rule.backoff or "0")


def _notes(spec: JobSpec, resolved: Resolved) -> Iterator[str]:
    resources = resolved.resources
    if spec.image:
        yield "The image is not used: on Slurm the command runs directly on the nodes."
    if resources.cpu and amount(resources.cpu) % 1:
        yield f"Slurm gives whole cores, so cpu {resources.cpu} is rounded up."
    if resources.gpu_resource not in (None, DEFAULT_GPU_RESOURCE):
        yield "gpuResource is not used: Slurm is asked for the generic resource gpu."
    if spec.node_lost_after != JobSpec.model_fields["node_lost_after"].default:
        yield "nodeLostAfter is not used: Slurm's SlurmdTimeout says when a node is lost."
    if options.warning_of(spec):
        yield (
            "An end after the warning of --signal counts as time-limit, even with exit code 0, unless the job removes "
            "the file $DISPATCH_UNFINISHED."
        )
    none_is_native = spec.array or spec.report or spec.policy.supervised_for
    for index, rule in enumerate(spec.policy.rules):
        if rule.action == "requeue" and (none_is_native or not _script_can_enforce(rule)):
            yield f"Slurm cannot carry out rule {index} by itself, so each requeue is a new Slurm job."
