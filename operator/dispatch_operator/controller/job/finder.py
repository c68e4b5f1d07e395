"""Finds a job's objects on every backend that it has been on."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dispatch_operator.api.plan import Address
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.units import span
from dispatch_operator.core.job import places
from dispatch_operator.core.job.recover import moves
from dispatch_operator.core.port import Backend, BackendError, Found, JobRef, Object, Search
from dispatch_operator.core.record import Status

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


def stored_route(status: Status, planned: Sequence[tuple[str | None, Address]]) -> Route:
    """From a record that may be unreadable. `planned` has the name and the backend of the start and of each fallback.

    Moves and submissions both say where a submission went, so either may be damaged.
    """
    firsts: dict[str | None, int] = {}
    for entries in (status.get("submissions"), status.get("moves")):
        for entry in reversed(entries) if isinstance(entries, list) else ():
            match entry:
                case {"fallback": str(name), "submission": int(number)} | {
                    "fallback": str(name),
                    "number": int(number),
                }:
                    firsts[name] = number
    if lacking := firsts.keys() - dict(planned).keys():
        raise BackendError(
            f"neither status.plan nor the spec gives a backend for the fallback {min(map(str, lacking))}"
        )
    visited = [(name, address) for name, address in planned if name is None or name in firsts]
    return Route([address for _, address in visited], [firsts[name] for name, _ in visited[1:]])


@dataclass(frozen=True)
class Findings:
    found: Found | None
    """None if the latest backend did not answer."""
    left: Found
    """What those that answered have."""
    unreached: Collection[str]
    """The backends that did not answer."""
    error: str | None
    """Why a backend did not answer, if the job depends on it."""


async def find(connect: Connect, job: JobRef, record: JobStatus, asked: Search) -> Findings:
    route = Route(places.visited(record), [move.submission for move in record.moves])
    # Nodes are listened to until a search with `silent_after` finds nothing alive. One backend at a time may do that.
    after = None if asked.silent_after else places.resolved_at(record, 1).node_silent_after
    for_earlier = Search(asked.recorded, fresh=asked.fresh, silent_after=span(after) if after else None)
    look = partial(_find, connect, job, route, asked, for_earlier, moves.needed(record))
    first = await look()
    strays = {(obj.name, obj.uid) for obj in first.left.objects if obj.submission is None}
    if not (strays and asked.fresh and len(route.backends) > 1):
        return first
    # One of the job's own objects looks foreign if it came or went between the answers of two backends.
    again = await look()
    lasting = [obj for obj in again.left.objects if obj.submission or (obj.name, obj.uid) in strays]
    left = replace(again.left, objects=lasting)
    return replace(again, found=again.found and replace(again.found, objects=lasting), left=left)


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
    error = next((errors[name] for name in (current, *needed) if name in errors), None)
    if len(backends) == 1:
        return Findings(latest, latest or Found(), list(errors), error)
    own = list(_own(route, answers))
    left = Found([*own, *_foreign(route, answers, own)], [one for found in answers.values() for one in found.gone])
    return Findings(latest and replace(left, nodes=latest.nodes), left, list(errors), error)


def _own(route: Route, answers: Mapping[str, Found]) -> Iterator[Object]:
    """Backends that share a scheduler see each other's objects. Only the one that made an object can read it."""
    for name, found in answers.items():
        yield from (obj for obj in found.objects if obj.submission and route.of(obj.submission).name == name)


def _foreign(route: Route, answers: Mapping[str, Found], own: Sequence[Object]) -> list[Object]:
    """An object is foreign once every backend that could have made it has said that it did not."""
    backends = route.backends
    foreign: dict[tuple[str, str], Object] = {}
    for name, found in answers.items():
        peers = [other for other in backends.values() if other.name != name and other.shares_scheduler(backends[name])]
        if all(peer.name in answers for peer in peers):
            known = {(obj.name, obj.uid) for obj in own if route.of(obj.submission or 1) in peers}
            # One that is on its way out may have gone between the two answers.
            lasting = (obj for obj in found.objects if not peers or (obj.alive and not obj.stopping))
            foreign |= {
                key: obj for obj in lasting if obj.submission is None and (key := (obj.name, obj.uid)) not in known
            }
    return list(foreign.values())
