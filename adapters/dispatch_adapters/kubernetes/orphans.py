"""Deletes what `kubectl delete --cascade=orphan` has left of a job, apart from the objects that have ended."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from dispatch_adapters.kubernetes.metadata import job_key, job_of
from dispatch_operator.backends import Wake
from dispatch_operator.core.port import JobKey, JobRef, Object
from dispatch_operator.kube.cache import Watch, name_of
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.handle import Handle
from dispatch_operator.kube.resources import Document

Unwanted = Callable[[JobRef, Document], bool]
"""Whether the object's name proves that it is this job's, as its labels say, and it has not ended."""


class Orphans:
    def __init__(self, cluster: Cluster, wake: Wake, kinds: Mapping[Watch, Unwanted]) -> None:
        self._cluster = cluster
        self._wake = wake
        self._kinds = kinds
        for watch in kinds:
            cluster.cache(watch).listen(partial(self._changed, watch))

    def jobs(self, key: JobKey) -> set[JobRef]:
        return {job_of(document) for _, document in self._under(key)}

    async def delete(self, job: JobRef) -> None:
        """The caller has made sure that the job is gone."""
        for watch, document in list(self._under(job.key)):
            if job_of(document).uid == job.uid:
                target = Object("/".join(name_of(document)), document["metadata"]["uid"])
                await Handle(self._cluster, watch, target).delete()

    def _under(self, key: JobKey) -> Iterator[tuple[Watch, Document]]:
        for watch in self._kinds:
            documents = self._cluster.cache(watch).where("job", key)
            yield from ((watch, document) for document in documents if self._is_orphan(watch, document))

    def _is_orphan(self, watch: Watch, document: Document) -> bool:
        if document["metadata"].get("ownerReferences") or "deletionTimestamp" in document["metadata"]:
            return False
        job = job_of(document)
        return bool(job.uid) and self._kinds[watch](job, document)

    def _changed(self, watch: Watch, _old: Document | None, new: Document | None) -> None:
        if new and self._is_orphan(watch, new):
            self._wake(job_key(new))
