"""Which tasks share a job. The shuffle is seeded, so the groups are a function of the spec alone."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random

from dispatch_operator.api.batch import BatchSpec


@dataclass(frozen=True)
class Grouping:
    order: Sequence[int]
    starts: Sequence[int]
    """Where in the order each group begins."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, group: int) -> Sequence[int]:
        start = self.starts[group]
        return self.order[start : self.starts[group + 1] if group + 1 < len(self) else None]


def task_count(spec: BatchSpec) -> int:
    if spec.sweep is None:
        return len(spec.tasks)
    return spec.sweep.count or math.prod(len(values) for values in (spec.sweep.matrix or {}).values())


def by_hand(spec: BatchSpec) -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for index, task in enumerate(spec.tasks):
        if task.group is not None:
            groups.setdefault(task.group, []).append(index)
    return list(groups.values())


def largest_group(spec: BatchSpec) -> int:
    total = task_count(spec)
    if groups := by_hand(spec):
        return max(map(len, groups))
    if spec.chunks:
        return math.ceil(total / spec.chunks)
    return min(total, 1 if spec.group_size is None else spec.group_size or total)


def group(spec: BatchSpec) -> Grouping:
    """Takes most of a second for a million tasks, so callers keep the result."""
    if groups := by_hand(spec):
        return Grouping([index for tasks in groups for index in tasks], [0, *accumulate(map(len, groups[:-1]))])
    total = task_count(spec)
    order = array("I", range(total))
    if spec.shuffle:
        Random(spec.seed).shuffle(order)
    if not spec.chunks:
        return Grouping(order, range(0, total, largest_group(spec)))
    chunks = min(spec.chunks, total)
    size, longer = divmod(total, chunks)
    return Grouping(order, array("I", (chunk * size + min(chunk, longer) for chunk in range(chunks))))
