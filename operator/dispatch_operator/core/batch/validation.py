"""The problems of a batch's spec that no single field shows. Each message names the field, and the limit or fix."""

import shlex
from collections.abc import Callable, Iterator

from dispatch_operator.api.batch import MAX_TASKS, BatchSpec, Controls
from dispatch_operator.api.job import MAX_NODES
from dispatch_operator.api.plan import Plan
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.core.batch import grouping, reruns, script
from dispatch_operator.core.job.output.reports import MAX_REPORT_BYTES
from dispatch_operator.core.plan.limits import size_in_pod

_MAX_INLINE_BYTES = 1024**2


def problems(spec: BatchSpec) -> Iterator[str]:
    """Only the first is taken, so each check may rely on those before it."""
    yield from _task_problems(spec)
    yield from selection_problems(spec, spec)
    yield from reruns.problems(spec)
    yield from _grouping_problems(spec)
    yield from _running_problems(spec)


def selection_problems(controls: Controls, spec: BatchSpec) -> Iterator[str]:
    if controls.only:
        only = Ranges.parse(controls.only)
        yield from reruns.index_problems("spec.only", only, grouping.task_count(spec))
        own = grouping.indexes(spec)
        if len(Ranges.joining([*only.spans, *own.spans])) == len(only) + len(own):
            yield "spec.only: names none of the tasks in spec.indexes, which keep their numbers; name some of those"


def longest_listing(spec: BatchSpec, gpus: int | None) -> tuple[str, int]:
    """Of the lists of tasks that a job may get: the one that takes most room in a pod, and the most bytes in any.

    Past the limit, only the bytes are right.
    """
    if not spec.sweep:
        groups = grouping.group(spec)
        listings = [script.listing(spec, gpus, groups[group]) for group in range(len(groups))]
        return max(listings, key=size_in_pod), max(map(_size, listings))
    rest, lines = script.listing(spec, gpus, ()), grouping.largest_group(spec)
    size = _size(rest) + _size(longest_line(spec, gpus, _size)) * lines
    return rest + longest_line(spec, gpus) * (lines if size <= script.MAX_LISTING_BYTES else 0), size


def longest_line(spec: BatchSpec, gpus: int | None, measure: Callable[[str], int] = size_in_pod) -> str:
    """A sweep's longest possible line has the last index, and the longest value of each variable."""
    matrix = (spec.sweep and spec.sweep.matrix) or {}
    widest = {name: max(values, key=lambda value: measure(shlex.quote(f"={value}"))) for name, values in matrix.items()}
    return script.task_line(spec, grouping.task_count(spec) - 1, gpus, widest)


def gpu_problems(spec: BatchSpec, plan: Plan) -> Iterator[str]:
    """A job's list of tasks gives each its GPU, and stays the same when the job moves."""
    if not spec.gpu_round_robin:
        return
    if not (gpus := plan.resolved.resources.gpus):
        yield "spec.gpuRoundRobin: needs at least 1 GPU; set template.resources.gpus"
    for index, fallback in enumerate(plan.fallbacks):
        if (there := fallback.resolved.resources.gpus or 0) != gpus:
            what = f"is {there} at fallback {fallback.name}, but gpuRoundRobin deals each job's tasks out to {gpus}"
            yield f"spec.template.fallbacks[{index}].resources.gpus: {what}; set it to {gpus}, or remove gpuRoundRobin"


def listing_problems(spec: BatchSpec, size: int) -> Iterator[str]:
    if size > script.MAX_LISTING_BYTES:
        limit = f"past the limit of {script.MAX_LISTING_BYTES // 1024} KiB"
        yield _too_large(spec, f"one job's tasks take {size // 1024 + 1} KiB to write down, {limit}")


def resume_problems(groups: grouping.Grouping) -> Iterator[str]:
    if (most := max(map(len, groups.resumed.values()), default=0)) > script.MAX_EARLIER_JOBS:
        what = f"one job's tasks would resume from {most:,} earlier jobs, past the limit of {script.MAX_EARLIER_JOBS}"
        yield f"spec.resumeFrom: {what}; put fewer tasks in each group, or remove the oldest entries, which come last"


