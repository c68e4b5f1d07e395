"""One operator process: the real loop, a work queue that steps it by hand, and a network that fails."""

import types

from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.ports import StaleError
from dispatch_operator.controller.reconciler import Reconciler, backoff
from dispatch_operator.core.port import BackendError
from simulation.ports import BackendPort, NotifierPort, StorePort
from simulation.timeline import BrokenPromise, Stream


@types.coroutine
def _pause(seconds):
    yield seconds


class Operator:
    """It is woken by watch events and by the times that the loop asks for, and by nothing else."""

    def __init__(self, world):
        self.world, self.timeline = world, world.timeline
        self.name = f"op-{self.timeline.number()}"
        self.alive = True
        self.cut_off_from = set()
        self._due, self._passes, self._timers, self._failures = set(), {}, {}, {}
        store, backend = StorePort(self), BackendPort(self)
        self.job_events = Stream(self.timeline, store.receive)
        self.object_events = Stream(self.timeline, backend.receive)
        self._reconciler = Reconciler(JobHandler(store, backend), store, NotifierPort(self), self.timeline.now)
        self.timeline.note(self.name, "starts")

    def wake(self, key):
        if self.alive and key not in self._due:
            self._due.add(key)
            if key not in self._passes:
                self.timeline.after(0.03, self._begin, key)

    def kill(self):
        self.timeline.note(self.name, "dies")
        self.alive = False
        self.world.operators.remove(self)

    async def call(self, peer, request, *arguments):
        """Sends one request. The operator may die, or stall, on either side of it."""
        timeline = self.timeline
        await _pause(self._latency())
        if peer in self.cut_off_from or timeline.fault("lost-request"):
            raise BackendError(f"the {peer} cannot be reached")
        try:
            reply = request(*arguments)
        except StaleError:
            timeline.note(self.name, "loses a write to a conflict")
            raise
        await _pause(self._latency())
        if timeline.fault("lost-reply"):
            raise BackendError(f"the {peer} did not answer")
        return reply

    def _latency(self):
        return self.timeline.between(1, 900) if self.timeline.fault("stalled-call") else 0.002

    def _begin(self, key):
        self._due.discard(key)
        self._timers.pop(key, None)
        if self.alive:
            self._passes[key] = self._reconciler.reconcile(key)
            self._step(key)

    def _step(self, key):
        if self.alive and self.timeline.fault("crash"):
            self.kill()
            self.timeline.after(self.timeline.between(0.1, 2000), self.world.start_operator)
        if not self.alive:
            self._passes.pop(key).close()
            return
        try:
            self.timeline.after(self._passes[key].send(None), self._step, key)
        except StopIteration as stop:
            self._failures.pop(key, None)
            self._finish(key, stop.value)
        except BackendError:
            self._failures[key] = self._failures.get(key, 0) + 1
            self._finish(key, self.timeline.now() + backoff(self._failures[key]))
        except Exception as error:
            raise BrokenPromise("P7", f"the loop raised {error!r}, so the job is stuck") from error

    def _finish(self, key, again):
        del self._passes[key]
        if key in self._due:
            self.timeline.after(0.03, self._begin, key)
        elif again:
            timer = self._timers[key] = self.timeline.number()
            self.timeline.after(max(0, (again - self.timeline.now()).total_seconds()), self._ring, key, timer)

    def _ring(self, key, timer):
        if self._timers.get(key) == timer:
            self.wake(key)
