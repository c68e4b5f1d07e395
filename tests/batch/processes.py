"""The real reconcilers, stores and caches. Batches and jobs each get a process, so one can fail without the other."""

from collections import deque
from datetime import timedelta

from batch.server import BATCHES, JOBS
from dispatch_operator.controller.batch.handler import BatchHandler
from dispatch_operator.controller.batch.store import BATCH_WATCH, ClusterBatchStore
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.job.store import JOB_WATCH, ClusterJobStore
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.controller.store import BACKEND_WATCH
from dispatch_operator.core.batch import grouping
from dispatch_operator.core.port import BackendError
from dispatch_operator.kube.cluster import Cluster
from simulation.scheduler import finished

WATCHES = {BATCHES: BATCH_WATCH, JOBS: JOB_WATCH}


def backend(name, version=1, outside=False, **fields):
    return {
        "metadata": {"name": name, "uid": name, "resourceVersion": str(version)},
        "spec": {"adapter": "memory", "namespaces": ["team"], "settings": {"outside": outside}} | fields,
    }


class Process:
    """Also its own API client and notifier."""

    def __init__(self, world, wire):
        self._world, self._wire = world, wire
        self.due, self.inbox, self.errors, self._delivered = {}, deque(), [], set()
        self.cluster = Cluster(self)
        self.read_backends()
        self._reconciler = self._make_reconciler()
        for kind, documents in world.server.objects.items():
            self.inbox += [(kind, None, document) for document in documents.values()]
        self.catch_up()
        world.server.watchers.append(self._watch)

    def read_backends(self):
        for document in self._world.backends:
            self.cluster.cache(BACKEND_WATCH).put(document)

    def stop(self):
        self._world.server.watchers.remove(self._watch)

    def wake(self, key):
        self.due[key] = self._world.now

    def catch_up(self, most=None):
        for _ in range(len(self.inbox))[:most]:
            kind, old, new = self.inbox.popleft()
            cache = self.cluster.cache(WATCHES[kind])
            cache.put(new) if new else cache.drop(old)

    def ready(self):
        return [key for key, time in self.due.items() if time <= self._world.now]

    def look(self, key):
        """Only wakes and deadlines lead here, so one that is forgotten leaves the batch stuck."""
        del self.due[key]
        try:
            again = finished(self._reconciler.reconcile(key))
        except BackendError as error:
            self.errors.append(str(error))
            again = self._world.now + timedelta(seconds=1)
        if again:
            self.due.setdefault(key, again)

    async def call(self, method, path, body=None, content_type=None):
        return self._wire(method, path, body)

    async def get(self, path):
        return self._wire("GET", path, None)

    async def list(self, resource, namespace, metadata_only):
        for document in [*self._world.server.objects[resource.plural].values()]:
            yield {"metadata": document["metadata"]}

    def send(self, ref, notice):
        self._world.alerts.append(notice.key)
        self._delivered.add(notice.key)
        self.wake(ref.key)

    def delivered(self, ref):
        return self._delivered

    def forget(self, ref, keys):
        self._delivered -= set(keys)

    def _watch(self, *event):
        self.inbox.append(event)


class UnthreadedStore(ClusterBatchStore):
    """There is no event loop to run a thread from, so the groups are worked out before they are asked for."""

    async def groups(self, batch, *, wanted):
        if wanted and hasattr(batch.spec, "sweep") and self._groups.get(batch.ref.uid, [""])[0] != batch.spec_hash:
            self._groups[batch.ref.uid] = batch.spec_hash, grouping.group(batch.spec)
        return await super().groups(batch, wanted=wanted)


class BatchProcess(Process):
    def _make_reconciler(self):
        store = UnthreadedStore(self.cluster, self.wake)
        jobs = ClusterJobStore(self.cluster, lambda _key: None)
        return Reconciler(BatchHandler(store, jobs), store, self, lambda: self._world.now)


class JobProcess(Process):
    def _make_reconciler(self):
        store = ClusterJobStore(self.cluster, self.wake)
        store.follow(BATCH_WATCH)
        batches = ClusterBatchStore(self.cluster, lambda _key: None)
        return Reconciler(JobHandler(store, self, batches=batches), store, self, lambda: self._world.now)

    def connect(self, address):
        return self._world.scheduler

    def connected(self):
        return [self._world.scheduler]
