"""The loop's ports as one operator sees them: through its own caches, which lag but never go back in time."""

from dispatch_operator.api.job import JobSpec
from dispatch_operator.core.expiry import needs
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import BackendError, Found, NodeNews, Reply
from simulation.culprits import numbers_in, tails
from simulation.scheduler import finished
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
        for needed in sorted({need.name for need in _needs(before) ^ _needs(self.cached((NAMESPACE, name)))}):
            if (other := self.cached((NAMESPACE, needed))) and other.subject.ttl:
                self._operator.wake((NAMESPACE, needed))

    def cached(self, key):
        return self._cache.get(key[1], (0, None))[1]

    async def read(self, namespace, name):
        version, stored = await self._operator.call("server", self._server.get, name)
        self.receive(name, version, stored)
        return stored

    async def write_status(self, stored, status):
        self._operator.world.note_action(self._operator, "writes", stored.subject.ref.name)
        writer = self._operator, self._operator.current
        written = await self._operator.call("server", self._server.write_status, stored, status, *writer)
        self.receive(written.subject.ref.name, int(written.version), written)
        return written

    async def protect(self, stored, wanted):
        self._operator.world.note_action(
            self._operator, "protects" if wanted else "unprotects", stored.subject.ref.name
        )
        await self._operator.call("server", self._server.protect, stored, wanted)

    async def delete(self, stored):
        self._operator.world.note_action(self._operator, "expires", stored.subject.ref.name)
        await self._operator.call("server", self._server.expire, stored)

    def needs(self, namespace, name):
        return [need for _, stored in self._cache.values() for need in _needs(stored)]

    async def catch_up(self, namespace):
        server = self._server
        for entry in await self._operator.call("server", lambda: [(name, *server.get(name)) for name in server.jobs]):
            if entry[2] is not self.cached((NAMESPACE, entry[0])):
                self.receive(*entry)

    async def announce(self, ref, event):
        self._operator.world.note_action(self._operator, "announces", event.key)
        await self._operator.call("server", self._server.jobs_by_uid[ref.uid].events.add, event.key)

    def site(self, backend, namespace):
        return self._server.sites[backend]


def _needs(stored):
    if stored is None or not isinstance(spec := stored.subject.spec, JobSpec):
        return set()
    return set(needs("DispatchJob", stored.subject.ref.name, spec.after, stored.status))


class BackendsPort:
    def __init__(self, operator):
        self._ports = {backend.name: BackendPort(operator, backend) for backend in operator.world.backends}

    def connect(self, address):
        return self._ports[address.adapter]

    def connected(self):
        return list(self._ports.values())


