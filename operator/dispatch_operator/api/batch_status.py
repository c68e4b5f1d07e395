"""`DispatchBatch.status`. It holds counts and a place in the order of groups, so its size does not grow with tasks."""

from pydantic import AwareDatetime, Field

from dispatch_operator.api.model import Model
from dispatch_operator.api.plan import Plan
from dispatch_operator.api.status import Record
from dispatch_operator.api.usage import Usage


class GroupPreview(Model):
    group: int
    """The group's number."""
    tasks: list[int]
    """Its first tasks, in the order in which they run."""
    size: int
    """How many it has in all."""


class BatchPlan(Plan):
    tasks: int
    """How many tasks there are."""
    groups: int
    """How many jobs they are packed into."""
    wave: int
    """How many tasks of one job run at once."""
    preview: list[GroupPreview]
    """The first groups."""
    jobs_at_once: int | None = None
    """How many jobs the limits on pods allow to be active, whatever maxActiveJobs is. Absent if they allow any."""


class TaskCounts(Model):
    total: int
    """All tasks."""
    succeeded: int
    """Those that succeeded, in jobs that have finished."""
    failed: int
    """Those that failed, or that their job never finished."""
    active: int
    """Those in a job that is running."""
    pending: int
    """Those in a job that is queued, recovering or held."""
    unsubmitted: int
    """Those in no job yet."""
    cancelled: int = 0
    """Those that a cancel kept from finishing."""


class Selection(Model):
    only: str | None = None
    """A value that spec.only has had. Absent for all tasks."""
    next_group: int
    """The first group whose selected tasks are not submitted yet."""


class Retry(Model):
    since_pass: int
    """The failed tasks are those of the jobs of this pass and later ones."""
    next_group: int
    """The first group whose failed tasks are not submitted again yet."""


class GroupJob(Model):
    group: int
    """The group's number."""
    suffix: int | None = None
    """The pass number that its name ends with. Set if the group has had a job before."""
    uid: str
    """Six characters from a hash of the job's UID."""
    tasks: int
    """How many tasks it has."""


class Submitting(GroupJob):
    logged: int = 0
    """The number of its last attempt that was copied to submitLog."""


class FailedJob(Model):
    group: int
    """The group's number."""
    pass_number: int
    """The pass that made it."""
    uid: str
    """The job's UID, which names the folder of its tasks' checkpoints."""


class SubmitLogEntry(Model):
    at: AwareDatetime
    """When it was noted."""
    group: int
    """The group that was being submitted."""
    detail: str
    """The refusal, in the scheduler's words."""
    wait_until: AwareDatetime | None = None
    """When the next try is due. Absent if none follows."""


class BatchStatus(Record):
    plan: BatchPlan | None = None
    """The plan of each job, and how tasks are packed."""
    tasks: TaskCounts | None = None
    """How many tasks are in each state."""
    usage: Usage | None = None
    """The sum of its jobs' usage, with those of every retry. The seconds add up to the lives of those jobs."""
    finished_usage: Usage | None = None
    """The part of that from the jobs that are no longer active. It stays when they are deleted."""
    failed_indexes: str | None = None
    """The failed tasks, as ranges."""
    failed_indexes_cut: bool = False
    """Whether more have failed than are listed. `kubectl dispatch status` lists them all."""
    failed_jobs: list[FailedJob] = Field(default_factory=list)
    """With an isolated checkpoint: the latest 100 jobs that left failed tasks, so that a retry finds their checkpoints
    even if they are deleted."""
    started_at: AwareDatetime | None = None
    """When submitting began, and grouping was fixed."""
    pass_number: int = 0
    """Counts the passes over the groups: one for each change of spec.only, each resume and each retry."""
    selections: list[Selection] = Field(default_factory=list)
    """Each value that spec.only has had, and how far it got. Together they say which tasks have been submitted."""
    retry_wanted: bool = False
    """Whether retry-failed waits for the running jobs to finish."""
    retry: Retry | None = None
    """The retry that is being submitted."""
    retried_at_pass: int = 0
    """The pass with which the latest retry began."""
    submitting: Submitting | None = None
    """The job that is chosen and opened, and that the scheduler has not taken yet."""
    opened_at: AwareDatetime | None = None
    """With a jobDelay: when the latest job was opened."""
    active: list[GroupJob] = Field(default_factory=list)
    """The jobs whose results are not counted yet."""
    retries: int = 0
    """How often the next job's creation has been retried."""
    retry_at: AwareDatetime | None = None
    """When it is tried again."""
    stopped_by: str | None = None
    """The escalation that has stopped submitting, until a resume."""
    submit_log: list[SubmitLogEntry] = Field(default_factory=list)
    """The latest refusals and waits."""
    submit_log_dropped: int = 0
    """How many earlier entries are no longer listed."""
