"""A keyed work queue: wake-ups for one key coalesce, no key is worked on twice at once, and namespaces take turns."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable
from datetime import datetime
from typing import Generic, TypeVar

import prometheus_client

from dispatch_operator.controller.clock import now
from dispatch_operator.controller.reconciler import backoff
from dispatch_operator.core.port import BackendError

Key = TypeVar("Key", bound=Hashable)

log = logging.getLogger(__name__)

_ASIDE_SECONDS = 5
_SECONDS = prometheus_client.Histogram("dispatch_reconcile_seconds", "How long a reconcile takes.", ["queue"])
_ERRORS = prometheus_client.Counter("dispatch_reconcile_errors", "Reconciles that failed and are repeated.", ["queue"])


class Queue(Generic[Key]):
    """No work starts while `allowed` is clear. Wake-ups are kept meanwhile.

    A key is handed to the workers only when its namespace has a free slot, and a namespace has fewer slots than there
    are workers. So however many keys one namespace has, and however slow they are, another's key finds a worker.

    A key that was woken may be kept out of its namespace's line in three ways, each with its own way back:

    | It is     | When                                                   | Until                                 |
    |-----------|--------------------------------------------------------|---------------------------------------|
    | held      | it does not pass `may_start`                           | `release`                             |
    | postponed | it was in the line at `postpone`                       | the postponed one before it has begun |
    | aside     | it was woken during its turn, `can_wait`, and others   | the line is empty, or a few seconds   |
    |           | are in the line                                        | have passed                           |

    A new wake-up puts a key that is postponed or aside straight into the line.
    """

    def __init__(
        self,
        name: str,
        allowed: asyncio.Event,
        workers: int,
        namespace_of: Callable[[Key], str],
        *,
        can_wait: Callable[[Key], bool] = lambda _key: False,
        may_start: Callable[[Key], bool] = lambda _key: True,
    ) -> None:
        self.name = name
        self._can_wait = can_wait
        self._may_start = may_start
        self._held: dict[Key, None] = {}
        self._allowed = allowed
        self._workers = workers
        self._namespace_of = namespace_of
        self._slots = max(1, workers * 3 // 4)
        self._slots_taken: Counter[str] = Counter()
        self._waiting: defaultdict[str, deque[Key]] = defaultdict(deque)
        self._postponed: dict[str, OrderedDict[Key, None]] = {}
        """By namespace. They are due, and join those that wait one at a time."""
        self._let_in: set[Key] = set()
        self._aside: defaultdict[str, OrderedDict[Key, float]] = defaultdict(OrderedDict)
        """By namespace: the keys that stand aside, and until when."""
        self._idle = asyncio.Event()
        self._idle.set()
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._due: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()

    @property
    def depth(self) -> int:
        held_back = sum(map(len, self._postponed.values())) + sum(map(len, self._aside.values()))
        return len(self._due) + len(self._held) + held_back

    async def idle(self) -> None:
        """Returns when no work is under way."""
        await self._idle.wait()

    def wake(self, key: Key) -> None:
        if not self._may_start(key):
            self._held[key] = None
        elif key not in self._due:
            self._due.add(key)
            if key not in self._busy:
                namespace = self._namespace_of(key)
                for held_back in (self._postponed, self._aside):
                    if namespace in held_back:
                        held_back[namespace].pop(key, None)
                self._waiting[namespace].append(key)
                self._admit_next(namespace)

    def release(self) -> None:
        held, self._held = self._held, {}
        for key in held:
            self.wake(key)

    def postpone(self, goes_last: Callable[[Key], bool]) -> None:
        """Lets later wake-ups overtake the keys that wait now, which still get every other turn."""
        for namespace, waiting in list(self._waiting.items()):
            keys = [*self._postponed.pop(namespace, ()), *waiting]
            self._due.difference_update(waiting)
            self._let_in.difference_update(waiting)
            waiting.clear()
            self._postponed[namespace] = OrderedDict.fromkeys(sorted(keys, key=goes_last))
            self._let_one_in(namespace)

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
            if key in self._let_in:
                self._let_in.remove(key)
                # Only on the event loop's next round, so that a run of them keeps no reply or event waiting.
                asyncio.get_running_loop().call_soon(self._let_one_in, self._namespace_of(key))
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
        if key in self._due and self._waiting[namespace] and self._can_wait(key):
            self._due.remove(key)
            self._aside[namespace][key] = time.monotonic() + _ASIDE_SECONDS
        elif key in self._due:
            self._waiting[namespace].append(key)
        elif delay:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.wake, key)
        self._slots_taken[namespace] -= 1
        self._admit_next(namespace)

    def _let_one_in(self, namespace: str) -> None:
        if postponed := self._postponed.get(namespace):
            key, _ = postponed.popitem(last=False)
            self._due.add(key)
            self._let_in.add(key)
            self._waiting[namespace].insert(1, key)
            self._admit_next(namespace)
        else:
            self._postponed.pop(namespace, None)

    def _admit_next(self, namespace: str) -> None:
        waiting, aside = self._waiting[namespace], self._aside[namespace]
        while aside and (not waiting or next(iter(aside.values())) <= time.monotonic()):
            waiting.append(aside.popitem(last=False)[0])
            self._due.add(waiting[-1])
        if waiting and self._slots_taken[namespace] < self._slots:
            self._slots_taken[namespace] += 1
            self._ready.put_nowait(waiting.popleft())
        elif not self._slots_taken[namespace]:
            del self._slots_taken[namespace], self._waiting[namespace], self._aside[namespace]

    async def _try(self, work: Callable[[Key], Awaitable[datetime | None]], key: Key) -> datetime | None:
        if not self._may_start(key):
            self._held[key] = None
            return None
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
