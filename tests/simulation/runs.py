"""What really happened to each execution, whatever the record says, and the checkpoints that it shares."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from dispatch_operator.api.units import span
from dispatch_operator.core.checkpoints import _CALLED, _NOT_CALLED
from dispatch_operator.core.identity import environment
from dispatch_operator.core.port import Resumed
from simulation.rules import gang_timeout, node_lost_after
from simulation.timeline import NEVER, require


@dataclass(eq=False)
class Rank:
    """One run of one object. Each time is NEVER until the thing has happened."""

    uid: str
    number: int | None
    nodes: tuple = ()
    opened: datetime = NEVER
    placed: datetime = NEVER
    lifted: datetime = NEVER
    started: datetime = NEVER
    said_why_unplaced: datetime = NEVER
    said_why_unstarted: datetime = NEVER
    """Since when the scheduler has given a reason for the wait."""
    told_to_stop: datetime = NEVER
    end_shown: datetime = NEVER
    dead: datetime = NEVER
    """Since when the scheduler no longer shows it as alive."""
    removed: datetime = NEVER
    succeeded: bool = False
    """Whether it exited with code 0 before anybody told it to stop."""
    ends: list = field(default_factory=list)
    """Each End that the scheduler has shown and the operator did not cause, with the time from which it showed."""
    outages: list = field(default_factory=list)
    """From when until when its node is out of reach."""
    pauses: list = field(default_factory=list)
    """From when until when it is suspended."""

    def has_run_for(self, limit, since):
        """When it has, leaving out its pauses."""
        due = since + limit
        for began, ended in self.pauses:
            due += ended - began if began < due else timedelta()
        return due


@dataclass(frozen=True)
class Loss:
    """A cause that is true of a rank once `limit` has passed after `since`, and can be seen until `until`."""

    cause: str
    rank: Rank
    since: datetime
    until: datetime
    limit: timedelta = timedelta()
    end: object = None
    began: datetime | None = None
    """Its place in the order of losses, if the operator can know that exactly."""
    counted_by: datetime | None = None
    """If the operator may start to count later than `since`: the latest time at which it may."""
    in_place_of: str | None = None
    """For a peer that was missing: the cause that showed."""

    @property
    def true_at(self):
        return self.since + self.limit

    @property
    def order(self):
        return self.began or self.true_at

    @property
    def exit_code(self):
        return self.end and self.end.exit_code

    @property
    def place(self):
        """The rank's number and its node. An object of several nodes has them only if its end names them."""
        if self.end and self.end.node:
            return self.end.rank, self.end.node
        has_one = len(self.rank.nodes) == 1 and not (self.in_place_of and self.cause == "no-capacity")
        return self.rank.number, self.rank.nodes[0] if has_one else None


@dataclass(frozen=True)
class RecordedEnd:
    cause: str
    exit_code: int | None
    reason: str | None
    node: str | None
    loss: Loss | None
    """The real loss that it stands for. None for a success or a cancel."""
    decided_after: datetime
    """When the reconcile that wrote it began."""
    written: datetime


