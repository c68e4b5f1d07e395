"""Checks one job's promises against its journal, which its ranks appended to in the order that things happened."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple


class Entry(NamedTuple):
    epoch: int
    rank: int
    attempt: str
    what: str
    words: tuple


def entries(journal):
    lines = map(str.split, journal.splitlines())
    return [Entry(int(epoch), int(rank), attempt, what, tuple(words)) for epoch, rank, attempt, what, *words in lines]


@dataclass
class Case:
    spec: dict
    journal: list
    statuses: list
    """Every status that was seen, oldest first."""
    warnings: list
    """The messages of its Warning Events."""
    due_causes: list | None = None
    """How its executions must end, if no fault but its own was aimed at its pods or their node."""
    ticks: tuple = ()
    """When its ranks were running."""
    cut_off: bool = False
    """Whether it had a pod on a node that was cut off."""

    def entries_of(self, what):
        return [entry for entry in self.journal if entry.what == what]


def broken_promises(case):
    return [
        fault
        for check in (
            _ran_once,
            _identities_unique,
            _results_final,
            _resumed_validly,
            _within_budgets,
            _escalated_and_settled,
        )
        for fault in check(case)
    ]


def _ran_once(case):
    started = case.entries_of("started")
    for (epoch, rank), count in Counter(entry[:2] for entry in started).items():
        if count > 1:
            yield f"P2: rank {rank} of epoch {epoch} ran {count} times"
    status = case.statuses[-1]
    if unchosen := {e.attempt for e in started} - {execution["id"] for execution in status.get("executions", ())}:
        yield f"P2: {sorted(unchosen)} ran, and was never chosen"
    causes = [execution.get("cause") for execution in status.get("executions", ())]
    if case.due_causes and (causes, len(started)) != (case.due_causes, len(case.due_causes) * case.spec["nodes"]):
        yield f"P2: {case.due_causes} were due, but it had {causes} and {len(started)} runs of a rank"
    placed = {execution["id"] for execution in status.get("executions", ()) if "placedAt" in execution}
    if "gang" in case.spec and (early := {e.attempt for e in started} - placed):
        yield f"P2: {sorted(early)} ran before every rank of the gang had a node"


def _identities_unique(case):
    # Sort by when they were opened, not started: a node that returns can start a lost execution after its successor.
    opened = {execution["id"]: place for place, execution in enumerate(case.statuses[-1].get("executions", ()))}
    identities = sorted(
        {(e.epoch, e.attempt) for e in case.entries_of("started")}, key=lambda pair: opened.get(pair[1], -1)
    )
    epochs = [epoch for epoch, _ in identities]
    if epochs != sorted(set(epochs)) or len({attempt for _, attempt in identities}) < len(identities):
        yield f"P3: its executions ran as {identities}"


def _results_final(case):
    verdicts = {}
    for status in case.statuses:
        ends = {execution["id"]: execution.get("cause") for execution in status.get("executions", ())}
        for name, verdict in (ends | {"the outcome": status.get("outcome")}).items():
            if verdicts.get(name, verdict) != verdict:
                yield f"P4: {name} went from {verdicts[name]} to {verdict}"
            if verdict:
                verdicts[name] = verdict
    if case.statuses[-1]["phase"] == "Succeeded":
        last = max((entry.epoch for entry in case.journal), default=0)
        whole = list(range(1, int(case.spec["env"]["STEPS"]) + 1))
        finished = {e.rank for e in case.entries_of("done") if e.epoch == last and _steps(e.words) == whole}
        if len(finished) < case.spec["nodes"]:
            yield f"P4: it succeeded, but of its last epoch only the ranks {sorted(finished)} took every step"


def _resumed_validly(case):
    for epoch, count in Counter(epoch for epoch, _ in {(e.epoch, e.words) for e in case.entries_of("resumed")}).items():
        if count > 1:
            yield f"P4: the ranks of epoch {epoch} resumed from different checkpoints"
    valid, newest = set(), 0
    for entry in case.journal:
        if entry.what == "publishing" and entry.epoch >= newest:
            valid.update(f"{step}:{entry.epoch}" for step in entry.words)
        elif entry.what == "resumed":
            newest = max(newest, entry.epoch)
            if void := set(entry.words) - valid:
                yield f"P4: epoch {entry.epoch} resumed from {sorted(void)}, published after a later one had started"


def _within_budgets(case):
    # A resubmit moves the epoch to the next million, and a restart adds one to it. So does giving nodes back, which
    # spends nothing and leaves no execution.
    epochs = {entry.epoch for entry in case.journal} or {1_000_000}
    restarts = sum(epoch % 1_000_000 > 0 for epoch in epochs)
    if "gang" in case.spec:
        restarts = len(epochs) - len({epoch // 1_000_000 for epoch in epochs})
    taken = {"resubmit": max(epochs) // 1_000_000 - 1, "restart": restarts}
    for rule in case.spec["policy"]["rules"]:
        if taken[rule["action"]] > rule["budget"]:
            yield f"P5: {taken[rule['action']]} times {rule['action']}, on a budget of {rule['budget']}"


def _escalated_and_settled(case):
    status = case.statuses[-1]
    ids = [escalation["id"] for escalation in status.get("escalations", ())]
    for one in set(ids):
        if (ids.count(one), sum(message.startswith(f"{one}: ") for message in case.warnings)) != (1, 1):
            yield f"P6: {one} is not committed and announced exactly once"
    if any(seen["phase"] == "Failed" and not seen.get("escalations") for seen in case.statuses):
        yield "P6: it had failed with no escalation"
    if not any((c["type"], c["status"]) == ("Settled", "True") for c in status["conditions"]):
        yield f"P7: it never settled: {status['message']}"


def _steps(steps_done):
    return [int(word.partition(":")[0]) for word in steps_done]
