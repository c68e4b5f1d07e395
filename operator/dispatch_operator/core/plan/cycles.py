"""Finds jobs that wait for each other through `after`."""

from collections.abc import Callable, Iterable


def cycle_through(name: str, waits_for: Callable[[str], Iterable[str]]) -> list[str]:
    """The shortest way from the job back to itself, or nothing."""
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
