"""Finds a job's TrainJobs and PyTorchJobs, and wakes the job when one of them changes."""

from dispatch_adapters.kubeflow.kinds import KINDS, Kind, parent_name
from dispatch_adapters.kubeflow.signals import place_of_parent
from dispatch_adapters.kubernetes.metadata import Place, belongs_to_other_job, job_key
from dispatch_adapters.kubernetes.pod.finder import MAX_GONE_OBJECTS
from dispatch_operator.api.names import JOB_LABEL
from dispatch_operator.backends import Wake
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.port import JobRef, Recorded, Search
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

Parent = tuple[Kind, Document]


class ParentFinder:
    def __init__(self, cluster: Cluster, wake: Wake) -> None:
        self._cluster = cluster
        self._wake = wake
        self._gone: BoundedDict[tuple[str, Recorded], None] = BoundedDict(MAX_GONE_OBJECTS)
        """With the job's UID, the parents that the server has said are gone."""
        for kind in KINDS.values():
            cluster.cache(kind.watch).listen(self._changed)

    async def find(self, job: JobRef, search: Search) -> tuple[list[tuple[Parent, Place]], list[Recorded]]:
        """Each parent with its place, and the recorded ones that are gone."""
        found: dict[str, tuple[Parent, Place]] = {}
        for kind in KINDS.values():
            cache = self._cluster.cache(kind.watch)
            if search.fresh and not cache.lack:
                selector = f"{JOB_LABEL}={job.key[1]}"
                await self._cluster.refresh(kind.watch, job.namespace, selector, cache.where("job", job.key))
            for parent in cache.where("job", job.key):
                if not belongs_to_other_job(job, parent):
                    found[parent["metadata"]["uid"]] = (kind, parent), place_of_parent(job, parent)
        gone = []
        for entry in (entry for entry in search.recorded if entry.rank is None):
            name = parent_name(job, entry.submission, entry.attempt)
            # The recorded UID proves that the parent is ours, even if its labels were changed.
            if (job.uid, entry) not in self._gone and (one := await self.get(job.namespace, name, entry.fingerprint)):
                found[one[1]["metadata"]["uid"]] = one, (entry.submission, entry.attempt, None)
            else:
                self._gone[job.uid, entry] = None
                gone.append(entry)
        return list(found.values()), gone

    async def get(self, namespace: str, name: str, uid_fingerprint: str | None = None) -> Parent | None:
        """The parent with this name and, if given, this fingerprint. Asks the server if the cache lacks it."""
        for from_server in (False, True):
            for kind in KINDS.values():
                parent = self._cluster.cache(kind.watch).get(namespace, name)
                if from_server:
                    parent = await self._cluster.api.get(kind.watch.resource.path(namespace, name))
                if parent and uid_fingerprint in (None, fingerprint(parent["metadata"]["uid"])):
                    return kind, parent
        return None

    def _changed(self, old: Document | None, new: Document | None) -> None:
        for parent in filter(None, (old, new)):
            self._wake(job_key(parent))
