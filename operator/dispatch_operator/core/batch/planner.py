"""A batch's plan: its own checks, and then the plan of its largest job."""

import re
from collections.abc import Iterable

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.batch_status import BatchPlan, GroupPreview
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.core.batch import grouping, script, validation
from dispatch_operator.core.plan import planner
from dispatch_operator.core.plan.site import Site

_PREVIEWED_GROUPS = 5
_PREVIEWED_TASKS = 10


def read_batch_spec(document: object) -> BatchSpec | Refusal:
    """Also checks the spec's size, so that grouping what this returns is always safe."""
    try:
        spec = read(BatchSpec, document, "spec")
    except UnreadableError as error:
        return planner.refusal("Invalid", 1, str(error))
    return _first(validation.problems(spec)) or spec


def job_spec(spec: BatchSpec, command: list[str], size: int) -> JobSpec:
    nodes = size if spec.as_array else spec.template.nodes
    own = {"command": command, "nodes": nodes, "report": True, "array": spec.as_array}
    return JobSpec.model_validate(dict(spec.template) | own)


def plan(spec: BatchSpec, groups: grouping.Grouping, site: Site | Refusal) -> BatchPlan | Refusal:
    made = planner.plan(job_spec(spec, ["sh"], grouping.largest_group(spec)), site)
    if isinstance(made, Refusal):
        message = re.sub(r"\bspec\.(?!namespaces|settings|adapter)", "spec.template.", made.message)
        message = message.replace("spec.template.array", "spec.asArray").replace("spec.template.report", "a batch")
        return planner.refusal(made.kind, made.step, message)
    gpus = made.resolved.resources.gpus
    no_gpu = ["spec.gpuRoundRobin: needs at least 1 GPU; set template.resources.gpus"] * (
        spec.gpu_round_robin and not gpus
    )
    if refused := _first(no_gpu) or _first(validation.storage_problems(spec, groups, gpus)):
        return refused
    total, wave = grouping.task_count(spec), script.wave_size(spec, gpus)
    pace = "each as an element of its own" if spec.as_array else f"{wave} at a time"
    packing = f"{total:,} tasks in {len(groups):,} jobs of up to {grouping.largest_group(spec):,}, {pace}."
    own_failure = f"A task that fails is retried {spec.task_retries} times, and spends no rule's budget."
    return BatchPlan(
        **dict(made) | {"summary": [packing, own_failure, *made.summary]},
        tasks=total,
        groups=len(groups),
        wave=wave,
        preview=[
            GroupPreview(group=group, tasks=list(groups[group][:_PREVIEWED_TASKS]), size=len(groups[group]))
            for group in range(min(len(groups), _PREVIEWED_GROUPS))
        ],
    )


def _first(problems: Iterable[str]) -> Refusal | None:
    return next((planner.refusal("Invalid", 1, problem) for problem in problems), None)
