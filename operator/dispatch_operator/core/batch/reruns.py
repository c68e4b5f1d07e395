"""`indexes` and `resumeFrom`, the fields that `rerun` writes: their checks, and their sentences in the plan."""

from collections.abc import Iterator

from dispatch_operator.api.batch import MAX_TASKS, BatchSpec
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.core.batch import grouping

# Grouping visits each of them, and a short range can name a million.
_MAX_RESUMED = 3 * MAX_TASKS


def problems(spec: BatchSpec) -> Iterator[str]:
    total, checkpoint = grouping.task_count(spec), spec.template.checkpoint
    yield from index_problems("spec.indexes", grouping.indexes(spec), total)
    if spec.resume_from and not (checkpoint and checkpoint.mode == "isolated"):
        yield "spec.resumeFrom: needs published checkpoints; set template.checkpoint with mode: isolated, or remove it"
    named = [Ranges.parse(job.tasks) for job in spec.resume_from]
    for position, tasks in enumerate(named):
        yield from index_problems(f"spec.resumeFrom[{position}].tasks", tasks, total)
    if (count := sum(map(len, named))) > _MAX_RESUMED:
        what = f"names {count:,} tasks in all, past the limit of {_MAX_RESUMED:,}"
        yield f"spec.resumeFrom: {what}; remove the oldest entries, which come last"


def index_problems(field: str, tasks: Ranges, total: int) -> Iterator[str]:
    if (last := tasks.spans[-1][1]) >= total:
        yield f"{field}: there is no task {last}; the indexes go from 0 to {total - 1}"


def notes(spec: BatchSpec) -> Iterator[str]:
    if spec.indexes:
        yield f"spec.indexes keeps {len(grouping.indexes(spec)):,} of the {grouping.task_count(spec):,} tasks."
    if spec.resume_from:
        yield (
            f"Each task resumes from its own checkpoint in the {len(spec.resume_from):,} jobs of spec.resumeFrom. "
            "One that has none there starts from zero."
        )
