"""Whether status tells the truth about steps and time (P4), and when a budget comes back (P5)."""

from datetime import datetime, timedelta

from simulation.checks.budgets import least_spent
from simulation.rules import is_renewed
from simulation.timeline import NEVER, require

_BETWEEN_WRITES = timedelta(seconds=30)
_PROGRESS = {"progress", "usage"}
_PROGRESS_OF_A_RUN = {"checkpoint", "keptUntil", "resumedFrom"}
_ROUNDING = 2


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
    told = [publish for publish in published if not (unheard or publish.void) and publish.at < end.loss.order]
    # A reconcile that stalls cannot tell a publish made meanwhile from a clock that is ahead.
    times = (min(publish.at, run.steps_seen.get(publish.step, NEVER)) for publish in told)
    kept_until = max([first, *times]) if run.last_rerun is run else first
    undisturbed = write.undisturbed_from(first, anywhere=True) == first
    stopped = max(rank.dead for rank in (*ranks, *run.last_rerun.chosen_ranks)) if undisturbed else NEVER
    over = max(end.written, min(stopped, following.chosen_at))
    return max(0, least - _ROUNDING), max(0, (over - kept_until).total_seconds()) + _ROUNDING
