"""Whether the end that is recorded for an execution is the right one, and is recorded in time."""

from dispatch_operator.api.units import span
from simulation.checks.missing_peers import check_no_peer_was_missing, missing_peers
from simulation.culprits import PEER_LOST, TIME_FOR_THE_CULPRIT, check_blame
from simulation.gone_nodes import waited_in_vain
from simulation.ranks import GRACE, KILL_MARGIN
from simulation.rules import outranking
from simulation.runs import Loss, RecordedEnd
from simulation.timeline import SLACK, require


def check_end(write, run, execution):
    """Notes the execution's end, or its provisional loss, in the run when it is first written."""
    if known := run.recorded_end:
        same = (execution.get("cause"), execution.get("exitCode")) == (known.cause, known.exit_code)
        require(same, "P4", f"{run.id} had ended with {known.cause}, and now with {execution.get('cause')}")
        require(execution.get("reason") == known.reason, "P4", f"{run.id} no longer has the reason {known.reason}")
    elif "cause" in execution:
        run.recorded_end = _judge(write, run, execution, final=True)
        if outranking(run.spec, run.recorded_end.cause):
            _check_waited_for_ranks(write, run)
        write.coverage["cause", execution["cause"]] += 1
    elif "provisional" in execution and not run.provisional_end:
        run.provisional_end = end = _judge(write, run, execution["provisional"], final=False)
        require(outranking(run.spec, end.cause), "P11", f"the {end.cause} of {run.id} is only provisional")


def check_stopped_in_time(write, run, since):
    """Each rank that was still alive must have been told to stop as soon as the record allowed that."""
    if run.provisional_end and run.provisional_end.reason == PEER_LOST:
        since = max(since, run.provisional_end.written + TIME_FOR_THE_CULPRIT)
    for rank in run.last_rerun.chosen_ranks:
        in_time = min(rank.told_to_stop, rank.dead, write.now) <= write.undisturbed_from(since) + SLACK
        require(in_time, "P11", f"rank {rank.number} of lost {run.id} was left running")


def _judge(write, run, end, *, final):
    cause, job, loss = end["cause"], run.job, None
    losses = run.losses(write.now)
    if run.provisional_end and run.rerun_at > run.provisional_end.decided_after:
        # The scheduler ran it again when it was already lost, so its reason for that comes too late.
        losses = [loss for loss in losses if not (loss.end and loss.since == run.rerun_at)]
    if cause == "none":
        for rank in run.chosen_ranks:
            what = f"{run.id} succeeded, but rank {rank.number} did not end by itself with code 0"
            require(rank.succeeded, "P10", what)
    elif cause == "cancelled":
        ordered = job.cancelled or any(answer.action in ("give-up", "abandon") for answer in job.answers)
        require(ordered, "P4", f"{run.id} was cancelled by nobody")
    elif cause == "no-capacity" and "object" not in end:
        require(waited_in_vain(write, run), "P4", f"{run.id} was given up, and had a reason to wait")
        run.avoided_in_vain, loss = True, Loss(cause, run.chosen_ranks[0], write.now, write.now)
        write.coverage["gone-node", "avoided-in-vain"] += 1
    else:
        loss = _real_loss(write, run, end, [*losses, *missing_peers(write, run, losses)])
        _check_precedence(write, run, loss, losses)
        if loss.rank.pauses and cause in ("hung", "time-limit"):
            write.coverage["after-a-pause", cause] += 1
        if cause == "node-lost" and not loss.rank.nodes and not loss.end:
            write.coverage["gone-node", "waited-for"] += 1
        if cause == "no-capacity" and run.given_back_before:
            write.coverage["gang", "out-of-time"] += 1
        if not run.provisional_end:
            check_no_peer_was_missing(write, run, loss)
    if run.incident and cause == "non-zero-exit":
        check_blame(write, run, end, final=final)
    else:
        require("reason" not in end, "P4", f"{run.id} has the reason {end.get('reason')}, and printed no error")
    _check_in_time(write, run, losses)
    return RecordedEnd(cause, end.get("exitCode"), end.get("reason"), end.get("node"), loss, write.began, write.now)


