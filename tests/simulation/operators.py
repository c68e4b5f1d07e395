"""One operator process: the real loop, a work queue that steps it by hand, and a network that fails."""

import types
from collections.abc import Coroutine
from dataclasses import dataclass, field
from datetime import datetime

from dispatch_operator.controller.interfaces import StaleError, Stored
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.reconciler import Reconciler, backoff
from dispatch_operator.core.port import BackendError
from simulation.ports import BackendsPort, NotifierPort, StorePort
from simulation.timeline import BrokenPromise, Stream


@types.coroutine
def _pause(seconds):
    yield seconds


@dataclass
class Reconcile:
    key: tuple
    began: datetime
    stored: Stored | None
    """The job as the operator's cache had it then."""
    steps: Coroutine
    answered: set = field(default_factory=set)
    """The backends that have said, not from a cache, what they have."""
    unanswered: set = field(default_factory=set)
    """Those for which a search has failed."""


class Operator:
    """It is woken by watch events and by the times that the loop asks for, and by nothing else."""

    def __init__(self, world):
        self.world, self.timeline = world, world.timeline
        self.name = f"op-{self.timeline.number()}"
        self.alive, self.started = True, self.timeline.now()
        self.current = None
        """The reconcile whose code is running."""
        self.failed_calls = set()
        """The keys of the jobs for which a call has failed."""
        self.cut_off_from = set()
        self._due, self._reconciles, self._timers, self._failures = set(), {}, {}, {}
        store, backends = StorePort(self), BackendsPort(self)
        self._store = store
        self.job_events = Stream(self.timeline, store.receive)
        self.object_events = {port.backend: Stream(self.timeline, port.receive) for port in backends.connected()}
        self._reconciler = Reconciler(JobHandler(store, backends), store, NotifierPort(self), self.timeline.now)
        self.timeline.note(self.name, "starts")

    def wake(self, key):
        if self.alive and key not in self._due:
            self._due.add(key)
            if key not in self._reconciles:
                self.timeline.after(0.03, self._begin, key)

    def kill(self):
        self.timeline.note(self.name, "dies")
        self.alive = False
        self.world.operators.remove(self)

    def crash(self, back_after):
        self.kill()
        self.timeline.slow_down(back_after)
        self.timeline.after(back_after, self.world.start_operator)

    async def pause(self, seconds):
        self.timeline.slow_down(seconds)
        await _pause(seconds)

    async def call(self, peer, request, *arguments, writes=False):
        """Sends one request to "server" or to a backend. The operator may die, or stall, on either side of it."""
        timeline = self.timeline
        await self._travel()
        if peer != "server" and (peer.outages.down_since or (writes and peer.outages.denies_writes)):
            self.failed_calls.add(self.current.key)
            peer.outages.note_failure(self.current.key)
            raise BackendError("the scheduler is down")
        if peer in self.cut_off_from or timeline.fault("lost-request"):
            self._fail(f"{peer} cannot be reached")
        try:
            reply = request(*arguments)
        except StaleError:
            timeline.note(self.name, "loses a write to a conflict")
            raise
        await self._travel()
        if timeline.fault("lost-reply"):
            self._fail(f"{peer} did not answer")
        return reply

    def _fail(self, why):
        self.failed_calls.add(self.current.key)
        self.timeline.slow_down()
        raise BackendError(why)

    def _travel(self):
        return self.pause(self.timeline.between(1, 900)) if self.timeline.fault("stalled-call") else _pause(0.002)

    def _begin(self, key):
        self._due.discard(key)
        self._timers.pop(key, None)
        if self.alive:
            steps = self._reconciler.reconcile(key)
            self._reconciles[key] = Reconcile(key, self.timeline.now(), self._store.cached(key), steps)
            self._step(key)

    def _step(self, key):
        if self.alive and self.timeline.fault("crash"):
            self.crash(back_after=self.timeline.between(0.1, 2000))
        if not self.alive:
            self._reconciles.pop(key).steps.close()
            return
        self.current = self._reconciles[key]
        try:
            self.timeline.after(self.current.steps.send(None), self._step, key)
        except StopIteration as stop:
            self._failures.pop(key, None)
            self._finish(key, stop.value)
        except BackendError:
            self._failures[key] = self._failures.get(key, 0) + 1
            self._finish(key, self.timeline.now() + backoff(self._failures[key]))
        except Exception as error:
            raise BrokenPromise("P7", f"the loop raised {error!r}, so the job is stuck") from error

    def _finish(self, key, again):
        del self._reconciles[key]
        if key in self._due:
            self.timeline.after(0.03, self._begin, key)
        elif again:
            timer = self._timers[key] = self.timeline.number()
            self.timeline.after(max(0, (again - self.timeline.now()).total_seconds()), self._ring, key, timer)

    def _ring(self, key, timer):
        if self._timers.get(key) == timer:
            self.wake(key)
