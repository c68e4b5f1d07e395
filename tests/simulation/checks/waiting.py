"""How long a recovery waits for the ranks of the lost execution: long enough, and no longer (P11)."""

from dispatch_operator.api.units import span
from simulation.checks.moves import goes_on_without, leaves
from simulation.ranks import GRACE, KILL_MARGIN
from simulation.rules import is_fenced, node_lost_after
from simulation.timeline import NEVER, SLACK, require


def check_waited(write, lost, action, destination, backoff):
    # The operator reads its clock before it looks, and the wait counts from then.
    job, due = write.job, lost.recorded_end.decided_after + backoff
    require(write.now >= due, "P11", f"the {action} after {lost.id} did not wait for its backoff of {backoff}")
    has_word = job.destination.backend in write.reconcile.answered or goes_on_without(write, destination)
    require(has_word, "P11", f"the {action} after {lost.id} did not wait for {job.destination.backend} to answer")
    # Where nothing fences it, a job does not leave a backend on which it was unable to stop a rank.
    may_give_up = is_fenced(job.spec) or not leaves(job, destination)
    for rank in () if goes_on_without(write, destination) else lost.last_rerun.chosen_ranks:
        what = f"the {action} after {lost.id} did not wait for rank {rank.number} to stop"
        require(out_of_the_way(write, rank, action, due if may_give_up else NEVER), "P11", what)


def out_of_the_way(write, rank, action, due):
    if rank.dead <= write.now or action == "restart":
        return rank.dead <= write.now
    if action == "requeue" and rank.told_to_stop > write.now:
        return False
    return on_lost_node(write, rank) or had_its_grace(write, rank) or could_not_be_stopped(write, rank, due)


def on_lost_node(write, rank):
    limit = node_lost_after(write.job.destination.spec)
    return any(cut + limit <= write.now and back >= write.began for cut, back in rank.outages)


def had_its_grace(write, rank):
    return rank.told_to_stop + GRACE <= write.now


def could_not_be_stopped(write, rank, due):
    overdue = write.now >= due + span(write.job.spec["cleanupDeadline"])
    return overdue and rank.told_to_stop >= write.began and write.had_failed_calls


def check_not_late(write, lost, action, since, backoff):
    def waited_for_until(rank):
        if action == "restart":
            return rank.dead
        lost_after = node_lost_after(lost.spec)
        node_lost = min((cut + lost_after for cut, back in rank.outages if back > write.now), default=NEVER)
        return min(rank.dead, node_lost, since + GRACE + KILL_MARGIN)

    due = max(since + backoff, *map(waited_for_until, lost.last_rerun.chosen_ranks))
    require(write.now <= due + SLACK, "P11", f"the {action} after {lost.id} came {write.now - due} late")
