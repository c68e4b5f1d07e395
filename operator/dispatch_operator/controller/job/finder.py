"""Finds a job's objects on every backend that it has been on."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dispatch_operator.api.plan import Address
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.units import span
from dispatch_operator.core.job import moves, places
from dispatch_operator.core.port import Backend, BackendError, Found, JobRef, Object, Search

Connect = Callable[[Address], Backend]


@dataclass(frozen=True)
class Route:
    addresses: Sequence[Address]
    """The backend of each place that the job has been at."""
    moves: Sequence[int]
    """The first submission at each place but the first."""

    def of(self, submission: int) -> Address:
        return self.addresses[bisect_right(self.moves, submission)]

    @property
    def backends(self) -> dict[str, Address]:
        return {address.name: address for address in self.addresses}


@dataclass(frozen=True)
class Findings:
    found: Found | None
    """None if the latest backend did not answer."""
    left: Found
    """What those that answered have."""
    unreached: Collection[str]
    """The earlier backends that did not answer."""
    error: str | None
    """Why a backend did not answer, if the job depends on it."""


async def find(connect: Connect, job: JobRef, record: JobStatus, asked: Search) -> Findings:
    route = Route(places.visited(record), [move.submission for move in record.moves])
    # Nodes are listened to until a search with `silent_after` finds nothing alive. One backend at a time may do that.
    after = None if asked.silent_after else places.resolved_at(record, 1).node_silent_after
    for_earlier = Search(asked.recorded, fresh=asked.fresh, silent_after=span(after) if after else None)
    needed = moves.uncleared(record, route.backends) if moves.needs_earlier_backends(record) else ()
    return await _find(connect, job, route, asked, for_earlier, needed)


async def find_all(connect: Connect, job: JobRef, route: Route) -> Findings:
    """For a job whose record cannot be read."""
    return await _find(connect, job, route, Search(fresh=True), Search(fresh=True), route.backends)


async def _find(
    connect: Connect, job: JobRef, route: Route, asked: Search, for_earlier: Search, needed: Collection[str]
) -> Findings:
    backends, current = route.backends, route.addresses[-1].name
    answers: dict[str, Found] = {}
    errors: dict[str, str] = {}
    for name, address in backends.items():
        search = asked if name == current else for_earlier
        if len(backends) > 1:
            search = replace(search, recorded=[one for one in search.recorded if route.of(one.submission).name == name])
        try:
            if search.fresh and name != current:
                # A scheduler that is known to be down says so at once from its cache, and then delays nothing.
                await connect(address).find(job, replace(search, fresh=False))
            answers[name] = await connect(address).find(job, search)
        except BackendError as failure:
            errors[name] = f"backend {name}: {failure}" if len(backends) > 1 else str(failure)
    latest = answers.get(current)
    error = errors.pop(current, None) or next((errors[name] for name in needed if name in errors), None)
    if len(backends) == 1:
        return Findings(latest, latest or Found(), (), error)
    own = list(_own(route, answers))
    left = Found([*own, *_foreign(route, answers, own)], [one for found in answers.values() for one in found.gone])
    return Findings(latest and replace(left, nodes=latest.nodes), left, list(errors), error)


def _own(route: Route, answers: Mapping[str, Found]) -> Iterator[Object]:
    """Backends that share a scheduler see each other's objects. Only the one that made an object can read it."""
    for name, found in answers.items():
        yield from (obj for obj in found.objects if obj.submission and route.of(obj.submission).name == name)


def _foreign(route: Route, answers: Mapping[str, Found], own: Sequence[Object]) -> list[Object]:
    """An object is foreign once every backend that could have made it has said that it did not."""
    backends, known = route.backends, {(obj.name, obj.uid) for obj in own}
    silent = [address for name, address in backends.items() if name not in answers]
    foreign = {
        (obj.name, obj.uid): obj
        for name, found in answers.items()
        if not any(backends[name].shares_scheduler(other) for other in silent)
        for obj in found.objects
        if obj.submission is None
    }
    return [obj for key, obj in foreign.items() if key not in known]
