"""Getting nodes: a gang starts whole or not at all, gives back what it cannot use, and a person hears of the wait."""

from dispatch_operator.api.units import span
from simulation.checks.record import in_force
from simulation.ranks import GRACE, KILL_MARGIN
from simulation.rules import gang_timeout, most_jitter, retry_wait
from simulation.timeline import NEVER, SLACK, require


def check_placed_at(write, run, execution):
    if "openedAt" in execution:
        run.seen_open = min(run.seen_open, write.now)
    if "placedAt" in execution and run.seen_placed == NEVER:
        require(run.all_placed <= write.now, "P2", f"{run.id} is recorded as placed while a rank has no node")
        require(run.job.understood, "P2", f"{run.id} may start from a plan that this release does not understand")
        run.seen_placed = write.now
        write.coverage["gang", "placed-after-giving-back" if run.given_back_before else "placed"] += 1


def check_may_start(run, what):
    if gang_timeout(run.spec):
        require(run.given_back == NEVER, "P2", f"{what}, although {run.id} was given back")
        require(run.seen_placed != NEVER, "P2", f"{what} before status said that every rank of {run.id} has a node")


def check_given_back(write, run):
    """The execution has left the record."""
    job, timeout = run.job, run.timeout
    require(timeout and run.seen_placed == NEVER, "P2", f"{run.id} left the record, and may have run")
    require(job.understood, "P2", f"{run.id} was given back from a plan that this release does not understand")
    require(run.all_placed >= write.began, "P11", f"{run.id} was given back although every rank had a node")
    require(run.first_placed + timeout <= write.now, "P11", f"{run.id} did not keep its nodes for {timeout}")
    if "queueLimit" in job.spec:
        has_time = write.began + retry_wait(job.spec, 0) < run.first_attempt.seen_open + span(job.spec["queueLimit"])
        require(has_time, "P11", f"{run.id} was given back, although queueLimit leaves no time for another attempt")
    require(write.status.get("budgets") == job.status.get("budgets"), "P11", f"giving back {run.id} spent a budget")
    run.given_back, run.given_back_after = write.now, write.began
    write.coverage["gang", "given-back-again" if run.given_back_before else "given-back"] += 1


def check_next_attempt(write, run, place, epoch):
    """`run` was given back."""
    right = (place[0], epoch) == (run.key[0], run.epoch + 1)
    require(right, "P3", f"attempt {place} follows {run.id} with the epoch {epoch}")
    wait = retry_wait(run.job.spec, 0)
    require(write.now >= run.given_back_after + wait, "P11", f"attempt {place} did not wait {wait} after {run.id}")
    stopped = (min(rank.dead, write.undisturbed_from(run.given_back) + GRACE + KILL_MARGIN) for rank in run.ranks)
    in_time = write.now <= write.undisturbed_from(max(run.given_back + wait + most_jitter(wait), *stopped)) + SLACK
    require(in_time, "P11", f"attempt {place} waited too long after {run.id} was given back")


def check_partly_placed(write):
    """The escalation is true when it is raised, and goes when it no longer is."""
    job, raised = write.job, _partly_placed(write.status)
    if not raised or job.unreadable:
        return
    intent = job.last_intent
    runs = [run for run in job.runs.values() if run.chosen_at != NEVER and run.waits_with(intent)]
    over = "outcome" in write.status or not runs or runs[-1].recorded_end or runs[-1].seen_placed != NEVER
    if over or raised != [f"partly-placed:{intent.place[0]}"]:
        # It is judged only when the scheduler can be asked.
        require(write.had_failed_calls, "P7", f"{raised} should have been overtaken")
    elif not _partly_placed(job.status):
        due = min(run.first_placed for run in runs) + span(job.spec["launchLimit"])
        require(write.now >= due, "P7", f"{raised} was raised before it was due")
        write.coverage["partly-placed", "gang" if gang_timeout(intent.destination.spec) else "no-gang"] += 1


def expect_progress(referee, run):
    """A rank has got its node. Sets the times by which the operator must have acted on that."""
    job, now = run.job, referee.now

    def waits():
        return run.live and run.all_placed == NEVER and all(rank.end_shown == NEVER for rank in run.chosen_ranks)

    def waits_in_silence():
        latest = job.chosen[-1] if job.chosen else run
        still = waits() or (run.given_back != NEVER and run.waits_with(job.last_intent) and _not_placed(latest, run))
        return still and "outcome" not in job.status and not _partly_placed(job.status)

    def at_barrier():
        ranks = run.chosen_ranks
        healthy = all(rank.end_shown == NEVER and not rank.outages for rank in ranks)
        return run.live and healthy and any(rank.lifted == NEVER for rank in ranks)

    timeout = run.timeout
    if timeout and run.all_placed == now:
        referee.expect(
            job, now, at_barrier, "P11", f"every rank of {run.id} has a node, and one is kept at its barrier"
        )
    if run.all_placed == NEVER and all(rank.opened != NEVER for rank in run.chosen_ranks):
        due = max(now, run.first_placed + span(job.spec["launchLimit"]))
        referee.expect(job, due, waits_in_silence, "P7", f"{run.id} is long partly placed, and nobody was called")
        if timeout:
            what = f"{run.id} is partly placed, and keeps its nodes for more than {timeout}"
            due = max(now, run.first_placed + timeout)
            referee.expect(job, due, lambda: waits() and _surely_has_time(run, referee.now), "P11", what)


def _not_placed(latest, run):
    """Whether the attempts since `run` was given back have all been short of a node too."""
    later = latest.key > run.key
    return "hold" not in run.job.status and not (later and (latest.all_placed != NEVER or not latest.live))


def _surely_has_time(run, now):
    spec, wait = run.job.spec, retry_wait(run.job.spec, 0)
    opened = min(rank.opened for rank in run.first_attempt.ranks)
    return "queueLimit" not in spec or now + wait + most_jitter(wait) < opened + span(spec["queueLimit"])


def _partly_placed(status):
    return [key for key in in_force(status) if key.startswith("partly-placed:")]
