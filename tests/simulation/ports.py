"""The loop's ports as one operator sees them: through its own caches, which lag but never go back in time."""

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import BackendError, Found, Reply
from simulation.server import NAMESPACE


class StorePort:
    def __init__(self, operator):
        self._operator, self._server = operator, operator.world.server
        self._cache = {}
        for name in self._server.jobs:
            self.receive(name, *self._server.get(name))

    def receive(self, name, version, stored):
        known, before = self._cache.get(name, (0, None))
        if version > known:
            self._cache[name] = version, stored
        changed = version > known and stored is not before
        if not (changed or "repeated-event" in self._operator.timeline.rates):
            return
        self._operator.wake((NAMESPACE, name))
        for other, (_, waiting) in self._cache.items():
            spec = waiting and not waiting.status.keys() & {"submissions", "outcome"} and waiting.subject.spec
            if isinstance(spec, JobSpec) and name in spec.after:
                self._operator.wake((NAMESPACE, other))

    def cached(self, key):
        return self._cache.get(key[1], (0, None))[1]

    async def read(self, namespace, name):
        version, stored = await self._operator.call("server", self._server.get, name)
        self.receive(name, version, stored)
        return stored

    async def write_status(self, stored, status):
        self._operator.world.did(self._operator, "writes", stored.subject.ref.name)
        written = await self._operator.call("server", self._server.write_status, stored, status)
        self.receive(written.subject.ref.name, int(written.version), written)
        return written

    async def protect(self, stored, wanted):
        self._operator.world.did(self._operator, "protects" if wanted else "unprotects", stored.subject.ref.name)
        await self._operator.call("server", self._server.protect, stored, wanted)

    async def announce(self, job, event):
        self._operator.world.did(self._operator, "announces", event.key)
        await self._operator.call("server", self._server.lives[job.uid].events.add, event.key)

    def site(self, backend, namespace):
        return self._server.sites[backend]


class BackendPort:
    """Also the port `Backends`, as there is one scheduler."""

    def __init__(self, operator):
        self._operator, self._scheduler = operator, operator.world.scheduler
        self._cache = {}
        for key in dict.fromkeys(entry.job.key for entry in self._scheduler.memory.entries.values()):
            self.receive(key, *self._scheduler.view(key))

    def connect(self, address):
        return self

    def connected(self):
        return [self]

    def receive(self, key, version, entries):
        self._keep(key, version, entries)
        self._operator.wake(key)

    async def create(self, request):
        self._operator.world.did(self._operator, "creates", f"{request.submission}/{request.attempt}")
        try:
            return await self._operator.call("scheduler", self._scheduler.create, request)
        except BackendError as error:
            return Reply("no-answer", str(error))

    async def find(self, job, search):
        operator, key = self._operator, job.key
        if search.fresh or "scheduler" in operator.cut_off_from:
            self._keep(key, *await operator.call("scheduler", self._scheduler.view, key))
        elif operator.timeline.fault("empty-find"):
            operator.timeline.after(operator.timeline.between(0.1, 20), operator.wake, key)
            return Found()
        entries = self._cache.get(key, (0, ()))[1]
        objects = [state for owner, state in entries if state.submission is None or owner.uid == job.uid]
        shown = {fingerprint(state.uid) for state in objects}
        gone = [entry for entry in search.recorded if entry.fingerprint not in shown]
        if gone:
            # Only the scheduler can say that an object is gone. One that the cache merely lacks stays unseen.
            existing = await operator.call("scheduler", self._fingerprints)
            gone = [entry for entry in gone if entry.fingerprint not in existing]
        if search.activity:
            processes = self._scheduler.processes
            objects = [processes[o.uid].with_activity(o) if o.uid in processes else o for o in objects]
        return Found(objects, gone)

    def open(self, job, target):
        return self._act("open", job, target)

    def stop(self, job, target):
        return self._act("stop", job, target)

    def release(self, job, target):
        return self._act("release", job, target)

    async def output(self, job, target):
        return await self._operator.call("scheduler", str, "loss 0.25\n" * 3)

    def retaining(self, key):
        entries = self._cache.get(key, (0, ()))[1]
        return list({owner.uid: owner for owner, state in entries if state.retained}.values())

    def _act(self, verb, job, target):
        self._operator.world.did(self._operator, f"{verb}s", target.name)
        return self._operator.call("scheduler", self._scheduler.act, verb, job, target)

    def _keep(self, key, version, entries):
        if version > self._cache.get(key, (0, ()))[0]:
            self._cache[key] = version, entries

    def _fingerprints(self):
        return set(map(fingerprint, self._scheduler.memory.entries))


class NotifierPort:
    def __init__(self, operator):
        self._operator = operator
        self._sending, self._delivered = set(), {}

    def send(self, job, notice):
        under_way = (job.uid, notice.key) in self._sending or notice.key in self.delivered(job)
        if self._operator.world.has_delivery_target and not under_way:
            self._operator.world.did(self._operator, "sends", notice.key)
            self._sending.add((job.uid, notice.key))
            self._operator.timeline.after(0.005, self._try, job, notice.key)

    def delivered(self, job):
        return self._delivered.get(job.uid, ())

    def forget(self, job, keys):
        if keys:
            self._delivered[job.uid] -= set(keys)

    def _try(self, job, key):
        operator = self._operator
        if operator.alive and operator.timeline.fault("failed-delivery"):
            operator.timeline.after(operator.timeline.between(1, 300), self._try, job, key)
        elif operator.alive:
            operator.world.server.lives[job.uid].deliveries.add(key)
            self._sending.remove((job.uid, key))
            self._delivered.setdefault(job.uid, set()).add(key)
            operator.wake(job.key)
