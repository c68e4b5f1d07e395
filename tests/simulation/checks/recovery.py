"""Whether what follows a loss or a refusal is what the spec says: no more (P2, P5), and no less (P11)."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from dispatch_operator.api.units import span
from simulation.checks.budgets import (
    before_its_successor,
    check_spent,
    count_action,
    forget_unseen_reruns,
    least_spent,
    most_spent,
    native_reruns,
    supervised_actions,
)
from simulation.checks.ends import check_stopped_in_time
from simulation.checks.gangs import check_next_attempt
from simulation.checks.moves import check_earlier_backends, goes_on_without
from simulation.checks.waiting import check_not_late, check_waited, could_not_be_stopped, had_its_grace, on_lost_node
from simulation.rules import (
    RERUNS,
    Allocation,
    action_owed,
    default_backoff,
    hold_time,
    is_renewed,
    most_jitter,
    retry_wait,
    rule_for,
    shares_checkpoint,
)
from simulation.timeline import NEVER, SLACK, require

# With so many attempts unresolved, the operator makes no more until some are resolved.
_MAX_UNRESOLVED = 16
_QUICK = timedelta(minutes=1)


@dataclass
class Intent:
    """An attempt that the record has announced, and what its request must carry."""

    place: tuple
    epoch: int
    destination: object
    allocation: Allocation
    follows: object
    """The lost run that it replaces, or None."""
    restart: bool
    retries: int
    decided_after: datetime
    written: datetime
    supervised: dict
    """For each rule that the scheduler is to enforce, how much of its budget the operator has spent elsewhere."""
    refusal: str | None = None
    """How the scheduler refused it, if it did."""
    held: bool = False
    """Whether the record has held the job after its submission was refused."""


def check_intent(write, place, epoch):
    job = write.job
    last, lost = job.last_intent, job.chosen[-1] if job.chosen else None
    destination = job.destination
    if last is None:
        allocation, restart, retries = Allocation.first(job.spec), False, 0
    elif last.held:
        _released_at(write, last.epoch, place)
        require(place[0] > last.place[0], "P11", f"attempt {place} follows a release, and is not a resubmit")
        allocation, restart, retries = last.allocation, False, 0
        check_earlier_backends(write)
        write.coverage["refusal", "released"] += 1
    elif given_back := _given_back(job):
        check_next_attempt(write, given_back, place, epoch)
        allocation, restart, retries = last.allocation, last.restart, last.retries
    elif last.follows is lost:
        _check_retry(write, last, place)
        allocation, restart, retries = last.allocation, last.restart, last.retries + 1
    else:
        action, rule, destination = _check_rerun(write, lost, place)
        allocation, restart, retries = last.allocation.after(rule, lost.recorded_end.node), action == "restart", 0
        if destination is not last.destination:
            allocation = allocation.moved(last.destination, destination)
            _note_move(write, destination)
    supervised = {index: supervised_actions(job, index) for index in destination.offer}
    job.intents[place] = Intent(
        place, epoch, destination, allocation, lost, restart, retries, write.began, write.now, supervised
    )


def _note_move(write, destination):
    job, origin = write.job, write.job.destination
    for index, rule in enumerate(job.rules):
        if is_renewed(rule) and job.acted_on.pop(index, None):
            write.coverage["budget", "renewed"] += 1
    if destination.backend is origin.backend:
        kind = "same-backend"
    elif destination.scheduler is origin.scheduler:
        kind = "same-scheduler"
    else:
        kind = "back" if any(there.scheduler is destination.scheduler for there in job.visited) else "other-scheduler"
    write.coverage["move", kind] += 1
    if destination.number == 8:
        write.coverage["move", "eighth"] += 1


def check_hold(write, hold):
    job, lost = write.job, write.job.chosen[-1]
    index, owed = _owed(write, lost)
    if refused := job.last_intent.follows is lost:
        owed = [_owed_for_refusal(job)]
    require("hold" in owed, "P11", f"the job is held after {lost.id}, but is owed: {', '.join(owed)}")
    wait, deadline = hold_time(job.spec, job.rules[index]), datetime.fromisoformat(hold["deadline"])
    require(write.began <= deadline - wait <= write.now, "P11", f"the hold does not last {wait}")
    require(hold["cause"] == lost.recorded_end.cause, "P11", f"the hold after {lost.id} has the wrong cause")
    (job.last_intent if refused else lost).held = True
    write.coverage["action", "hold"] += 1
    if refused:
        write.coverage["refusal", "held"] += 1
    elif job.rules[index]["action"] in RERUNS and not shares_checkpoint(job.spec):
        check_spent(write, lost, index)
        write.coverage["budget", "spent-and-held"] += 1


def check_fall_back(write):
    """A move has just been decided. A step that is published from now on no longer takes it back."""
    lost = write.job.chosen[-1]
    index, owed = _owed(write, lost)
    if "fall-back" in owed and not (lost.held or lost.avoided_in_vain):
        lost.spent_the_budget = True
        if not write.job.rules[index].get("fallBack"):
            check_spent(write, lost, index)
        write.coverage[
            "budget", "spent-natively-and-moved" if index in lost.destination.offer else "spent-and-moved"
        ] += 1


def check_failure(write, escalation):
    """`escalation` is the id that was committed with the outcome, if there is one."""
    job, kind = write.job, escalation.partition(":")[0]
    last, lost = job.last_intent, job.chosen[-1] if job.chosen else None
    if kind == "give-up":
        require(any(answer.action == "give-up" for answer in job.answers), "P11", "nobody gave up")
    elif last is None:
        require(job.spec.get("after"), "P11", "the job failed before it was submitted")
    elif kind in ("refused", ""):
        owed = _owed_for_refusal(job)
        # With no escalation, a person has abandoned attempts that were never answered.
        right = last.follows is lost and (owed == "fail" or (owed == "hold" and not kind))
        require(right, "P11", f"the job failed after attempt {last.place}, but is owed: {owed}")
    elif not job.spec_changed:
        require(last.follows is not lost and not lost.held, "P11", f"the job failed with {escalation}, for no loss")
        index, owed = _owed(write, lost)
        impossible = any(_cannot_be_carried_out(write, lost, action, index) for action in owed)
        require("fail" in owed or impossible, "P11", f"the job failed after {lost.id}, but is owed: {', '.join(owed)}")
        cause = lost.recorded_end.cause
        right = (escalation, write.status["outcome"]["cause"]) == (f"failed:{cause}", cause)
        require(right, "P11", f"the job was lost to {cause}, and failed with {escalation}")
        if impossible:
            write.coverage["action", "impossible"] += 1
        elif index is not None and most_spent(write, index) >= job.rules[index].get("budget", 1):
            check_spent(write, lost, index)
            write.coverage["budget", "spent-at-the-last" if is_renewed(job.rules[index]) else "spent-and-failed"] += 1


def check_nothing_is_owed(job):
    """For an unfinished job, when nothing is left to happen."""
    lost = job.chosen[-1] if job.chosen else None
    if lost and lost.recorded_end and job.last_intent.follows is not lost and "hold" not in job.status:
        require(False, "P11", f"nothing followed the loss of {lost.id}: {job.status['message']}")


def _owed(write, lost):
    """The rule's number, and what may follow. That is one thing, unless a native rerun or a step may be unknown."""
    job, end = lost.job, lost.recorded_end
    require(end, "P2", f"the job moved on while {lost.id} was live")
    index = rule_for(job.spec, end.cause, end.exit_code, end.reason)
    if index is None:
        return index, ["fail"]
    reruns, supervised = native_reruns(job, index, lost.destination), supervised_actions(job, index)
    if not reruns:
        return index, [action_owed(job, index, spent) for spent in (least_spent(job, index), most_spent(write, index))]
    earlier = [run for run in reruns if run.key < lost.key]
    decided_after = (lost.provisional_end or end).decided_after
    if lost in reruns and lost.rerun_at < decided_after and supervised + len(earlier) < job.rules[index]["budget"]:
        return index, ["the scheduler's own rerun"]
    native = sum(map(before_its_successor, earlier)), len(reruns)
    return index, [action_owed(job, index, supervised + spent) for spent in native]


