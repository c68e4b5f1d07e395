"""Checks one job's promises against its journal, which its ranks appended to in the order that things happened."""

import json
from collections import Counter
from dataclasses import dataclass, field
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
    gone: bool = False
    """Whether it was deleted."""
    nodes: dict = field(default_factory=dict)
    """For a job with fallbacks: the nodes of each place."""

    @property
    def executions(self):
        """With those that were folded since."""
        ended = {e["id"]: e for status in self.statuses for e in status.get("executions", ()) if "cause" in e}
        return list((ended | {e["id"]: e for e in self.statuses[-1].get("executions", ())}).values())

    @property
    def places(self):
        return ["start", *(fallback["name"] for fallback in self.spec.get("fallbacks", ()))]

    @property
    def expires(self):
        """Nobody acknowledges a failure here, so a failed job must stay."""
        status = self.statuses[-1]
        return "ttlAfterFinished" in self.spec and status["phase"] == "Succeeded"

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
            _followed_its_policy,
            _ran_where_it_should,
            _reported_truly,
            _escalated_and_settled,
        )
        for fault in check(case)
    ]


def _ran_once(case):
    started = case.entries_of("started")
    for (epoch, rank), count in Counter(entry[:2] for entry in started).items():
        if count > 1:
            yield f"P2: rank {rank} of epoch {epoch} ran {count} times"
    if unchosen := {e.attempt for e in started} - {execution["id"] for execution in case.executions}:
        yield f"P2: {sorted(unchosen)} ran, and was never chosen"
    causes = [execution.get("cause") for execution in case.executions]
    if case.due_causes and (causes, len(started)) != (case.due_causes, len(case.due_causes) * case.spec["nodes"]):
        yield f"P2: {case.due_causes} were due, but it had {causes} and {len(started)} runs of a rank"
    placed = {execution["id"] for execution in case.executions if "placedAt" in execution}
    if "gang" in case.spec and (early := {e.attempt for e in started} - placed):
        yield f"P2: {sorted(early)} ran before every rank of the gang had a node"


def _identities_unique(case):
    # Sort by when they were opened, not started: a node that returns can start a lost execution after its successor.
    opened = {execution["id"]: place for place, execution in enumerate(case.executions)}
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


def _followed_its_policy(case):
    """Replays the rules on the job's losses, and compares that with the epochs and places in its journal."""
    rules, executions = case.spec["policy"]["rules"], case.executions
    started = case.entries_of("started")
    spent, place, submission = Counter(), 0, 1
    for execution, following in zip(executions, [*executions[1:], None], strict=True):
        for entry in (entry for entry in started if entry.attempt == execution["id"]):
            if (ran := (entry.epoch // 1_000_000, entry.words[0])) != (due := (submission, case.places[place])):
                yield f"P5: {execution['id']} ran as submission and place {ran}, and its rules lead to {due}"
        if any(entry.attempt == execution["id"] for entry in case.entries_of("publishing")):
            spent = Counter({index: count for index, count in spent.items() if "refill" not in rules[index]})
        index = _covering(rules, execution)
        if index is None:
            # A job that waits while a silent node is back is submitted again with no rule.
            if following and not (execution["cause"] == "no-capacity" and "nodeSilentAfter" in case.spec):
                yield f"P2: it ran again after {execution['cause']}, which no rule covers"
            submission += 1
            continue
        rule, can_move = rules[index], place + 1 < len(case.places)
        has_budget = spent[index] < rule["budget"]
        moves = can_move and (rule.get("fallBack") if has_budget else rule.get("whenSpent") == "fall-back")
        if following and not (has_budget or moves):
            yield f"P5: rule {index} acted {spent[index] + 1} times, on a budget of {rule['budget']}"
        # A restart may have become impossible, and a publish may have gone unseen.
        if not following and (has_budget or moves) and rule["action"] == "resubmit" and "refill" not in rule:
            yield f"P11: rule {index} could still act on {execution['cause']}, and it did not run again"
        spent[index] += 1
        submission += rule["action"] == "resubmit"
        if moves:
            place += 1
            spent = Counter({i: count for i, count in spent.items() if rules[i].get("whenSpent") != "fall-back"})


def _covering(rules, execution):
    """No two rules of a soak job match the same loss."""
    facts = {"causes": "cause", "exitCodes": "exitCode", "reasons": "reason"}
    for index, rule in enumerate(rules):
        if all(execution.get(fact) in rule[key] for key, fact in facts.items() if key in rule):
            return index
    return None


def _ran_where_it_should(case):
    for entry in case.entries_of("started") if "fallbacks" in case.spec else ():
        place, node = entry.words
        if node not in case.nodes[place]:
            yield f"fallbacks: epoch {entry.epoch} had the setup of {place}, and ran on {node}"
    unpacked = {entry[:2]: entry.words for entry in case.entries_of("unpacked")}
    for entry in case.entries_of("resumed") if "upload" in case.spec else ():
        if unpacked.get(entry[:2]) != ("rank.sh",):
            yield f"upload: rank {entry.rank} of epoch {entry.epoch} did not start in a fresh copy"


def _reported_truly(case):
    status, steps = case.statuses[-1], int(case.spec["env"]["STEPS"])
    resumed = {entry.attempt: len(entry.words) for entry in case.entries_of("resumed")}
    faulted = {entry.attempt for entry in case.entries_of("gpu-fault")}
    for execution in case.executions:
        said, true = execution.get("resumedFrom"), resumed.get(execution["id"])
        if None not in (said, true) and said != true:
            yield f"progress: {execution['id']} resumed from step {true}, and status says {said}"
        if execution.get("reason") == "gpu-fault" and execution["id"] not in faulted:
            yield f"reasons: {execution['id']} printed no GPU fault"
    if status["phase"] == "Succeeded":
        last = max((entry.epoch for entry in case.journal), default=0)
        if json.loads(status.get("result", "null")) != {"epoch": last, "rank": 0}:
            yield f"results: {status.get('result')} is not what rank 0 of epoch {last} wrote"
        # The log of any other job may have gone with its pod or its node.
        if case.due_causes and (step := status.get("progress", {}).get("step")) != steps:
            yield f"progress: it took {steps} steps, and status says {step}"
    if case.gone != case.expires:
        yield f"ttlAfterFinished: it was {'deleted' if case.gone else 'kept'} in the phase {status['phase']}"


def moves_with_a_checkpoint(cases):
    """For each fallback, how many jobs resumed there from steps that they had taken at an earlier place."""
    count = Counter()
    for case in cases:
        place = {entry.epoch: entry.words[0] for entry in case.entries_of("started")}
        count.update(
            {
                place[entry.epoch]
                for entry in case.entries_of("resumed")
                if any(place[int(word.partition(":")[2])] != place[entry.epoch] for word in entry.words)
            }
        )
    return count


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
