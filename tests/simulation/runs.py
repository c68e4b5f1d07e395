"""What really happened to each execution, whatever the record says, and the checkpoints that it shares."""

from dataclasses import dataclass, field
from datetime import datetime

from dispatch_operator.api.units import span
from dispatch_operator.core.identity import environment, execution_id
from simulation.timeline import require


@dataclass
class Rank:
    uid: str
    opened: datetime | None = None
    placed: datetime | None = None
    started: datetime | None = None
    succeeded: bool = False
    outages: list = field(default_factory=list)
    """From when until when its node is out of reach."""


@dataclass(eq=False)
class Run:
    life: object
    request: object
    rerun: int = 0
    ranks: list = field(default_factory=list)
    chosen_uids: set = field(default_factory=set)
    befell: set = field(default_factory=set)
    """Pairs of a cause and an exit code."""
    hangs: bool = False
    recorded_end: tuple | None = None
    doomed: bool = False
    """Whether the record has its end, or an exit that is provisional."""
    resumed_at: int | None = None

    def __post_init__(self):
        request = self.request
        given = environment(request, rank="0", leader="", checkpoints="")
        self.id, self.epoch = given["DISPATCH_ATTEMPT"], int(given["DISPATCH_EPOCH"]) + self.rerun
        if self.rerun:
            self.id = execution_id(request.job, request.submission, request.attempt, self.rerun)
        self.key = request.submission, request.attempt, self.rerun
        self.life.runs[self.key] = self

    def suffered(self, cause, exit_code, now):
        """Whether the cause is true of this run, by what was done to it or by the limits in its spec."""
        if (cause, exit_code) in self.befell:
            return True

        def took(limit, since, until=None):
            return limit in self.life.spec and since and (until or now) - since >= span(self.life.spec[limit])

        checks = {
            "time-limit": lambda rank: took("timeLimit", rank.started),
            "no-capacity": lambda rank: took("queueLimit", rank.opened, rank.placed),
            "launch-failed": lambda rank: took("launchLimit", rank.placed, rank.started),
            "hung": lambda rank: self.hangs and took("hangTimeout", rank.started),
            "node-lost": lambda rank: any(took("nodeLostAfter", cut, min(now, back)) for cut, back in rank.outages),
        }
        return cause in checks and any(map(checks[cause], self.ranks))


class Volume:
    """One job's isolated checkpoints: `start/<epoch>` and `pub/<epoch>-<step>`, as the helper keeps them."""

    def __init__(self, timeline):
        self._timeline = timeline
        self._starts = {}
        self._published = {}

    def resume(self, run):
        """False if the helper refuses, because a later execution has started."""
        if run.epoch not in self._starts:
            latest = max(self._starts, default=None)
            if latest and latest > run.epoch:
                return False
            self._starts[run.epoch] = self._published.get(latest) or self._starts.get(latest)
        run.resumed_at = run.resumed_at or self._timeline.number()
        if checkpoint := self._starts[run.epoch]:
            author, published_at = checkpoint
            self._timeline.coverage["checkpoint", "resumed"] += 1
            void = _superseded(author, published_at)
            require(not void, "P4", f"{run.id} resumed from what {author.id} published after a later run had started")
        return True

    def publish(self, run):
        now = self._timeline.number()
        self._published[run.epoch] = run, now
        if _superseded(run, now):
            self._timeline.coverage["checkpoint", "published-late"] += 1


def _superseded(author, moment):
    runs = author.life.runs.values()
    return any(run.key > author.key and run.resumed_at and run.resumed_at < moment for run in runs)
