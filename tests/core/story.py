"""Tells one job's story: the real reconciler and `decide` over the memory scheduler, on a clock that the test moves."""

import itertools
import json
from dataclasses import replace

from dispatch_adapters.memory import MemoryProfile, MemoryScheduler, Settings
from dispatch_operator.api.job import Answer
from dispatch_operator.api.plan import Address
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.units import duration_text, span
from dispatch_operator.controller.interfaces import Stored
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.plan.site import Site
from dispatch_operator.core.port import BackendError, End, Found, Reply
from simulation.scheduler import finished
from simulation.timeline import START


def rule(causes, action, **fields):
    return {"causes": causes.split(), "action": action, **fields}


class Scheduler(MemoryScheduler):
    def __init__(self, story):
        self._story = story
        uids = (f"00000000-0000-0000-0000-{number:012}" for number in itertools.count())
        super().__init__(lambda key: None, lambda: story.now, lambda: next(uids))
        self.replies = []
        """How the next creates end, if not with success."""
        self.requests, self.request_times = [], []
        self.failing = set()
        self.cache_is_empty = False
        self.grace = None

    async def create(self, request):
        self._story.scheduler = self
        self.requests.append(request)
        self.request_times.append((self._clock() - START).total_seconds())
        return Reply(self.replies.pop(0), "it said so") if self.replies else await super().create(request)

    async def find(self, job, search):
        self._may_fail("find", job.uid)
        return Found() if self.cache_is_empty and not search.fresh else await super().find(job, search)

    async def stop(self, job, target):
        self._may_fail("stop")
        if self.grace and target.started_at:
            self.change(target.uid, stopping=True, grace_until=self._clock() + span(self.grace))
        else:
            await super().stop(job, target)

    def _may_fail(self, *reasons):
        if self.failing.intersection(reasons):
            raise BackendError("connection refused")


class Story:
    """Also the reconciler's store, backends and notifier. Every step ends with the operator at rest."""

    def __init__(
        self,
        *rules,
        replies=(),
        backend=None,
        others=None,
        name="train",
        unmatched="presume-absent",
        signatures=(),
        **spec,
    ):
        """`others` has the settings of more backends by name. `scheduler` is the one that was last submitted to."""
        self.now, self.jobs, self.events, self.deliveries, self.writes = START, {}, {}, [], []
        self.scheduler, self._settings = Scheduler(self), Settings(**{"outside": False} | (backend or {}))
        self.scheduler.replies = list(replies)
        self.first, self._others = self.scheduler, others or {}
        self.others = {name: Scheduler(self) for name in self._others}
        self._reconciler, self._again, self._arrived = self._new_reconciler(), None, set()
        self.name = name
        policy = {"rules": list(rules), "unmatched": unmatched} | ({"signatures": signatures} if signatures else {})
        self.add(name, policy=policy, **spec)

    def add(self, name, uid=None, status=None, **spec):
        metadata = {"namespace": "team", "name": name, "uid": uid or f"uid-of-{name}", "generation": 1}
        job = Job.from_document({"metadata": metadata, "spec": {"command": ["train"], **spec}})
        self.jobs[name] = Stored(job, status or {}, "0")
        return self.look()

    @property
    def status(self):
        return self.jobs[self.name].status

    @property
    def record(self):
        return JobStatus.model_validate(self.status, extra="allow")

    @property
    def escalations(self):
        return [escalation.id for escalation in self.record.escalations]

    @property
    def causes(self):
        return [execution.cause for execution in self.record.executions]

    @property
    def size(self):
        return max(len(json.dumps(status, separators=(",", ":"))) for status in self.writes)

    def ranks(self, request=-1):
        wanted = self.scheduler.requests[request]
        return [entry.state for entry in self.scheduler.entries.values() if entry.request is wanted]

    def look(self):
        for _ in range(50):
            before = len(self.writes), self._objects(), dict(self.jobs)
            self._again = finished(self._reconciler.reconcile(self._key))
            after = len(self.writes), self._objects(), self.jobs
            if before == after and self._again != self.now:
                return self
        raise AssertionError("the operator does not come to rest")

    def wait(self, duration):
        """The operator looks only at the times that it asked for."""
        end = self.now + span(duration)
        while self._again and self._again <= end:
            self.now = max(self._again, self.now)
            self.look()
        self.now = end
        return self

    def start(self, node="node-{}"):
        for member in self.ranks():
            assert not member.gated, "only an open object can start"
            self.scheduler.start(member.uid, node.format(member.rank))
        return self.look()

    def end(self, cause, exit_code=None, rank=0):
        """Also sits out the wait that follows repeated quick losses."""
        self.scheduler.finish(self.ranks()[rank].uid, cause, exit_code)
        record = self.look().record
        if record.recovery and record.quick_losses > 1 and record.recovery.not_before > self.now:
            self.wait(duration_text(record.recovery.not_before - self.now))
        return self

    def lose(self, cause, exit_code=None):
        return self.start().end(cause, exit_code)

    def change(self, rank=0, **fields):
        self.scheduler.change(self.ranks()[rank].uid, **fields)
        return self.look()

    def rerun_natively(self, cause):
        return self.change(reruns=(*self.ranks()[0].reruns, End(cause, self.now)))

    def edit(self, **fields):
        stored = self.jobs[self.name]
        self.jobs[self.name] = replace(stored, subject=replace(stored.subject, **fields))
        return self.look()

    def answer(self, action, target=None, note=None, answer_id=None):
        answer_id = answer_id or f"a{len(self.record.answers)}"
        return self.edit(answers=[Answer(id=answer_id, action=action, target=target, note=note)])

    def tamper(self, status):
        self.jobs[self.name] = replace(self.jobs[self.name], status=status)
        return self.look()

    def pause_operator(self, duration):
        self.now += span(duration)
        self._reconciler = self._new_reconciler()
        return self

    def _objects(self):
        return [entry.state for scheduler in self.connected() for entry in scheduler.entries.values()]

    def _new_reconciler(self):
        return Reconciler(JobHandler(self, self), self, self, lambda: self.now)

    @property
    def _key(self):
        return self.jobs[self.name].subject.ref.key if self.name in self.jobs else ("team", self.name)

    def cached(self, key):
        return next((stored for stored in self.jobs.values() if stored.subject.ref.key == key), None)

    async def read(self, namespace, name):
        return self.jobs.get(name)

    async def write_status(self, stored, status):
        self.writes.append(status)
        self.jobs[self.name] = replace(stored, status=status)
        return self.jobs[self.name]

    async def protect(self, stored, wanted):
        self.jobs[self.name] = replace(stored, subject=replace(stored.subject, protected=wanted))

    async def announce(self, job, event):
        self.events.setdefault(event.key, event)

    def site(self, backend, namespace):
        settings = Settings(**self._others[backend]) if backend in self.others else self._settings
        adapter = backend if backend in self.others else "memory"
        return Site(Address(name=backend, adapter=adapter, outside=settings.outside), MemoryProfile(settings))

    def needs(self, namespace, name):
        return ()

    def connect(self, address):
        return self.others.get(address.name, self.first)

    def connected(self):
        return [self.first, *self.others.values()]

    def send(self, job, notice):
        self.deliveries.append(notice.key)
        self._arrived.add(notice.key)

    def delivered(self, job):
        return self._arrived

    def forget(self, job, keys):
        self._arrived -= set(keys)
