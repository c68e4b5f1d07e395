"""What counts against a rule's budget, whoever enforces it and wherever the job is (P5, P11)."""

from simulation.checks.waiting import out_of_the_way
from simulation.rules import is_renewed
from simulation.timeline import NEVER, require


def count_action(lost, index):
    job = lost.job
    job.acted_on[index].append(lost)
    budget = job.rules[index]["budget"]
    require(least_spent(job, index) <= budget, "P5", f"rule {index} has acted more often than its budget of {budget}")


def check_spent(write, lost, index):
    if "refill" in write.job.rules[index]:
        _check_no_step_was_missed(write, lost)
        for rank in (rank for rank in lost.chosen_ranks if rank.started < write.began):
            what = f"the budget is called spent while rank {rank.number} of {lost.id} may still publish"
            require(out_of_the_way(write, rank, "resubmit", lost.recorded_end.loss.order), "P11", what)
        write.coverage["budget", "spent-with-refill"] += 1


def most_spent(write, index):
    """What the operator may still count: the losses since the last new step that it must know of, held ones too."""
    job, known = write.job, write.status.get("progress", {}).get("highestCheckpoint")
    first = next((publish.run for publish in job.publishes if publish.step == known and not publish.void), None)
    # A rerun that no rule allowed is no execution. Its steps count as those of the lost one.
    first = first and max((run for run in job.chosen if run.key <= first.key), key=lambda run: run.key)
    held = sum(run.held and run.key >= first.key for run in job.chosen) if first else 0
    return min(_actions_since(job, index, first) + held, len(job.acted_on[index]))


def least_spent(job, index):
    """The actions that it has to count: those since a step above all earlier ones was really published."""
    highest, latest = 0, None
    for publish in job.publishes:
        if publish.step > highest:
            latest = max(latest or publish.run, publish.run, key=lambda run: run.key)
            # If nobody could read of the step, the next run that publishes it seems to be the first.
            unread = not _readable(publish) and publish.step not in publish.run.steps_seen
            highest = highest if publish.void or unread else publish.step
    return _actions_since(job, index, latest)


def native_reruns(job, index, destination):
    """Those that count against the budget which the rule has there."""
    reruns = (run for run in job.runs.values() if run.rerun_rule == index)
    return [run for run in reruns if run.destination is destination or not is_renewed(job.rules[index])]


def supervised_actions(job, index):
    """How often the operator has acted for the rule. Each backend may leave it to another enforcer."""
    return sum(index not in lost.destination.offer for lost in job.acted_on[index])


def before_its_successor(run):
    """Whether the scheduler ran it again early enough for the operator to know that when it submitted the next."""
    later = [intent for intent in run.job.intents.values() if intent.place > run.key[:2] and intent.follows]
    in_time = all(run.rerun_at < i.decided_after for i in later if i.follows.key[:2] >= run.key[:2])
    return in_time and not run.rerun_unseen


def forget_unseen_reruns(lost):
    """What the scheduler did with an execution that was already lost counts only if it could be asked."""
    for run in lost.job.runs.values():
        if (
            run.request is lost.request
            and run.rerun_rule is not None
            and run.rerun_at >= lost.recorded_end.decided_after
        ):
            run.rerun_unseen = True
            lost.job.acted_on[run.rerun_rule] = [one for one in lost.job.acted_on[run.rerun_rule] if one is not run]


def _actions_since(job, index, run):
    refilled = run and "refill" in job.rules[index]
    return sum(not refilled or lost.key >= run.key for lost in job.acted_on[index])


def _readable(publish):
    return not publish.rank.outages and publish.rank.removed == NEVER


def _check_no_step_was_missed(write, lost):
    """Before a refilled budget is called spent, the operator must have read all that the lost run could tell."""
    known = write.status.get("progress", {}).get("highestCheckpoint", 0)
    for publish in (publish for publish in write.job.publishes if publish.run is lost and not publish.void):
        # A rank's last progress is read when it stops, and one may outlast its kill.
        readable = _readable(publish) and publish.rank.dead < write.began and not write.had_failed_calls
        missed = readable and publish.step > known and publish.at < write.began and lost.last_rerun is lost
        require(not missed, "P11", f"the budget is called spent, although {lost.id} published step {publish.step}")
