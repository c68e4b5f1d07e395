"""The backend port: all that the operator knows about any scheduler.

An adapter turns its scheduler's signals into these types, and keeps no policy of its own.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, Protocol, runtime_checkable

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import job_label
from dispatch_operator.api.plan import Resolved
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.vocabulary import Capability, Cause, Kind, Support

JobKey = tuple[str, str]
"""A namespace and a job label: what any object says about its job, even one that is not ours."""

FIRST_OUTPUT_BYTES = 256 * 1024
TAIL_BYTES = 64 * 1024


class BackendError(Exception):
    """The scheduler could not be asked, or refused. Nothing is concluded from it; the call is repeated."""


@dataclass(frozen=True)
class JobRef:
    namespace: str
    name: str
    uid: str
    kind: Kind = "DispatchJob"

    @property
    def key(self) -> JobKey:
        return self.namespace, job_label(self.name)


@dataclass(frozen=True)
class End:
    cause: Cause
    at: datetime | None = None
    detail: str = ""
    exit_code: int | None = None
    rank: int | None = None
    node: str | None = None
    """With `rank`: where the loss began, if the object has several."""
    by_node: bool = False
    """Whether its node stopped it for a reason of its own. That outranks a peer's exit, whatever the cause."""
    started_at: datetime | None = None
    """In `Object.reruns`: when that run had started."""


@dataclass(frozen=True)
class Object:
    """A pod, or a scheduler's job. One whose submission and attempt cannot be read is foreign."""

    name: str
    uid: str
    submission: int | None = None
    attempt: int | None = None
    rank: int | None = None
    """None if the object stands for all ranks."""
    delegates: bool = False
    """Whether its ranks run in objects of their own, which the scheduler makes, gated, once it is opened."""
    gated: bool = False
    held_by: str | None = None
    """Someone else who keeps it from starting."""
    waiting: str | None = None
    """Why it has not started, in the scheduler's words."""
    nodes: tuple[str, ...] = ()
    placed_at: datetime | None = None
    started_at: datetime | None = None
    active_at: datetime | None = None
    """Its latest sign of life, if the search asked for it and it could be read. Being resumed is one."""
    unreachable_since: datetime | None = None
    end: End | None = None
    """Known as soon as its result is, which can be before its processes are gone."""
    reruns: tuple[End, ...] = ()
    """How its earlier runs ended, if the scheduler has run it again by itself."""
    reports: tuple[str, ...] = ()
    """What each of its ranks left in DISPATCH_REPORT, once they have ended."""
    alive: bool = True
    """Whether it runs, or still could."""
    stopping: bool = False
    grace_until: datetime | None = None
    retained: bool = False
    """Whether the adapter keeps it as evidence until it is released."""
    at_barrier: bool = False
    """With `gang`: its barrier is not lifted yet. It may have a node, but has not started. See `HasBarrier`."""
    ranks_refused: Literal["temporary", "fatal"] | None = None
    """If it delegates: how the scheduler refuses the rank objects that it still lacks. `waiting` has the words."""
    suspended: bool = False
    """Whether the scheduler has paused its processes."""
    suspended_for: timedelta = timedelta()
    """How long the pauses that are over lasted, in all. That time does not count towards its time limit."""
    deletable: bool = False
    """Whether it has ended, and stays until it is deleted. See `KeepsEnded`."""
    grace_period: timedelta | None = None
    """How long after a stop it is killed."""
    helper_called: bool | None = None
    """Once it has ended: False if each of its ranks left the mark in DISPATCH_CHECKPOINT_UNUSED, and True if one may
    have erased it by calling the checkpoint helper."""
    unhealthy: tuple[tuple[str, str], ...] = ()
    """Each of its nodes that a health agent has marked, and what the mark says."""
    result: str | None = None
    """What its first rank left in DISPATCH_RESULT, or the first 4 KiB of that. It is there once a success is."""
    silent_since: datetime | None = None
    """Its node's last sign of life, once that node has been silent for `Search.silent_after`, and not as one of many.
    `unreachable_since` is then set too: to the same time, if the scheduler still thinks that the node is well."""
    exited_at: datetime | None = None
    """When its command exited, if that can be later than `end.at`, as after an eviction."""


