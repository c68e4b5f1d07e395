"""Whether the end that is recorded for an execution is the right one, and is recorded in time."""

from dispatch_operator.api.units import span
from simulation.runs import RecordedEnd
from simulation.timeline import SLACK, require

_OUTRANK_AN_EXIT = ("node-lost", "preempted", "out-of-memory")


def check_end(write, run, execution):
    """Notes the execution's end, or its provisional exit, in the run when it is first written."""
    if known := run.recorded_end:
        same = (execution.get("cause"), execution.get("exitCode")) == (known.cause, known.exit_code)
        require(same, "P4", f"{run.id} had ended with {known.cause}, and now with {execution.get('cause')}")
    elif "cause" in execution:
        run.recorded_end = _judge(write, run, execution)
        if run.recorded_end.cause == "non-zero-exit":
            _check_waited_for_peers(write, run)
        write.coverage["cause", execution["cause"]] += 1
    elif "provisional" in execution and not run.provisional_end:
        run.provisional_end = _judge(write, run, execution["provisional"])


def check_stopped_in_time(write, run, since):
    """Each rank that was still alive must have been told to stop as soon as the record allowed that."""
    for rank in run.last_rerun.chosen_ranks:
        in_time = min(rank.told_to_stop, rank.dead, write.now) <= write.undisturbed_from(since) + SLACK
        require(in_time, "P11", f"rank {rank.number} of lost {run.id} was left running")


def _judge(write, run, end):
    cause, job, loss = end["cause"], run.job, None
    losses = run.losses(write.now)
    if cause == "none":
        for rank in run.chosen_ranks:
            what = f"{run.id} succeeded, but rank {rank.number} did not end by itself with code 0"
            require(rank.succeeded, "P10", what)
    elif cause == "cancelled":
        ordered = job.cancelled or any(answer.action in ("give-up", "abandon") for answer in job.answers)
        require(ordered, "P4", f"{run.id} was cancelled by nobody")
    else:
        loss = _real_loss(write, run, end, losses)
        _check_precedence(write, run, loss, losses)
    _check_in_time(write, run, losses)
    return RecordedEnd(cause, end.get("exitCode"), end.get("node"), loss, write.began, write.now)


def _real_loss(write, run, end, losses):
    cause = end["cause"]
    same = [loss for loss in losses if (loss.cause, loss.exit_code) == (cause, end.get("exitCode"))]
    require(same, "P4", f"{run.id} is recorded as lost to {cause}, which never happened to it")

    def in_its_place(loss):
        number, node = loss.place
        node_was_not_shown = loss.rank.placed >= write.began or loss.rank.removed <= write.now
        return end.get("rank") == number and (end.get("node") == node or ("node" not in end and node_was_not_shown))

    placed = list(filter(in_its_place, same))
    require(placed, "P4", f"the {cause} of {run.id} was not on rank {end.get('rank')} and node {end.get('node')}")
    return min(placed, key=_order)


def _order(loss):
    return loss.began or loss.true_at


def _check_precedence(write, run, loss, losses):
    """The first loss is the cause, but a peer's node loss, preemption or OOM kill takes the place of an exit."""
    # What could be seen from before this reconcile began until its write, the operator must have seen.
    visible = [other for other in losses if other.began and other.true_at < write.began and other.until > write.now]
    stronger = [other for other in visible if other.cause in _OUTRANK_AN_EXIT]
    exit_came_first = any(other.cause == "non-zero-exit" and _order(other) <= _order(loss) for other in losses)
    if loss.cause in _OUTRANK_AN_EXIT and (run.provisional_end or exit_came_first):
        write.coverage["exit", "outranked"] += 1
        visible = stronger
    elif run.provisional_end:
        require(loss.end is run.provisional_end.loss.end, "P11", f"{loss.cause} took the place of the exit of {run.id}")
        visible = []
    for other in visible:
        require(other.began >= _order(loss), "P11", f"{run.id} was lost to {other.cause} before its {loss.cause}")
    for other in stronger if loss.cause == "non-zero-exit" else ():
        require(False, "P11", f"{run.id} is recorded as an exit, although rank {other.rank.number} was {other.cause}")


def _check_waited_for_peers(write, run):
    deadline = run.recorded_end.loss.began + span(run.job.spec["cleanupDeadline"])
    all_ended = max(rank.dead for rank in run.chosen_ranks)
    what = f"the exit of {run.id} is final while a peer may still turn out to be lost"
    require(min(all_ended, deadline) <= write.now, "P11", what)


def _check_in_time(write, run, losses):
    if exit_ := run.provisional_end:
        check_stopped_in_time(write, run, exit_.written)
        all_ended = max(rank.dead for rank in run.chosen_ranks)
        due = max(exit_.written, min(all_ended, exit_.loss.began + span(run.job.spec["cleanupDeadline"])))
        require(write.now <= write.undisturbed_from(due) + SLACK, "P11", f"the exit of {run.id} stayed provisional")
        losses = [loss for loss in losses if loss.cause in _OUTRANK_AN_EXIT]
    for loss in losses:
        due = write.undisturbed_from(max(loss.counted_by or loss.since, run.chosen_at)) + loss.limit
        require(
            min(write.now, loss.until) <= due + SLACK, "P11", f"the {loss.cause} of {run.id} was not recorded in time"
        )