@dataclass(eq=False)
class Run:
    """The objects of one attempt, or one native rerun of them. It is an execution once the record has chosen it."""

    job: object
    request: object
    rerun: int = 0
    ranks: list = field(default_factory=list)
    chosen_uids: set = field(default_factory=set)
    chosen_at: datetime = NEVER
    seen_open: datetime = NEVER
    seen_placed: datetime = NEVER
    given_back: datetime = NEVER
    """When the record said each of these."""
    given_back_after: datetime = NEVER
    """When the reconcile that gave it back began."""
    left_out: tuple = ()
    """The ranks for which a full cluster has no room."""
    hangs: bool = False
    incident: object = None
    """Set once one of its ranks is about to fail with an error of its own."""
    provisional_end: RecordedEnd | None = None
    recorded_end: RecordedEnd | None = None
    held: bool = False
    """Whether the record has held the job after this run's loss."""
    spent_the_budget: bool = False
    """Whether its loss found a rule's budget spent, and so moves the job."""
    avoided_in_vain: bool = False
    """Whether it was ended, by no rule, because it got no node while it avoided nodes that are gone."""
    backed_off: bool = False
    """Whether a rule with no backoff of its own has acted on its loss."""
    rerun_at: datetime = NEVER
    """When the scheduler ran it again by itself."""
    rerun_rule: int | None = None
    """The rule by which the scheduler did so, if there was one."""
    rerun_unseen: bool = False
    """Whether the job left the backend, which did not answer, before it could learn of that rerun."""
    resumed_at: int | None = None
    resumed: Resumed = field(default_factory=Resumed)
    step: int = 0
    """The last that it has published or resumed from."""
    steps_seen: dict = field(default_factory=dict)
    """For each published step on record, when the reconcile that wrote it began."""
    stuck: bool = False
    """Whether it only ever publishes the step that it resumed from."""
    recovery_decided: datetime | None = None

    def __post_init__(self):
        request = self.request
        given = environment(request, rank="0", leader="", checkpoints="")
        self.id, self.epoch = given["DISPATCH_ATTEMPT"], int(given["DISPATCH_EPOCH"]) + self.rerun
        if self.rerun:
            self.id += f"-r{self.rerun}"
        self.key = request.submission, request.attempt, self.rerun
        self.destination = self.job.intents[self.key[:2]].destination
        self.spec = self.destination.spec
        self.job.runs[self.key] = self

    @property
    def chosen_ranks(self):
        return [rank for rank in self.ranks if rank.uid in self.chosen_uids]

    @property
    def live(self):
        return self in self.job.chosen and not (
            self.recorded_end or self.provisional_end or "outcome" in self.job.status
        )

    @property
    def first_placed(self):
        return min(rank.placed for rank in self.chosen_ranks)

    @property
    def all_placed(self):
        return max(rank.placed for rank in self.chosen_ranks)

    @property
    def given_back_before(self):
        """The attempts that waited for the same nodes before it."""
        intent = self.job.intents[self.key[:2]]
        runs = (run for run in self.job.runs.values() if run.given_back != NEVER and run.epoch < self.epoch)
        return [run for run in runs if run.waits_with(intent)]

    @property
    def timeout(self):
        """How long it may stay partly placed, if it is a gang."""
        first = gang_timeout(self.spec)
        return first and first * 2 ** len(self.given_back_before)

    @property
    def first_attempt(self):
        return [*self.given_back_before, self][0]

    def waits_with(self, intent):
        """Whether it and that attempt are tries at the same execution."""
        return self.key[0] == intent.place[0] and self.job.intents[self.key[:2]].follows is intent.follows

    @property
    def last_rerun(self):
        """The run that its objects are in now."""
        return [run for run in self.job.runs.values() if run.request is self.request][-1]

    def node_deleted_at(self, rank):
        """When the node was deleted on which the rank was to restart."""
        nodes = self.request.same_nodes
        return self.destination.scheduler.nodes.deleted_at(nodes[rank.number or 0]) if nodes else NEVER

    def losses(self, now):
        """Every loss that has been true of it, by what was done to it or by the limits in its spec."""
        losses = (loss for rank in self.chosen_ranks for loss in self._possible_losses(rank))
        return [loss for loss in losses if loss.true_at <= min(now, loss.until)]

    def _possible_losses(self, rank):
        spec, ranks, over = self.spec, self.chosen_ranks, rank.end_shown
        for end, shown in rank.ends:
            # That an object was removed can be seen for ever, but not when it was.
            yield Loss(end.cause, rank, shown, rank.removed if end.at else NEVER, end=end, began=end.at)
        for cut, back in rank.outages:
            yield Loss("node-lost", rank, cut, min(back, rank.dead), node_lost_after(spec), began=cut)
        yield Loss("node-lost", rank, self.node_deleted_at(rank), min(rank.placed, over))
        limit = span(spec["launchLimit"])
        free_to_start = max(rank.placed, rank.lifted) if gang_timeout(spec) else rank.placed
        yield Loss("launch-failed", rank, free_to_start, min(rank.started, over), limit)
        if "queueLimit" in spec:
            limit, all_open = span(spec["queueLimit"]), max(other.opened for other in ranks)
            since = min(other.opened for other in self.first_attempt.chosen_ranks)
            yield Loss("no-capacity", rank, since, min(rank.placed, over), limit, counted_by=all_open)
        resumed = rank.pauses[-1][1] if rank.pauses else None
        if limit := self.request.resolved.time_limit:
            due = rank.has_run_for(limit := span(limit), since=min(other.started for other in ranks))
            # Nothing is concluded while it is paused, even if the pause began too late to save it.
            paused_too_late = rank.pauses and rank.pauses[-1][0] >= due
            yield Loss("time-limit", rank, due - limit, over, limit, counted_by=resumed if paused_too_late else None)
        if self.hangs and "hangTimeout" in spec:
            # A rank that cannot be reached cannot be asked for a sign of life.
            all_started = max(NEVER if other.outages else other.started for other in ranks)
            due = rank.has_run_for(limit := span(spec["hangTimeout"]), since=rank.started)
            yield Loss("hung", rank, due - limit, over, limit, counted_by=resumed or all_started)


@dataclass(frozen=True)
class Publish:
    run: Run
    rank: Rank
    step: int
    at: datetime
    void: bool
    """Whether a later run had already started."""


def last_executions(job):
    """The three that keep their ended objects."""
    return [run for run in job.chosen if run.recorded_end or any(rank.started != NEVER for rank in run.ranks)][-3:]


class Volume:
    """One job's isolated checkpoints: `start/<epoch>` and `pub/<epoch>-<step>`, as the helper keeps them."""

    def __init__(self, timeline, *, ignored):
        self._timeline = timeline
        self.ignored = ignored
        """Whether the job never calls the helper."""
        self._starts = {}
        self._published = {}

    def first_output(self, run):
        """What rank 0 prints as it starts."""
        if self._starts or not (run.request.ran_before or run.rerun):
            return ""
        return _NOT_CALLED if self.ignored else f"{_NOT_CALLED}\n{_CALLED}"

    def resume(self, run):
        """False if the helper refuses, because a later execution has started."""
        if self.ignored:
            return True
        if run.epoch not in self._starts:
            latest = max(self._starts, default=None)
            if latest and latest > run.epoch:
                return False
            self._starts[run.epoch] = self._published.get(latest) or self._starts.get(latest)
        run.resumed_at = run.resumed_at or self._timeline.number()
        if checkpoint := self._starts[run.epoch]:
            publish, published_at = checkpoint
            author, run.step = publish.run, max(run.step, publish.step)
            run.resumed = Resumed(author.epoch, publish.step, publish.at)
            self._timeline.coverage["checkpoint", "resumed"] += 1
            void = _superseded(author, published_at)
            require(not void, "P4", f"{run.id} resumed from what {author.id} published after a later run had started")
        return True

    def publish(self, run, rank):
        now = self._timeline.number()
        run.step = max(1, run.step + (not run.stuck))
        publish = Publish(run, rank, run.step, self._timeline.now(), _superseded(run, now))
        if run.epoch not in self._published or not run.stuck:
            self._published[run.epoch] = publish, now
            run.job.publishes.append(publish)
        if publish.void:
            self._timeline.coverage["checkpoint", "published-late"] += 1
        return publish


def _superseded(author, moment):
    runs = author.job.runs.values()
    return any(run.key > author.key and run.resumed_at and run.resumed_at < moment for run in runs)
