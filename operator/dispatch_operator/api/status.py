"""`DispatchJob.status`: the record. It is all that an operator started from nothing needs to go on."""

from typing import Literal

from pydantic import AwareDatetime, Field

from dispatch_operator.api.escalation import Escalation, Notice
from dispatch_operator.api.history import Execution, Folded, Move, Submission
from dispatch_operator.api.model import Model
from dispatch_operator.api.plan import Plan, Refusal
from dispatch_operator.api.usage import Progress, Usage
from dispatch_operator.api.vocabulary import BatchAnswerAction, Cause, Phase, Rerun, Result


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds. This release never writes Unknown."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    last_transition_time: AwareDatetime
    """When its status last changed."""


class Budget(Model):
    rule: int
    """The rule's number."""
    spent: int
    """How often it has acted. With refill: only on the losses since the highest step was published."""
    checkpoint: int | None = None
    """With refill: the highest step that was known when the losses were last counted."""
    since_start: int | None = None
    """With refill: how many of those losses came since a lost execution last started. If that one turns out to have
    published a higher step, only they still count."""


class Dependency(Model):
    name: str
    """An entry of after."""
    uid: str | None = None
    """The UID of the job that it is bound to. Absent if it is bound to a batch, or to nothing yet."""
    # A field of its own, since an earlier release would take a batch's UID in `uid` for that of a deleted job.
    batch_uid: str | None = None
    """The UID of the batch that it is bound to."""
    succeeded: bool = False
    """Whether it was seen to succeed."""
    clash: bool = False
    """Whether the entry is a bare name that both a job and a batch had."""


class Expiry(Model):
    at: AwareDatetime
    """When it is deleted, unless that is postponed."""
    postponed_by: str | None = None
    """What keeps it from being deleted. The deletion goes ahead once that is over."""


class Recovery(Model):
    action: Rerun
    """How the job will run again."""
    rule: int | None = None
    """The rule whose grow and avoidNodes apply."""
    not_before: AwareDatetime
    """The end of the backoff."""
    same_nodes: list[str] = Field(default_factory=list)
    """For a restart: the node of each rank."""
    fallback: str | None = None
    """The fallback that it will move to."""


class Hold(Notice):
    instance: str
    """The target to name in a release."""
    cause: Cause
    """The cause that led to it."""
    rule: int
    """The rule that led to it."""
    deadline: AwareDatetime
    """When it escalates. The hold stays after that."""


class Trouble(Model):
    since: AwareDatetime
    """When the calls were first recorded as failing."""
    detail: str
    """Why they fail."""


class RecordedAnswer(Model):
    id: str
    """The answer's id in spec.answers."""
    action: BatchAnswerAction
    """What it asked for."""
    target: str | None = None
    """What it named."""
    note: str | None = None
    """Its note."""
    result: Literal["applied", "ignored"]
    """Whether it changed anything."""
    detail: str | None = None
    """Why it was ignored."""
    recorded_at: AwareDatetime
    """When it was recorded."""


class Outcome(Model):
    result: Result
    """How the job ended."""
    cause: Cause
    """Why."""
    detail: str
    """Why, in words."""
    at: AwareDatetime
    """When the outcome was recorded."""


class TaskFailure(Model):
    count: int
    """How many tasks failed in this way."""
    tasks: str
    """Those tasks, as ranges. At most 40 ranges are listed."""
    reason: str | None = None
    """What lies behind their errors, if a signature shows that."""
    error: str
    """The error of one of them, in a line."""
    example: int
    """That task."""
    rank: int | None = None
    """If a task has several ranks: the one that showed the error."""
    role: str | None = None
    """With rank: own if the error is that rank's own, victim if it is another's, and either-end if it may be either."""
    evidence: str | None = None
    """The few lines that show the error."""
    hint: str | None = None
    """What to do about the reason."""


