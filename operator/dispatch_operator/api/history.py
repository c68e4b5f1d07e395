"""The part of a job's status that says what was submitted and what ran."""

from typing import Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from dispatch_operator.api.job import Resources
from dispatch_operator.api.model import Model
from dispatch_operator.api.usage import LossCost, Usage
from dispatch_operator.api.vocabulary import Cause

AttemptState = Literal["Intended", "Chosen", "Refused", "Discarded", "Unresolved", "PresumedAbsent", "Abandoned"]


class RecordedObject(Model):
    name: str
    """namespace/name, or the scheduler's id."""
    uid: str
    """Its UID, which a later object of the same name does not share."""
    rank: int | None = None
    """The rank that it runs. Absent if it stands for all ranks."""


class Attempt(Model):
    number: int
    """Counted from 1 within the submission."""
    state: AttemptState
    """Only the objects of a Chosen attempt are ever opened."""
    epoch: int
    """The DISPATCH_EPOCH that its objects carry."""
    intended_at: AwareDatetime
    """When the intent to make it was recorded."""
    objects: list[RecordedObject] = Field(default_factory=list)
    """The objects that it got."""
    digest: str | None = None
    """Instead of objects, for many ranks: six characters for each rank, from a hash of its object's UID."""
    refusal: Literal["temporary", "fatal"] | None = None
    """How the scheduler refused it."""
    detail: str | None = None
    """What went wrong, in the scheduler's words."""
    retry_at: AwareDatetime | None = None
    """When the next attempt is due."""
    reruns: int = 0
    """How often the scheduler ran its objects again by itself."""
    cleared: bool = False
    """Whether all of its recorded objects were seen to have ended or gone."""


class Placement(Model):
    since: AwareDatetime
    """When the first attempt was opened. queueLimit counts from here."""
    partial_since: AwareDatetime | None = None
    """Since when only some of the ranks have got nodes."""
    given_back: int = 0
    """How many attempts were given back."""
    retry_at: AwareDatetime | None = None
    """When the next attempt is due, if the last one was given back."""


class SubmittedResources(Resources):
    # A spec's are strict, but these are in status, where a later release may add a field.
    model_config = ConfigDict(extra="allow")


class SubmittedWith(Model):
    backend: str
    """The backend's name. The plan has its address."""
    resources: SubmittedResources = SubmittedResources()
    """What each rank gets."""
    queue: str | None = None
    """The scheduler's queue."""
    time_limit: str | None = None
    """The time limit."""


class Submission(Model):
    number: int
    """Counted from 1."""
    epoch: int
    """The epoch of its latest execution, or of the one that is being submitted."""
    retries: int = 0
    """How many retries it has taken to submit that execution."""
    attempts: list[Attempt]
    """Its attempts to get objects from the scheduler."""
    fallback: str | None = None
    """The fallback that it went to. Absent if it went where the spec itself says."""
    resolved: SubmittedWith | None = None
    """The settings that it runs with. If they are absent, they are the plan's with memory and timeLimit applied."""
    memory: str | None = None
    """What rules have grown the memory for each rank to."""
    time_limit: str | None = None
    """What rules have grown the time limit to."""
    avoid_nodes: list[str] = Field(default_factory=list)
    """Nodes that it must not run on."""
    silent_nodes: int = 0
    """How many of those, at the end of the list, fell silent and are avoided only until they are back."""
    same_nodes: list[str] = Field(default_factory=list)
    """While a restart is submitted: the node of each rank."""
    placement: Placement | None = None
    """Present while the ranks of its latest execution have trouble getting nodes together."""


class Move(Model):
    fallback: str
    """The fallback that the job moved to."""
    submission: int
    """Its first submission there."""
    at: AwareDatetime
    """When it moved."""
    cleared: bool = False
    """Whether all that it left where it was before was seen to have ended or gone."""


class Suspect(Model):
    rank: int
    """A rank that may have caused the hang."""
    node: str | None = None
    """Its node."""
    last_output_at: AwareDatetime
    """When it last wrote anything."""


