"""Which tasks share a job. The shuffle is seeded, so the groups are a function of the spec alone."""

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random

from dispatch_operator.api.batch import BatchSpec
from dispatch_operator.api.ranges import Ranges

# spec.indexes can be long, and one plan asks for it many times.
_parse = lru_cache(maxsize=4)(Ranges.parse)


@dataclass(frozen=True)
class Grouping:
    order: Sequence[int]
    starts: Sequence[int]
    """Where in the order each group begins."""
    resumed: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For each group, the UIDs in spec.resumeFrom that have any of its tasks, newest first."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, group: int) -> Sequence[int]:
        start = self.starts[group]
        return self.order[start : self.starts[group + 1] if group + 1 < len(self) else None]


def task_count(spec: BatchSpec) -> int:
    """How many the sweep or the list describes. With spec.indexes the batch has fewer."""
    if spec.sweep is None:
        return len(spec.tasks)
    return spec.sweep.count or math.prod(len(values) for values in (spec.sweep.matrix or {}).values())


def indexes(spec: BatchSpec) -> Ranges:
    """The tasks that the batch has."""
    return _parse(spec.indexes) if spec.indexes else Ranges(((0, task_count(spec) - 1),))


def by_hand(spec: BatchSpec) -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for index, task in enumerate(spec.tasks):
        if task.group is not None:
            groups.setdefault(task.group, []).append(index)
    return list(groups.values())


def largest_group(spec: BatchSpec) -> int:
    """With spec.indexes, every group may be smaller."""
    return min(_usual_size(spec), len(indexes(spec)))


def group(spec: BatchSpec) -> Grouping:
    """Takes most of a second for a million tasks, so callers keep the result."""
    groups = _usual_groups(spec)
    if spec.indexes:
        # Packing them anew could put all the slowest or largest tasks of an earlier batch in one job.
        kept = set(indexes(spec))
        groups = _of([task for task in groups[number] if task in kept] for number in range(len(groups)))
    return replace(groups, resumed=_resumed(spec, groups)) if spec.resume_from else groups


def _usual_size(spec: BatchSpec) -> int:
    total = task_count(spec)
    if groups := by_hand(spec):
        return max(map(len, groups))
    if spec.chunks:
        return math.ceil(total / spec.chunks)
    return min(total, 1 if spec.group_size is None else spec.group_size or total)


def _usual_groups(spec: BatchSpec) -> Grouping:
    if groups := by_hand(spec):
        return _of(groups)
    total = task_count(spec)
    order = array("I", range(total))
    if spec.shuffle:
        Random(spec.seed).shuffle(order)
    if not spec.chunks:
        return Grouping(order, range(0, total, _usual_size(spec)))
    chunks = min(spec.chunks, total)
    size, longer = divmod(total, chunks)
    return Grouping(order, array("I", (chunk * size + min(chunk, longer) for chunk in range(chunks))))


def _of(groups: Iterable[Sequence[int]]) -> Grouping:
    order, starts = array("I"), array("I")
    for tasks in filter(None, groups):
        starts.append(len(order))
        order.extend(tasks)
    return Grouping(order, starts)


def _resumed(spec: BatchSpec, groups: Grouping) -> dict[int, list[str]]:
    group_of = {task: number for number in range(len(groups)) for task in groups[number]}
    uids: dict[int, list[str]] = {}
    for job in spec.resume_from:
        for number in {group_of[task] for task in Ranges.parse(job.tasks) if task in group_of}:
            uids.setdefault(number, []).append(job.uid)
    return uids
