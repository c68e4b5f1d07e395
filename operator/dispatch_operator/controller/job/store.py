"""The jobs on the API server, and the indexes by which they are found."""

from collections.abc import Callable, Hashable, Iterator

from dispatch_operator.api.names import BATCH_FINALIZER, FINALIZER, GROUP_LABEL
from dispatch_operator.backends import Wake
from dispatch_operator.controller import links
from dispatch_operator.controller.compression import compress_job, is_true
from dispatch_operator.controller.interfaces import Stored
from dispatch_operator.controller.store import ClusterStore, key_of
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.port import JobKey, JobRef
from dispatch_operator.kube.api import MERGE_PATCH
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import JOBS, Document


def unsubmitted(job: Document) -> bool:
    return not job.get("status", {}).keys() & {"submissions", "outcome"}


def batch_of(job: Document) -> JobRef | None:
    """A job that `--cascade=orphan` left with a batch's finalizer counts as that of a batch which is gone."""
    metadata = job["metadata"]
    if (batch := owning_batch(job)) or BATCH_FINALIZER not in metadata.get("finalizers", ()):
        return batch
    return JobRef(metadata["namespace"], metadata["name"], "orphaned", "DispatchBatch")


def _in_batch(job: Document) -> Iterator[Hashable]:
    if batch := batch_of(job):
        yield batch.uid, job["metadata"].get("labels", {}).get(GROUP_LABEL)
        retained = BATCH_FINALIZER in job["metadata"].get("finalizers", ())
        if retained or is_true(job, "Escalated") or not is_true(job, "Settled"):
            yield batch.uid
        if retained:
            yield "retained", batch.key


JOB_WATCH = Watch(
    JOBS,
    trim=compress_job,
    indexes={
        "key": lambda job: [key_of(job)],
        **links.indexes(JOBS),
        "unsubmitted": lambda job: [unsubmitted(job)],
        "batch": _in_batch,
    },
)


class ClusterJobStore(ClusterStore[Job]):
    def __init__(
        self,
        cluster: Cluster,
        wake: Wake,
        limits: Limits = DEFAULT_LIMITS,
        made_by_batch: Callable[[Document], bool] = lambda _job: False,
    ) -> None:
        """The limits do not apply to a job that a batch made, since they applied to the batch when it started."""
        super().__init__(cluster, JOB_WATCH, wake, limits)
        self._made_by_batch = made_by_batch
        self._cache.listen(self._changed)

    def wake_unsubmitted(self) -> None:
        for job in self._cache.where("unsubmitted", True):
            self._wake(key_of(job))

    def is_being_opened(self, key: JobKey) -> bool:
        """Whether its objects were chosen, and its next write would only say that they are open."""
        latest = (
            one for job in self._cache.where("key", key) for one in job.get("status", {}).get("executions", [])[-1:]
        )
        return any(not execution.keys() & {"openedAt", "cause", "provisional"} for execution in latest)

    async def protect(self, stored: Stored[Job], wanted: bool) -> None:
        job = stored.subject.ref
        current = self._cache.get(job.namespace, job.name) or {"metadata": {}}
        others = [name for name in current["metadata"].get("finalizers", ()) if name != FINALIZER]
        metadata = {"resourceVersion": stored.version, "finalizers": [*others, FINALIZER] if wanted else others}
        await self._write("PATCH", self._path(job), {"metadata": metadata}, MERGE_PATCH)

    def _changed(self, old: Document | None, new: Document | None) -> None:
        job = new or old
        assert job is not None
        self._wake(key_of(job))

    def _subject(self, document: Document) -> Job:
        exempt = unsubmitted(document) and self._made_by_batch(document)
        return Job.from_document(document, None if exempt else self._limits)
