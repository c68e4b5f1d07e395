"""Whether status tells the truth about steps and time, and what a refilled budget has to count (P5, P11)."""

from datetime import datetime, timedelta

from simulation.rules import is_renewed
from simulation.timeline import NEVER, require

_BETWEEN_WRITES = timedelta(seconds=30)
_PROGRESS = {"progress", "usage"}
_PROGRESS_OF_A_RUN = {"checkpoint", "keptUntil", "resumedFrom"}
_ROUNDING = 2


def most_spent(write, index):
    """What the operator may still count: the losses since the last new step that it must know of, held ones too."""
    job, known = write.job, write.status.get("progress", {}).get("highestCheckpoint")
    first = next((publish.run for publish in job.publishes if publish.step == known and not publish.void), None)
    held = sum(run.held and run.key >= first.key for run in job.chosen) if first else 0
    return min(_actions_since(job, index, first) + held, len(job.acted_on[index]))


def least_spent(job, index):
    """The actions that it has to count: those since a step above all earlier ones was really published."""
    highest, latest = 0, None
    for publish in job.publishes:
        if publish.step > highest:
            latest = max(latest or publish.run, publish.run, key=lambda run: run.key)
            highest = highest if publish.void else publish.step
    return _actions_since(job, index, latest)


def _actions_since(job, index, run):
    refilled = run and "refill" in job.rules[index]
    return sum(not refilled or lost.key >= run.key for lost in job.acted_on[index])


def check_no_step_was_missed(write, lost):
    """Before a refilled budget is called spent, the operator must have read all that the lost run could tell."""
    known = write.status.get("progress", {}).get("highestCheckpoint", 0)
    for publish in (publish for publish in write.job.publishes if publish.run is lost and not publish.void):
        readable = not (publish.rank.outages or publish.rank.removed != NEVER or write.had_failed_calls)
        missed = readable and publish.step > known and publish.at < write.began and lost.last_rerun is lost
        require(not missed, "P11", f"the budget is called spent, although {lost.id} published step {publish.step}")


def check_progress(write):
    job, before, status = write.job, write.job.status, write.status
    old, new = (record.get("progress", {}).get("highestCheckpoint", 0) for record in (before, status))
    require(new == old or any(p.step == new > old for p in job.publishes), "P4", f"step {new} is not the highest")
    moved = len(status.get("moves", ())) > len(before.get("moves", ()))
    for budget in before.get("budgets", ()):
        index, rule = budget["rule"], job.rules[budget["rule"]]
        spent = next((b["spent"] for b in status.get("budgets", ()) if b["rule"] == index), 0)
        if spent < budget["spent"] and not (moved and is_renewed(rule)):
            refilled = "refill" in rule and spent >= least_spent(job, index)
            require(refilled, "P5", f"rule {index} got back budget that it had spent")
            write.coverage["budget", "refilled-late" if spent else "refilled"] += 1
    if "recovery" in status and "recovery" not in before:
        job.chosen[-1].recovery_decided = write.now
    live = "outcome" not in status and any("cause" not in e for e in status.get("executions", ())[-1:])
    if live and before.get("progress") != status.get("progress") and _the_rest(before) == _the_rest(status):
        too_soon = job.progress_written and write.now - job.progress_written < _BETWEEN_WRITES
        require(not too_soon, "P9", "status was written twice in 30 s for progress alone")
        job.progress_written = write.began
        write.coverage["progress", "written"] += 1


def _the_rest(status):
    executions = [{k: v for k, v in e.items() if k not in _PROGRESS_OF_A_RUN} for e in status.get("executions", ())]
    return {key: value for key, value in status.items() if key not in _PROGRESS} | {"executions": executions}


def check_usage(write):
    job, usage = write.job, write.status.get("usage")
    if usage is None or usage == job.status.get("usage"):
        return
    until = datetime.fromisoformat(usage["until"])
    total, life = sum(n for key, n in usage.items() if key.endswith("Seconds")), (until - job.created).total_seconds()
    require(total == life, "P4", f"the seconds add up to {total}, in a life of {life}")
    up_to_date = "outcome" in write.status or write.began.replace(microsecond=0) <= until
    require(up_to_date and until <= write.now, "P4", f"usage was written at {write.now}, and goes up to {until}")
    if write.status.get("outcome", {}).get("result") == "succeeded":
        bounds = [_lost_time(write, *pair) for pair in zip(job.chosen, job.chosen[1:], strict=False)]
        least, most = sum(least for least, _ in bounds), sum(most for _, most in bounds)
        lost = usage["lostSeconds"]
        require(least <= lost <= most, "P4", f"{lost} s count as lost, and it was from {least:.0f} to {most:.0f}")
        if least > 0:
            write.coverage["usage", "lost-and-folded" if write.status.get("folded", {}).get("usage") else "lost"] += 1


def _lost_time(write, run, following):
    """The least and the most that were thrown away. Faults leave the operator unsure of some of the times."""
    ranks, end = run.chosen_ranks, run.provisional_end or run.recorded_end
    first, last = min(rank.started for rank in ranks), max(rank.started for rank in ranks)
    if first == NEVER:
        return 0, 0
    published = [publish for publish in write.job.publishes if publish.run is run]
    paused = sum((ended - began for rank in ranks for began, ended in rank.pauses), timedelta())
    began = max([last, *(publish.at for publish in published)])
    seen = last < end.decided_after and run.last_rerun is run and all(rank.removed > end.written for rank in ranks)
    unheard = any(rank.outages for rank in ranks) or any(rank.ends and not rank.ends[0][0].at for rank in ranks)
    least = (end.loss.order - began - paused).total_seconds() if seen and not (unheard and published) else 0
    told = [publish.at for publish in published if not (unheard or publish.void) and publish.at < end.loss.order]
    kept_until = max([first, *told]) if run.last_rerun is run else first
    stopped = max(rank.dead for rank in ranks) if write.undisturbed_from(first, anywhere=True) == first else NEVER
    over = max(end.written, min(stopped, following.chosen_at))
    return max(0, least - _ROUNDING), max(0, (over - kept_until).total_seconds()) + _ROUNDING
