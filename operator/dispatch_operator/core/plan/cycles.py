"""Finds jobs and batches that wait for each other through `after`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from dispatch_operator.api.after import JOB, KINDS, parse_entry, shown
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.vocabulary import Kind
from dispatch_operator.core.plan.planner import refusal

After = Callable[[Kind, str], Iterable[str] | None]
"""The entries that this job or batch still waits for, or None if it does not exist."""


def cycle_from(kind: Kind, name: str, after: After) -> list[str]:
    """The shortest way from a job or a batch back to itself, or nothing. A batch is shown as dbatch/NAME."""

    def waits_for(own: str) -> Iterator[str]:
        own_kind, own_name = parse_entry(own)
        for entry in after(own_kind or JOB, own_name) or ():
            given, other = parse_entry(entry)
            if found := given or next((one for one in KINDS if after(one, other) is not None), None):
                yield shown(found, other)

    return _cycle_through(shown(kind, name), waits_for)


def batch_refusal(cycle: Sequence[str]) -> Refusal:
    problem = f"{' -> '.join(cycle)} is a cycle, so none of them could start; remove one link"
    return refusal("Invalid", 1, f"spec.template.after: {problem}")


def _cycle_through(name: str, waits_for: Callable[[str], Iterable[str]]) -> list[str]:
    came_from: dict[str, str] = {}
    reached = [name]
    for job in reached:
        for other in waits_for(job):
            if other == name:
                way = [job]
                while way[-1] != name:
                    way.append(came_from[way[-1]])
                return [*reversed(way), name]
            if other not in came_from:
                came_from[other] = job
                reached.append(other)
    return []
