"""A keyed work queue: wake-ups for one key coalesce, no key is worked on twice at once, and namespaces take turns."""

import asyncio
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable
from datetime import UTC, datetime
from typing import Generic, TypeVar

import prometheus_client

from dispatch_operator.controller.reconciler import backoff
from dispatch_operator.core.port import BackendError

Key = TypeVar("Key", bound=Hashable)

log = logging.getLogger(__name__)

_SECONDS = prometheus_client.Histogram("dispatch_reconcile_seconds", "How long a reconcile takes.", ["queue"])
_ERRORS = prometheus_client.Counter("dispatch_reconcile_errors", "Reconciles that failed and are repeated.", ["queue"])


def now() -> datetime:
    """To the millisecond, which keeps the record readable."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)


class Queue(Generic[Key]):
    """No work starts while `allowed` is clear. Wake-ups are kept meanwhile.

    A key is handed to the workers only when its namespace has a free slot, and a namespace has fewer slots than there
    are workers. So however many keys one namespace has, and however slow they are, another's key finds a worker.
    """

    def __init__(self, name: str, allowed: asyncio.Event, workers: int, namespace_of: Callable[[Key], str]) -> None:
        self.name = name
        self._allowed = allowed
        self._workers = workers
        self._namespace_of = namespace_of
        self._slots = max(1, workers * 3 // 4)
        self._slots_taken: Counter[str] = Counter()
        self._waiting: defaultdict[str, deque[Key]] = defaultdict(deque)
        self._idle = asyncio.Event()
        self._idle.set()
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._due: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()

    @property
    def depth(self) -> int:
        return len(self._due)

    async def idle(self) -> None:
        """Returns when no work is under way."""
        await self._idle.wait()

    def wake(self, key: Key) -> None:
        if key not in self._due:
            self._due.add(key)
            if key not in self._busy:
                self._waiting[self._namespace_of(key)].append(key)
                self._admit_next(self._namespace_of(key))

    async def serve(self, work: Callable[[Key], Awaitable[datetime | None]]) -> None:
        """`work` returns when its key is next due."""
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work(work))

    async def _work(self, work: Callable[[Key], Awaitable[datetime | None]]) -> None:
        while True:
            key = await self._ready.get()
            await self._allowed.wait()
            self._idle.clear()
            self._due.discard(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again = await self._try(work, key)
            self._busy.discard(key)
            if not self._busy:
                self._idle.set()
            self._follow_up(key, again)
            # A reconcile that makes no request never yields, and many of them in a row would starve the watches.
            await asyncio.sleep(0)

    def _follow_up(self, key: Key, again: datetime | None) -> None:
        delay = (again - now()).total_seconds() if again else None
        if delay is not None and delay <= 0:
            # It keeps its slot, so that work in progress is finished before new work starts.
            self._due.add(key)
            self._ready.put_nowait(key)
            return
        namespace = self._namespace_of(key)
        if key in self._due:
            self._waiting[namespace].append(key)
        elif delay:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.wake, key)
        self._slots_taken[namespace] -= 1
        self._admit_next(namespace)

    def _admit_next(self, namespace: str) -> None:
        if self._waiting[namespace] and self._slots_taken[namespace] < self._slots:
            self._slots_taken[namespace] += 1
            self._ready.put_nowait(self._waiting[namespace].popleft())
        elif not self._slots_taken[namespace]:
            del self._slots_taken[namespace], self._waiting[namespace]

    async def _try(self, work: Callable[[Key], Awaitable[datetime | None]], key: Key) -> datetime | None:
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