@dataclass(frozen=True)
class Tail:
    """The end of what one rank wrote."""

    rank: int
    text: str
    written_at: datetime | None = None
    """When it last wrote. None if it never did, or if the scheduler cannot say."""
    line_times: Sequence[datetime] = ()
    """When each line of `text` was written, if the scheduler knows. Only a newline ends a line."""
    node: str | None = None
    exit_code: int | None = None
    """With `node`: for a rank of an object that has several. A signal counts as 128 plus its number."""


@dataclass(frozen=True)
class Resumed:
    """What an execution started from. With nothing set, that is zero."""

    epoch: int | None = None
    """That of the execution which published it, or 0 if another job did."""
    step: int | None = None
    published_at: datetime | None = None


@dataclass(frozen=True)
class Reported:
    """What the ranks of one run have said of their progress. The times are by their clocks."""

    step: int | None = None
    total: int | None = None
    step_at: datetime | None = None
    published: int | None = None
    """The highest step that they published before any later execution had started."""
    published_at: datetime | None = None
    resumed: Resumed | None = None


@dataclass(frozen=True)
class Recorded:
    """An object that the record names. For a job of many ranks the record has no room for its name."""

    submission: int
    attempt: int
    rank: int | None
    name: str | None
    fingerprint: str
    exited_at: datetime | None = field(default=None, compare=False)
    """In `Found.gone`: when its command exited, if that was seen before it went."""


@dataclass(frozen=True)
class Search:
    recorded: Sequence[Recorded] = ()
    """Objects to account for, by showing them or proving them gone."""
    activity: bool = False
    """Fill in `active_at`."""
    fresh: bool = False
    """Ask the scheduler, not a cache: something final is about to be recorded."""
    started: bool = False
    """Whether the record says that the live execution has started, for a scheduler that can forget it."""
    silent_after: timedelta | None = None
    """Fill in `silent_since`, and wake the job when that changes."""
    silent_nodes: Sequence[str] = ()
    """Nodes that fell silent earlier. Say which of them are back, and wake the job when one is."""
    named_nodes: Sequence[str] = ()
    """Nodes that the job avoids or is tied to. Say which no longer exist, and wake a waiting job when one goes."""


@dataclass(frozen=True)
class NodeNews:
    back: Collection[str] = ()
    """Those of `Search.silent_nodes` that there is no more reason to avoid."""
    unheard: str | None = None
    """Why silence cannot be noticed, and what to do about that."""
    outage_ended_at: datetime | None = None
    """When the scheduler last came back after an outage. Nodes need a while after that to report to it again."""
    gone: Collection[str] = ()
    """Those of `Search.named_nodes`, and of the nodes of the job's objects, that no longer exist."""


@dataclass(frozen=True)
class Found:
    objects: Sequence[Object] = ()
    gone: Sequence[Recorded] = ()
    """Proven not to exist. Of a recorded object that is in neither list, nothing is concluded."""
    nodes: NodeNews = NodeNews()


@dataclass(frozen=True)
class Request:
    """One attempt to get gated objects."""

    job: JobRef
    spec: JobSpec
    resolved: Resolved
    """This submission's own settings. At a fallback, `spec` too has that fallback's fields."""
    submission: int
    attempt: int
    epoch: int
    avoid_nodes: Sequence[str] = ()
    same_nodes: Sequence[str] = ()
    """For a restart, the node of each rank; empty text for a rank that had none."""
    reports: Sequence[str] = ()
    weakened: bool = False
    """Whether the plan said that identity is weakened."""
    budgets: Mapping[int, int] = field(default_factory=dict)
    """For each rule that the backend enforces, by its number: how often it may still act."""
    ran_before: bool = False
    """Whether an earlier execution of the job has started."""


@dataclass(frozen=True)
class Reply:
    result: Literal["created", "temporary", "fatal", "no-answer"]
    detail: str = ""
    objects: Sequence[Object] = ()
    """What was created, even if it was not everything."""


