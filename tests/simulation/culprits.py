"""One rank fails, and the others then fail for want of it. Whether the record names the right rank and reason."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from dispatch_operator.core.port import Tail
from simulation.timeline import NEVER, require

JOB_SIGNATURE = {"reason": "diverged", "contains": "loss is NaN"}
BACKEND_SIGNATURE = {"reason": "quota", "contains": "project is over quota"}
ERRORS = {
    "gpu-fault": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "gpu-out-of-memory": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "diverged": "FloatingPointError: loss is NaN at step 7",
    "quota": "OSError: the project is over quota",
    None: "KeyError: 'labels'",
}
PEER_LOST = "peer-lost"
_TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
_VICTIMS_ERROR = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.7]:4242"
# After an exit that only misses a peer, the others are left running for this long.
TIME_FOR_THE_CULPRIT = timedelta(seconds=4)


@dataclass
class Incident:
    culprit: int
    reason: str | None
    due: datetime
    """When the culprit prints its error, unless it has been stopped."""
    printed: dict = field(default_factory=dict)
    """When each rank printed its error."""
    unreadable: set = field(default_factory=set)
    """The ranks whose output can never be read."""
    missed: dict = field(default_factory=dict)
    """When a read of each rank's output last failed."""

    @classmethod
    def draw(cls, timeline, ranks, delay):
        culprit, reason = timeline.random.randrange(ranks), timeline.random.choice(list(ERRORS))
        unreadable = {number for number in range(ranks) if timeline.fault("unreadable-output")}
        return cls(culprit, reason, timeline.now() + timedelta(seconds=delay), unreadable=unreadable)

    def error_of(self, number):
        return ERRORS[self.reason] if number == self.culprit else _VICTIMS_ERROR


def numbers_in(run, rank):
    return range(run.job.spec["nodes"]) if rank.number is None else [rank.number]


def tails(run, rank):
    """Only the ranks of an incident print errors."""
    incident = run.incident
    for number in numbers_in(run, rank):
        if incident and number in incident.unreadable:
            continue
        if at := incident and incident.printed.get(number):
            place = {"node": rank.nodes[number], "exit_code": 1} if rank.number is None else {}
            text = f"loss 0.25\n{_TRACEBACK}{incident.error_of(number)}\n"
            yield Tail(number, text, at, [rank.started, at, at, at], **place)
        else:
            yield Tail(number, "loss 0.25\n" * 3)


def check_blame(write, run, end, *, final):
    """For an exit during an incident. The rank at fault need not be the one whose exit ended the execution."""
    incident, blamed, reason = run.incident, end.get("rank"), end.get("reason")
    ranks = {number: rank for rank in run.chosen_ranks for number in numbers_in(run, rank)}

    def hidden(number, since):
        rank = ranks[number]
        cut_off = any(cut <= write.now and back >= since for cut, back in rank.outages)
        missed = number in incident.missed and incident.missed[number] >= since
        return number in incident.unreadable or cut_off or missed or any(end.at is None for end, _ in rank.ends)

    printed = {incident.reason if number == incident.culprit else PEER_LOST for number in incident.printed}
    require(reason in (None, *printed), "P4", f"{run.id} has the reason {reason}, which no rank gave")
    if blamed is not None:
        on_its_node = end.get("node") == ranks[blamed].nodes[blamed if ranks[blamed].number is None else 0]
        require(on_its_node, "P4", f"rank {blamed} of {run.id} was not on {end.get('node')}")
    else:
        require("node" not in end, "P4", f"{run.id} names a node, and no rank")
    since = run.provisional_end.decided_after if run.provisional_end else write.began
    if blamed not in (None, incident.culprit):
        # Without its output, a victim that exited first cannot be told from a rank that crashed.
        require(hidden(blamed, since), "P4", f"rank {blamed} is blamed for {run.id}, and only lost a peer")
    if not final or any(hidden(number, since) for number in ranks):
        if final and blamed is None:
            write.coverage["blame", "nobody"] += 1
        return
    culprit = ranks[incident.culprit]
    if incident.printed.get(incident.culprit, NEVER) < write.began:
        # An error that is long before the exit counts as survived, even if the rank was suspended in between.
        paused = any(ended > incident.printed[incident.culprit] for _, ended in culprit.pauses)
        right = blamed == incident.culprit and (reason == incident.reason or (paused and reason is None))
        what = f"{run.id} is put down to rank {blamed} and {reason}, not to {incident.culprit} and {incident.reason}"
        require(right, "P4", what)
        write.coverage["blame", "culprit"] += 1
    else:
        spared = culprit.told_to_stop >= incident.due or culprit.ends
        require(spared, "P11", f"rank {incident.culprit} of {run.id} was stopped before it could print its error")