def _size(text: str) -> int:
    return len(text.encode())


def _too_large(spec: BatchSpec, what: str) -> str:
    if grouping.largest_group(spec) == 1:
        return f"spec.{'sweep' if spec.sweep else 'tasks'}: {what}; shorten the command and its values"
    if grouping.by_hand(spec):
        return f"spec.tasks: {what}; put fewer tasks in each group"
    return f"spec.{'chunks' if spec.chunks else 'groupSize'}: {what}; lower groupSize, or raise chunks"


def _task_problems(spec: BatchSpec) -> Iterator[str]:
    if bool(spec.tasks) == bool(spec.sweep):
        yield "spec: give exactly one of tasks and sweep, with at least one task"
    if spec.sweep and (spec.sweep.count is None) == (spec.sweep.matrix is None):
        yield "spec.sweep: give exactly one of count and matrix"
    if (total := grouping.task_count(spec)) > MAX_TASKS:
        yield f"spec.sweep.matrix: makes {total:,} tasks, past the limit of {MAX_TASKS:,}; split the batch"
    if (
        size := sum(len(task.model_dump_json(exclude_defaults=True).encode()) for task in spec.tasks)
    ) > _MAX_INLINE_BYTES:
        yield f"spec.tasks: takes {size // 1024} KiB, past the limit of 1 MiB; use a sweep, or split the batch"
    places = [(f"spec.tasks[{i}]", task.command, "env", task.env.keys()) for i, task in enumerate(spec.tasks)]
    if spec.sweep:
        places = [("spec.sweep", spec.sweep.command, "matrix", dict.fromkeys(spec.sweep.matrix or (), "").keys())]
    for path, command, field, names in places:
        if not command[0] or command[0].startswith("-"):
            yield f"{path}.command: must start with the program to run"
        for name in (name for name in names if name.startswith(("DISPATCH_", "_d_"))):
            yield f"{path}.{field}.{name}: names starting DISPATCH_ or _d_ are the operator's; choose another"


def _grouping_problems(spec: BatchSpec) -> Iterator[str]:
    if spec.group_size is not None and spec.chunks:
        yield "spec.chunks: goes instead of groupSize; remove one of them"
    if grouping.by_hand(spec):
        for index in (index for index, task in enumerate(spec.tasks) if task.group is None):
            yield f"spec.tasks[{index}].group: is missing, while other tasks have one; give it on all or on none"
        if spec.group_size is not None or spec.chunks:
            yield "spec.tasks: groups given by hand go instead of groupSize and chunks; remove those"
    most = MAX_NODES if spec.as_array else min(script.MAX_TASKS_IN_A_JOB, MAX_REPORT_BYTES // spec.template.nodes)
    if (largest := grouping.largest_group(spec)) > most:
        yield _too_large(spec, f"a job would have {largest:,} tasks, past the limit of {most:,}")


def _running_problems(spec: BatchSpec) -> Iterator[str]:
    template = spec.template
    if template.nodes > 1:
        alone = {"gpuRoundRobin": spec.gpu_round_robin, "asArray": spec.as_array, "taskRetries": spec.task_retries}
        for field in (field for field, value in alone.items() if value):
            yield f"spec.{field}: is limited to jobs of one node; remove it, or set template.nodes to 1"
    if spec.as_array and (spec.gpu_round_robin or spec.parallel_degree > 1):
        yield "spec.asArray: runs each task by itself, so there are no waves; remove parallelDegree and gpuRoundRobin"
    if template.checkpoint and template.checkpoint.resume_from:
        yield "spec.template.checkpoint.resumeFrom: names one job's checkpoint, but each task has its own; remove it"
    if template.progress:
        yield "spec.template.progress: a batch's progress is its count of tasks, in status.tasks; remove it"
    for index in (index for index, rule in enumerate(template.policy.rules) if rule.refill):
        why = "follows one checkpoint, but each task has its own"
        yield f"spec.template.policy.rules[{index}].refill: {why}; remove it and raise budget, or use a DispatchJob"