class Profile(Protocol):
    """What the planner asks of a backend. No method does I/O."""

    @property
    def outside(self) -> bool:
        """Whether its objects would outlive the deletion of their job."""

    @property
    def extensions(self) -> Collection[str]:
        """Which of the spec's extension fields it reads. A job that sets another is refused."""

    def capabilities(self) -> Mapping[Capability, Support]:
        """A capability that is left out counts as Unknown."""

    def invalid(self, spec: JobSpec, resolved: Resolved) -> str | None:
        """What is wrong with the spec, in ways that only this backend can see."""

    def unsupported(self, spec: JobSpec, resolved: Resolved) -> str | None:
        """What the spec asks for that this backend cannot express."""

    def weakened(self, spec: JobSpec) -> str | None:
        """Why two runs of this spec could share one identity."""

    def notes(self, spec: JobSpec, resolved: Resolved) -> Sequence[str]:
        """Sentences for the end of the plan's summary."""

    def support(self, rules: Sequence[Rule]) -> Sequence[Support]:
        """For each rule, whether its action can be performed here."""

    def offer(self, spec: JobSpec) -> Sequence[int]:
        """The numbers of the rules that the scheduler would enforce by itself."""


class Backend(Protocol):
    """A scheduler. Every method but `create` may raise BackendError, and is safe to repeat."""

    async def probe(self) -> None:
        """Returns if the scheduler answers."""

    async def create(self, request: Request) -> Reply:
        """Creates the attempt's objects so that they cannot run."""

    async def find(self, job: JobRef, search: Search) -> Found:
        """The job's own objects, and the foreign ones that bear its name."""

    async def open(self, job: JobRef, target: Object) -> None:
        """Lifts our gate, and nothing else, from the object with this UID."""

    async def stop(self, job: JobRef, target: Object) -> None:
        """Asks the object with this UID to stop, with its grace period."""

    async def release(self, job: JobRef, target: Object) -> None:
        """Stops retaining the object: its end is recorded."""

    async def output(self, job: JobRef, target: Object) -> str:
        """The last lines that the object wrote."""

    def retaining(self, key: JobKey) -> Sequence[JobRef]:
        """The jobs under this key that have retained objects, so that those of a deleted job are released."""


@runtime_checkable
class LeavesFields(Protocol):
    """A profile with more fields for a fallback to leave behind than its extensions and capabilities show."""

    @property
    def unread(self) -> Collection[str]:
        """Their names in `JobSpec`."""


@runtime_checkable
class HasBarrier(Protocol):
    """A backend with the capability Gang. With `resolved.gang`, each rank that it creates waits at a barrier."""

    async def lift(self, job: JobRef, target: Object) -> None:
        """Lets the object with this UID start. Its `placed_at` and `started_at` are then no earlier than now."""


@runtime_checkable
class KeepsEnded(Protocol):
    """A backend that keeps ended objects for their output, and shows them as `deletable`."""

    async def delete(self, job: JobRef, target: Object) -> None:
        """Deletes the ended object with this UID."""


@runtime_checkable
class DeletesOrphans(Protocol):
    """A backend whose objects can be cut loose from their job as it is deleted. `retaining` then names that job."""

    async def delete_orphans(self, job: JobRef) -> None:
        """Deletes those that have not ended. The job is gone."""


@runtime_checkable
class KeepsOutput(Protocol):
    """A backend outside Kubernetes whose whole output `kubectl dispatch logs` can read."""

    async def read_output(self, job: JobRef, execution: str, rank: int, offset: int) -> bytes:
        """Some of what the rank has written from this byte on, or nothing if there is no more."""


@runtime_checkable
class ShowsFirstOutput(Protocol):
    """A backend on which status can warn that a rerun found the checkpoint helper unused."""

    async def first_output(self, job: JobRef, target: Object) -> str:
        """The start of what the object's first rank has written in its current run: up to FIRST_OUTPUT_BYTES."""


@runtime_checkable
class ShowsTails(Protocol):
    """A backend that gives the output of each rank, so that a failure can be traced to one of them."""

    async def tails(self, job: JobRef, target: Object, run: int, size: int = TAIL_BYTES) -> Sequence[Tail]:
        """The last `size` bytes of each rank that runs in the object itself. Runs count from 0, as `reruns` does.

        It works for a while after a stop too. A rank whose output cannot be read is left out.
        """


@runtime_checkable
class ShowsProgress(Protocol):
    """A backend on which a job can say how far it is."""

    async def progress(self, job: JobRef, target: Object, run: int, size: int) -> Reported:
        """What the ranks in the object itself last reported, looking through about `size` bytes of output at most.

        Runs count as for `tails`. It is also asked just after the object has gone, for what it said as it stopped.
        """