def _owed_for_refusal(job):
    """`retry`, `hold` or `fail`: what follows if the latest attempt got no objects."""
    last = job.last_intent
    refusals = [intent.refusal for intent in job.intents.values() if intent.epoch == last.epoch]
    if _given_back(job) or ("fatal" not in refusals and last.retries < job.spec["submit"]["maxRetries"]):
        return "retry"
    if last.follows is None or last.place[0] == last.follows.key[0]:
        return "fail"
    end = last.follows.recorded_end
    index = rule_for(job.spec, end.cause, end.exit_code, end.reason)
    rule = {} if index is None else job.rules[index]
    return "hold" if "grow" in rule and rule.get("whenSpent") == "hold" else "fail"


def _given_back(job):
    """The run that was given back, if no attempt has followed it yet."""
    return next((r for r in job.runs.values() if r.given_back != NEVER and r.epoch == job.last_intent.epoch), None)


def _backoff(lost, rule):
    """The least and the most. They differ where the operator may or may not count a loss as quick."""
    if "backoff" in rule:
        return span(rule["backoff"]), span(rule["backoff"])

    def surely_quick(run):
        return run.recorded_end.written - min(rank.opened for rank in run.chosen_ranks) < _QUICK

    def maybe_quick(run):
        return run.recorded_end.loss.order - run.seen_open < _QUICK

    latest_first = [run for run in reversed(lost.job.chosen) if not run.avoided_in_vain]
    least = sum(run is lost or run.backed_off for run in takewhile(surely_quick, latest_first))
    if "refill" in rule:
        least = min(least, least_spent(lost.job, lost.job.rules.index(rule)))
    return default_backoff(least), default_backoff(len(list(takewhile(maybe_quick, latest_first))))


