"""Which jobs may run while the stored jobs and pods are still being listed, which takes a while if there are many.

Nothing exists for a job that was never submitted, so it needs those listings only if it is tied to other jobs.
"""

from dispatch_operator.controller.job.store import unsubmitted
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.cache import Cache


class HeadStart:
    def __init__(self, jobs: Cache) -> None:
        self._jobs = jobs
        self._new: set[str] = set()
        """The UIDs of the jobs that were seen unsubmitted."""

    def allows(self, key: JobKey) -> bool:
        for job in self._jobs.where("key", key):
            if unsubmitted(job):
                self._new.add(job["metadata"]["uid"])
            # Only a full cache shows whether another job still needs one that is due to expire.
            may_expire = "ttlAfterFinished" in job["spec"] and "outcome" in job.get("status", ())
            # A batch waits for the listing, and may have a cancel to pass on.
            tied = may_expire or job["spec"].get("after") or owning_batch(job)
            return job["metadata"]["uid"] in self._new and not tied
        return False