class TaskReading(Model):
    attempt: str
    """The submission and attempt whose output was read last."""
    ranks: str
    """The ranks of it that were read, as ranges."""
    failures: str = ""
    """For each task, in the order in which they run: its place in taskFailures, or a dot."""


class Record(Model):
    """What the status of a job and of a batch have in common."""

    observed_generation: int = -1
    """The generation of the spec that this status describes."""
    phase: Phase | None = None
    """Its state, in one word."""
    message: str | None = None
    """What it is doing or waiting for, and until when."""
    refusal: Refusal | None = None
    """Why it was refused. It then creates nothing, and is planned again when it is edited."""
    plan: Plan | None = None
    """Who recovers from which failure. It is stored before anything is created."""
    dependencies: list[Dependency] = Field(default_factory=list)
    """The jobs and batches that must succeed first."""
    trouble: Trouble | None = None
    """Present while the operator's calls to the scheduler or the API server keep failing."""
    spec_hash: str | None = None
    """A hash of the spec as it was submitted. Nothing ever runs from a spec that differs."""
    cancelled_at: AwareDatetime | None = None
    """When the cancel was recorded."""
    outcome: Outcome | None = None
    """How it ended. A job's outcome never changes; a batch's can be reopened."""
    expiry: Expiry | None = None
    """With ttlAfterFinished, once it has settled: when it is deleted."""
    task_failures: list[TaskFailure] = Field(default_factory=list)
    """For a batch and its jobs: why tasks failed, the commonest way first. At most 8 ways are listed."""
    result_warning: str | None = None
    """Present if something was written to DISPATCH_RESULT that is too large or malformed, or could not be kept."""
    escalations: list[Escalation] = Field(default_factory=list)
    """Every escalation, including those that are over."""
    answers: list[RecordedAnswer] = Field(default_factory=list)
    """Every answer, and what came of it."""
    conditions: list[Condition] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Planned, Held, Escalated, Complete, Failed and Settled; and one of Ready, Reconciling and Stalled."""

    def is_true(self, condition: str) -> bool:
        return any(c.type == condition and c.status == "True" for c in self.conditions)

    def escalation(self, escalation_id: str) -> Escalation | None:
        return next((e for e in self.escalations if e.id == escalation_id), None)


class JobStatus(Record):
    reason: str | None = None
    """The reason of the loss that the job failed with, is held for or is recovering from."""
    progress: Progress | None = None
    """How far it is. Absent until it reports a step, or publishes or resumes a checkpoint."""
    usage: Usage | None = None
    """Where its time went."""
    submissions: list[Submission] = Field(default_factory=list)
    """The latest submissions."""
    moves: list[Move] = Field(default_factory=list)
    """Every move to a fallback."""
    backend: str | None = None
    """After a move: the name of the backend that it is on."""
    executions: list[Execution] = Field(default_factory=list)
    """The latest executions."""
    folded: Folded | None = None
    """Counts of the history that is no longer listed."""
    budgets: list[Budget] = Field(default_factory=list)
    """How much of each rule's budget is spent."""
    quick_losses: int = 0
    """How many executions in a row were lost within a minute. A rule without a backoff waits longer after each."""
    recovery: Recovery | None = None
    """The rerun that is decided and not yet submitted."""
    hold: Hold | None = None
    """The hold in force."""
    checkpoint_warning: str | None = None
    """Present if the job has an isolated checkpoint and was seen not to call the helper, so that reruns start from
    zero. It names the fix, and goes if the job turns out to call the helper."""
    result: str | None = None
    """The JSON object that rank 0 wrote to DISPATCH_RESULT, as text."""
    reports: list[str] = Field(default_factory=list)
    """With spec.report: the latest report of each rank, or - for none."""
    task_reading: TaskReading | None = None
    """For a batch's job with failed tasks: how far its output has been read for their errors."""
    reports_final: bool = False
    """Whether the job has finished, and no more reports are waited for."""