def _real_loss(write, run, end, losses):
    cause = end["cause"]
    same = [loss for loss in losses if (loss.cause, loss.exit_code) == (cause, end.get("exitCode"))]
    require(same, "P4", f"{run.id} is recorded as lost to {cause}, which never happened to it")

    def in_its_place(loss):
        number, node = loss.place
        if cause == "non-zero-exit" and run.incident:
            return True
        # Of ranks that exit at once with no error, none is singled out.
        tied = sum(other.cause == cause and other.since == loss.since for other in losses) > 1
        if cause == "non-zero-exit" and tied and not end.keys() & {"rank", "node"}:
            return True
        # No simulated rank's output shows where a hang began.
        if cause == "hung" and run.spec["nodes"] > 1:
            return not end.keys() & {"rank", "node"}
        if cause == "hung":
            number = 0
        node_was_not_shown = loss.rank.placed >= write.began or loss.rank.removed <= write.now
        return end.get("rank") == number and (end.get("node") == node or ("node" not in end and node_was_not_shown))

    placed = list(filter(in_its_place, same))
    require(placed, "P4", f"the {cause} of {run.id} was not on rank {end.get('rank')} and node {end.get('node')}")
    return min(placed, key=lambda loss: loss.order)


def _check_precedence(write, run, loss, losses):
    """The first loss is the cause, unless it may be the effect of one that shows later."""
    spec, provisional = run.spec, run.provisional_end
    # What could be seen from before this reconcile began until its write, the operator must have seen.
    visible = [other for other in losses if other.began and other.true_at < write.began and other.until > write.now]
    # A deletion no longer shows once its rank reports a memory kill in its place.
    visible = [other for other in visible if other.cause != "unknown" or other.end is other.rank.ends[-1][0]]
    for other in visible:
        what = f"{run.id} is recorded as {loss.cause}, although rank {other.rank.number} was {other.cause}"
        require(other.cause not in outranking(spec, loss.cause), "P11", what)
    earlier = [provisional.cause] if provisional else [other.cause for other in losses if other.order <= loss.order]
    if effects := [cause for cause in earlier if loss.cause in outranking(spec, cause)]:
        write.coverage["outranked", effects[0]] += 1
        visible = [other for other in visible if all(other.cause in outranking(spec, cause) for cause in effects)]
    elif provisional:
        # The blame may pass to a rank whose earlier exit showed only afterwards.
        showed_late = loss.order < provisional.loss.order and loss.since >= provisional.decided_after
        passed = loss.cause == "non-zero-exit" and showed_late
        same = loss.cause == provisional.cause and (passed or loss.end is provisional.loss.end)
        require(same, "P11", f"{loss.cause} took the place of the {provisional.cause} of {run.id}")
        visible = []
    for other in visible:
        require(other.began >= loss.order, "P11", f"{run.id} was lost to {other.cause} before its {loss.cause}")


def _check_waited_for_ranks(write, run):
    def may_still_tell(rank):
        if end.cause == "non-zero-exit":
            return True
        reachable = not any(cut <= write.now and back >= write.began for cut, back in rank.outages)
        return rank.started < write.began and reachable and write.now < rank.told_to_stop + GRACE

    end = run.recorded_end
    if write.now < end.loss.order + span(run.spec["cleanupDeadline"]):
        for rank in filter(may_still_tell, run.chosen_ranks):
            what = f"the {end.cause} of {run.id} is final while rank {rank.number} may still show what led to it"
            require(rank.dead <= write.now, "P11", what)


def _check_in_time(write, run, losses):
    if first := run.provisional_end:
        check_stopped_in_time(write, run, first.written)
        ended = max(rank.dead for rank in run.chosen_ranks)
        if first.cause != "non-zero-exit":
            ended = min(ended, write.undisturbed_from(first.written) + GRACE + KILL_MARGIN)
        deadline = (first.loss.began or first.written) + span(run.spec["cleanupDeadline"])
        in_time = write.now <= write.undisturbed_from(max(first.written, min(ended, deadline))) + SLACK
        require(in_time, "P11", f"the {first.cause} of {run.id} stayed provisional")
        losses = [loss for loss in losses if loss.cause in outranking(run.spec, first.cause)]
    for loss in losses:
        due = write.undisturbed_from(max(loss.counted_by or loss.since, run.chosen_at)) + loss.limit
        require(
            min(write.now, loss.until) <= due + SLACK, "P11", f"the {loss.cause} of {run.id} was not recorded in time"
        )