class Loss(Model):
    cause: Cause | None = None
    """Why it ended; none means success. Absent while it has not ended."""
    reason: str | None = None
    """What lies behind the cause, if a signature or the health of a node shows that."""
    evidence: str | None = None
    """The few lines that show the error."""
    hint: str | None = None
    """What to do about the reason."""
    exit_code: int | None = None
    """The exit code of the rank that exited first."""
    rank: int | None = None
    """The rank at fault. Absent if the evidence singles out none."""
    object: str | None = None
    """That rank's object."""
    node: str | None = None
    """That rank's node."""
    detail: str | None = None
    """What happened, with the error or the end of that rank's output."""
    suspects: list[Suspect] = Field(default_factory=list)
    """After a hang: the ranks that it may have begun on, the one that fell silent first at the top. At most 8."""
    ended_at: AwareDatetime | None = None
    """When it ended."""
    summary: str | None = None
    """Where detail includes output: the sentence that it starts with."""

    @model_validator(mode="after")
    def _add_summary(self) -> Self:
        """Migrates a record of release be31a3e, which had no summary, and always put these words before the output."""
        if self.summary is None and self.detail:
            sentence, has_output, _ = self.detail.partition(" Its output ended:\n")
            self.summary = sentence if has_output else None
        return self

    @property
    def output(self) -> str:
        """The lines of detail that the rank wrote."""
        return self.detail[len(self.summary) :].partition("\n")[2] if self.detail and self.summary else ""


class Execution(Loss):
    id: str
    """Its DISPATCH_ATTEMPT."""
    epoch: int
    """Its DISPATCH_EPOCH."""
    submission: int
    """The submission that it belongs to."""
    attempt: int
    """The attempt whose objects run it."""
    opened_at: AwareDatetime | None = None
    """When all of its objects were first seen open."""
    placed_at: AwareDatetime | None = None
    """With gang: when every rank was seen to have a node. The barrier is lifted only once this is recorded."""
    started_at: AwareDatetime | None = None
    """When its first rank started."""
    scheduled_at: AwareDatetime | None = None
    """Until the job has run: when its last rank got a node."""
    running_at: AwareDatetime | None = None
    """When its last rank started."""
    incomplete: bool = False
    """Whether some of its ranks have started and others have not. That time does not count as running."""
    ranks_at_once: float | None = None
    """For an array: how many of its ranks ran at a time, on average."""
    tasks_kept: int = 0
    """For a batch's job: how many successes of tasks its ranks reported."""
    resumed_from: int | None = None
    """The step of the checkpoint that it resumed from. Absent if it started from zero, or has not said."""
    checkpoint: int | None = None
    """The last step that it published."""
    kept_until: AwareDatetime | None = None
    """When it published that step. If it is lost, what it ran after this is thrown away."""
    suspended_seconds: int = 0
    """How long the scheduler's suspensions of it lasted, apart from one that is not over."""
    suspended_before_checkpoint: int = 0
    """How many of those seconds came before keptUntil."""
    suspended_at: AwareDatetime | None = None
    """Since when it is suspended."""
    stopped_at: AwareDatetime | None = None
    """After a loss: when its last rank stopped, or was given up with its node."""
    held_at: AwareDatetime | None = None
    """When the job was held after its loss."""
    released_at: AwareDatetime | None = None
    """When that hold ended."""
    alive_at: AwareDatetime | None = None
    """With hangTimeout: its latest known sign of life."""
    provisional: Loss | None = None
    """An exit, a hang or a time limit that becomes the cause, unless stopping the ranks shows what led to it."""


class Folded(Model):
    submissions: int = 0
    """How many old submissions are no longer listed."""
    attempts: int = 0
    """How many old attempts are no longer listed."""
    unstopped: int = 0
    """How many attempts no longer list their objects, although those were not seen to end."""
    executions: dict[str, int] = Field(default_factory=dict)
    """How many old executions are no longer listed, by cause."""
    usage: Usage | None = None
    """The part of status.usage that those executions account for."""
    losses: list[LossCost] = Field(default_factory=list)
    """What their losses cost. Past 16 entries, the rarest give up their node and reason, and are merged."""
