"""A keyed work queue: wake-ups for one key coalesce, no key is worked on twice at once, and lanes take turns."""

import asyncio
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable
from datetime import UTC, datetime
from typing import Generic, TypeVar

import prometheus_client

from dispatch_operator.controller.loop import backoff
from dispatch_operator.core.port import BackendError

Key = TypeVar("Key", bound=Hashable)

log = logging.getLogger(__name__)

_SECONDS = prometheus_client.Histogram("dispatch_reconcile_seconds", "How long a pass takes.", ["queue"])
_ERRORS = prometheus_client.Counter("dispatch_reconcile_errors", "Passes that failed and are repeated.", ["queue"])


def now() -> datetime:
    """To the millisecond, which keeps the record readable."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)


class Queue(Generic[Key]):
    """No pass starts while `allowed` is clear. Wake-ups are kept meanwhile.

    Only a key with a seat is handed to the workers, and a lane has fewer seats than there are workers. So however
    many keys one lane holds, and however slow they are, another lane's key finds a worker.
    """

    def __init__(self, name: str, allowed: asyncio.Event, workers: int, lane_of: Callable[[Key], str]) -> None:
        self.name = name
        self._allowed = allowed
        self._workers = workers
        self._lane_of = lane_of
        self._seats = max(1, workers * 3 // 4)
        self._seated: Counter[str] = Counter()
        self._standing: defaultdict[str, deque[Key]] = defaultdict(deque)
        self._resting = asyncio.Event()
        self._resting.set()
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._due: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()

    @property
    def depth(self) -> int:
        return len(self._due)

    async def rested(self) -> None:
        """Returns when no pass is under way."""
        await self._resting.wait()

    def wake(self, key: Key) -> None:
        if key not in self._due:
            self._due.add(key)
            if key not in self._busy:
                self._standing[self._lane_of(key)].append(key)
                self._seat_next(self._lane_of(key))

    async def serve(self, work: Callable[[Key], Awaitable[datetime | None]]) -> None:
        """`work` returns when its key is next due."""
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work(work))

    async def _work(self, work: Callable[[Key], Awaitable[datetime | None]]) -> None:
        while True:
            key = await self._ready.get()
            await self._allowed.wait()
            self._resting.clear()
            self._due.discard(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again = await self._attempt(work, key)
            self._busy.discard(key)
            if not self._busy:
                self._resting.set()
            self._follow_up(key, again)
            # A pass that needs no request never yields, and a run of them would starve the watches.
            await asyncio.sleep(0)

    def _follow_up(self, key: Key, again: datetime | None) -> None:
        delay = (again - now()).total_seconds() if again else None
        if delay is not None and delay <= 0:
            # It keeps its seat, so that what was begun is finished before more is begun.
            self._due.add(key)
            self._ready.put_nowait(key)
            return
        lane = self._lane_of(key)
        if key in self._due:
            self._standing[lane].append(key)
        elif delay:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.wake, key)
        self._seated[lane] -= 1
        self._seat_next(lane)

    def _seat_next(self, lane: str) -> None:
        if self._standing[lane] and self._seated[lane] < self._seats:
            self._seated[lane] += 1
            self._ready.put_nowait(self._standing[lane].popleft())
        elif not self._seated[lane]:
            del self._seated[lane], self._standing[lane]

    async def _attempt(self, work: Callable[[Key], Awaitable[datetime | None]], key: Key) -> datetime | None:
        try:
            with _SECONDS.labels(self.name).time():
                again = await work(key)
        except Exception as error:  # One bad object never stops the others.
            log.warning("%s will be tried again: %s", key, error, exc_info=not isinstance(error, BackendError))
            _ERRORS.labels(self.name).inc()
            self._failures[key] += 1
            return now() + backoff(self._failures[key])
        self._failures.pop(key, None)
        return again