def _released_at(write, epoch, place):
    targets = (f"hold-{epoch}", f"overdue:hold-{epoch}")
    releases = [a for a in write.status.get("answers", ()) if a["action"] == "release" and a["result"] == "applied"]
    given = any(answer.action == "release" and answer.target in targets for answer in write.job.answers)
    require(given and releases, "P2", f"attempt {place} follows a hold that nobody released")
    return datetime.fromisoformat(releases[-1]["recordedAt"])


def _check_retry(write, last, place):
    job = write.job
    require(place[0] == last.place[0], "P2", f"submission {place[0]} follows one that never ran")
    require(last.retries < job.spec["submit"]["maxRetries"], "P2", f"attempt {place} is past maxRetries")
    attempts = write.status["submissions"][-1]["attempts"]
    fatal = any(a.get("refusal") == "fatal" and a["epoch"] == attempts[-1]["epoch"] for a in attempts)
    require(not fatal, "P2", f"attempt {place} follows a fatal refusal")
    wait = retry_wait(job.spec, last.retries)
    require(write.now >= last.written + wait, "P11", f"attempt {place} did not wait {wait}")
    got_some = (run := job.runs.get((*last.place, 0))) and run.ranks
    jitter = most_jitter(wait) if got_some else timedelta()
    in_time = write.now <= write.undisturbed_from(last.written) + wait + jitter + SLACK
    require(in_time or len(job.intents) >= _MAX_UNRESOLVED, "P11", f"attempt {place} waited longer than {wait}")


def _check_rerun(write, lost, place):
    """Returns the action, the rule whose grow and avoidNodes apply, and where the job has to go."""
    job, (index, _) = write.job, _owed(write, lost)
    moved = len(write.status.get("moves", ())) > job.destination.number
    if moved and "recovery" not in job.status:
        check_fall_back(write)
    action, rule, decided, backoffs = "resubmit", {}, lost.recorded_end.written, (timedelta(), timedelta())
    if lost.held:
        decided = _released_at(write, lost.epoch, place)
        # A shared checkpoint turns a rule's resubmit into a hold, so there the release is that resubmit.
        rule = job.rules[index] if shares_checkpoint(job.spec) else {}
    elif not lost.avoided_in_vain:
        action, rule = _check_rule_acts(write, lost, index, place), job.rules[index]
        backoffs, lost.backed_off = _backoff(lost, rule), "backoff" not in rule
        if lost.backed_off and backoffs[0]:
            write.coverage["default-backoff", "longest" if backoffs[0] == default_backoff(99) else "growing"] += 1
        if "refill" in rule:
            # A budget that looks spent is judged only once the ranks have stopped, and the backoff counts from then.
            decided = lost.recovery_decided or write.now
    destination = (job.following if lost.spent_the_budget or rule.get("fallBack") else None) or job.destination
    what = f"attempt {place} follows {lost.id}, and belongs at {destination.fallback or 'the start'}"
    require(moved == (destination is not job.destination), "P2" if moved else "P11", what)
    if rule.get("fallBack") and not lost.spent_the_budget:
        write.coverage["fall-back", "released" if lost.held else "moved" if moved else "at-the-last"] += 1
    require((place[0] > lost.key[0]) == (action == "resubmit"), "P11", f"attempt {place} is not a {action}")
    check_earlier_backends(write)
    check_waited(write, lost, action, destination, backoffs[0])
    check_stopped_in_time(write, lost, lost.recorded_end.written)
    check_not_late(write, lost, action, write.undisturbed_from(decided), backoffs[1])
    if goes_on_without(write, destination):
        forget_unseen_reruns(lost)
        write.coverage["left-behind", "without-an-answer"] += 1
    return action, rule, destination


def _check_rule_acts(write, lost, index, place):
    """Returns the action."""
    job = write.job
    require(index is not None, "P2", f"no rule let attempt {place} be made")
    if lost.spent_the_budget:
        return "resubmit"
    rule = job.rules[index]
    require(action_owed(job, index, 0) in RERUNS, "P2", f"rule {index} does not let attempt {place} be made")
    count_action(lost, index)
    write.coverage["action", rule["action"]] += 1
    if "reasons" in rule:
        write.coverage["rule", "reason-and-code" if "exitCodes" in rule else "reason"] += 1
    return rule["action"]


def _cannot_be_carried_out(write, lost, action, index):
    if action not in ("restart", "requeue"):
        return False
    if action == "restart" and lost.destination.scheduler.nodes.gone(n for rank in lost.ranks for n in rank.nodes):
        write.coverage["gone-node", "no-restart"] += 1
        return True
    due = lost.recorded_end.decided_after + _backoff(lost, write.job.rules[index])[0]
    alive = [rank for rank in lost.last_rerun.chosen_ranks if rank.dead >= write.began]
    if any(could_not_be_stopped(write, rank, due) for rank in alive):
        return True
    overdue = write.now >= due + span(write.job.spec["cleanupDeadline"])
    stuck = (on_lost_node(write, rank) or (overdue and had_its_grace(write, rank)) for rank in alive)
    return action == "restart" and any(stuck)