class BackendPort:
    def __init__(self, operator, backend):
        self._operator, self.backend, self._scheduler = operator, backend, backend.scheduler
        self._cache = {}
        for key in dict.fromkeys(entry.job.key for entry in self._scheduler.memory.entries.values()):
            self.receive(key, *backend.view(key))

    def receive(self, key, version, entries):
        self._keep(key, version, entries)
        self._operator.wake(key)

    async def create(self, request):
        self._operator.world.note_action(self._operator, "creates", f"{request.submission}/{request.attempt}")
        try:
            return await self._call(self._scheduler.create, self.backend, request, writes=True)
        except BackendError as error:
            return Reply("no-answer", str(error))

    async def find(self, ref, search):
        reconcile = self._operator.current
        try:
            found = await self._find(ref, search)
        except BackendError:
            reconcile.unanswered.add(self.backend)
            raise
        if search.fresh:
            reconcile.answered.add(self.backend)
        return found

    async def _find(self, ref, search):
        operator, key = self._operator, ref.key
        timeline, lacks_some = operator.timeline, False
        # While one operator is paused between reading the record and looking for objects, the other one goes on.
        if (
            operator in operator.world.operators[1:]
            and _only_waits(operator.current.stored)
            and timeline.fault("paused-find")
        ):
            await operator.pause(timeline.between(15.5, 22))
        if search.fresh or self.backend in operator.cut_off_from or self.backend.outages.down_since:
            self._keep(key, *await self._call(self.backend.view, key))
        elif timeline.fault("empty-find"):
            self._catch_up_later(key)
            return Found(nodes=self._node_news(search, ()))
        else:
            lacks_some = "partial-find" in timeline.rates
        entries = self._cache.get(key, (0, ()))[1]
        # The worst moment to lack a rank is when another has just ended.
        lacks_some = lacks_some and {bool(state.end) for _, state in entries if state.retained} == {True, False}
        if lacks_some and timeline.fault("partial-find"):
            self._catch_up_later(key)
            entries = [(owner, state) for owner, state in entries if timeline.chance(0.9 if state.end else 0.1)]
        objects = [state for owner, state in entries if state.submission is None or owner.uid == ref.uid]
        shown = {fingerprint(state.uid) for state in objects}
        gone = [entry for entry in search.recorded if entry.fingerprint not in shown]
        if gone:
            # Only the scheduler can say that an object is gone. One that the cache merely lacks stays unseen.
            existing = await self._call(self._fingerprints)
            gone = [entry for entry in gone if entry.fingerprint not in existing]
        if search.activity:
            processes = self._scheduler.processes
            objects = [processes[o.uid].with_activity(o) if o.uid in processes else o for o in objects]
        return Found(objects, gone, self._node_news(search, objects))

    def open(self, ref, target):
        return self._act("open", ref, target)

    def lift(self, ref, target):
        return self._act("lift", ref, target)

    def delete(self, ref, target):
        return self._act("delete", ref, target)

    def stop(self, ref, target):
        return self._act("stop", ref, target)

    def release(self, ref, target):
        return self._act("release", ref, target)

    async def output(self, ref, target):
        number = (target.end and target.end.rank) or target.rank or 0
        return "".join(tail.text for tail in await self.tails(ref, target, len(target.reruns)) if tail.rank == number)

    async def tails(self, ref, target, run, size=None):
        process = self._scheduler.processes[target.uid]
        wanted = process.run.job.runs[target.submission, target.attempt, run]
        rank = next(rank for rank in wanted.ranks if rank.uid == target.uid)

        def read():
            return list(tails(wanted, rank)) if process.present and not process.state.unreachable_since else []

        try:
            return await self._call(read)
        except BackendError:
            if wanted.incident:
                wanted.incident.missed |= dict.fromkeys(numbers_in(wanted, rank), self._operator.timeline.now())
            raise

    async def progress(self, ref, target, run, size):
        memory = self._scheduler.memory
        return await self._call(lambda: finished(memory.progress(ref, target, run, size)))

    async def first_output(self, ref, target):
        return await self._scheduler.memory.first_output(ref, target)

    def retaining(self, key):
        entries = self._cache.get(key, (0, ()))[1]
        return list({owner.uid: owner for owner, state in entries if state.retained}.values())

    def _act(self, verb, ref, target):
        self._operator.world.note_action(self._operator, f"{verb}s", target.name)
        stored = self._operator.current.stored
        return self._call(self._scheduler.act, self.backend, verb, ref, target, stored, writes=True)

    def _node_news(self, search, objects):
        nodes = [*search.named_nodes, *(node for state in objects for node in state.nodes)]
        return NodeNews(gone=self._scheduler.nodes.gone(nodes))

    def _call(self, request, *arguments, writes=False):
        return self._operator.call(self.backend, request, *arguments, writes=writes)

    def _catch_up_later(self, key):
        timeline = self._operator.timeline
        timeline.slow_down(seconds := timeline.between(0.1, 20))
        timeline.after(seconds, self._operator.wake, key)

    def _keep(self, key, version, entries):
        if version > self._cache.get(key, (0, ()))[0]:
            self._cache[key] = version, entries

    def _fingerprints(self):
        return set(map(fingerprint, self._scheduler.memory.entries))


def _only_waits(stored):
    """Whether the job is between two executions. A stale operator then writes nothing, so it meets no conflict."""
    submissions = stored.status.get("submissions") if stored else None
    return submissions and "outcome" not in stored.status and submissions[-1]["attempts"][-1].get("cleared")


class NotifierPort:
    def __init__(self, operator):
        self._operator = operator
        self._sending, self._delivered = set(), {}

    def send(self, ref, notice):
        under_way = (ref.uid, notice.key) in self._sending or notice.key in self.delivered(ref)
        if self._operator.world.has_delivery_target and not under_way:
            self._operator.world.note_action(self._operator, "sends", notice.key)
            self._sending.add((ref.uid, notice.key))
            self._operator.timeline.after(0.005, self._try, ref, notice.key)

    def delivered(self, ref):
        return self._delivered.get(ref.uid, ())

    def forget(self, ref, keys):
        if keys:
            self._delivered[ref.uid] -= set(keys)

    def _try(self, ref, key):
        operator = self._operator
        if operator.alive and operator.timeline.fault("failed-delivery"):
            operator.timeline.after(operator.timeline.between(1, 300), self._try, ref, key)
        elif operator.alive:
            operator.world.server.jobs_by_uid[ref.uid].deliveries.add(key)
            self._sending.remove((ref.uid, key))
            self._delivered.setdefault(ref.uid, set()).add(key)
            operator.wake(ref.key)
