"""Carrying out a recovery: waiting for the lost execution to stop, then submitting its successor."""

import math
from datetime import datetime, timedelta

from dispatch_operator.api.history import Execution, Submission
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.status import Recovery
from dispatch_operator.api.units import MEBIBYTE, amount, duration_text, span
from dispatch_operator.core import losses, submitting
from dispatch_operator.core.port import Object
from dispatch_operator.core.recovery import cause_of, fail
from dispatch_operator.core.turn import Turn

MAX_AVOIDED = 32
# How long after a grace period a kill may take to show.
_KILL_MARGIN = timedelta(seconds=30)


def rerun(turn: Turn) -> None:
    record = turn.record
    if (recovery := record.recovery) is None or turn.seen.found is None:
        return
    execution, submission = record.executions[-1], record.submissions[-1]
    attempt = turn.attempt_of(execution)[1]
    if obstacle := _obstacle(turn, recovery):
        turn.confirm = True
        fail(turn, execution, f"it cannot {recovery.action}, as {obstacle}")
        return
    if not turn.reached(recovery.not_before) or awaited(turn, recovery):
        return
    record.recovery = None
    turn.confirm |= not attempt.cleared
    if recovery.action == "resubmit":
        rule = None if recovery.rule is None else turn.plan.rules[recovery.rule].rule
        submission = _successor(turn, submission, execution, rule)
    else:
        submission.epoch = max(execution.epoch, attempt.epoch + attempt.reruns) + 1
        submission.retries, submission.same_nodes = 0, recovery.same_nodes
    submitting.submit(turn, submission, cause_of(execution))


def awaited(turn: Turn, recovery: Recovery) -> list[str]:
    """The objects of the lost execution that must stop before the next one is submitted."""
    execution = turn.record.executions[-1]
    if turn.attempt_of(execution)[1].cleared:
        return []
    roster = turn.roster_of(execution)
    names = [member.name for member in roster.alive if _in_the_way(turn, recovery, member)]
    if roster.unseen and not (recovery.action == "resubmit" and turn.reached(_last_wait(turn, recovery))):
        names += (entry.name or f"rank {entry.rank}" for entry in roster.unseen)
    return names


def _in_the_way(turn: Turn, recovery: Recovery, member: Object) -> bool:
    # An object that the scheduler could still run again would take the epoch that a requeue is to get.
    if recovery.action == "restart" or (recovery.action == "requeue" and not member.stopping):
        return True
    return not losses.beyond_reach(turn, member) and not _had_its_time(turn, recovery, member)


def _had_its_time(turn: Turn, recovery: Recovery, member: Object) -> bool:
    if member.grace_until:
        return turn.reached(member.grace_until + _KILL_MARGIN)
    # The time may have passed while no operator ran, and then nobody has asked it to stop yet.
    return turn.reached(_last_wait(turn, recovery)) and (member.stopping or turn.seen.trouble is not None)


def _last_wait(turn: Turn, recovery: Recovery) -> datetime:
    return recovery.not_before + span(turn.settings.cleanup_deadline)


def _obstacle(turn: Turn, recovery: Recovery) -> str | None:
    """Why the submission cannot have another execution. Nothing stands in the way of a new submission for good."""
    if recovery.action == "resubmit" or not (names := awaited(turn, recovery)):
        return None
    roster = turn.roster_of(turn.record.executions[-1])
    for member in roster.alive if recovery.action == "restart" else ():
        if losses.beyond_reach(turn, member):
            return f"the node of {member.name} is lost"
    waited_for = [member for member in roster.alive if member.name in names]
    if turn.reached(_last_wait(turn, recovery)) and all(_had_its_time(turn, recovery, m) for m in waited_for):
        return f"{names[0]} did not stop in {turn.settings.cleanup_deadline}"
    return None


def _successor(turn: Turn, last: Submission, execution: Execution, rule: Rule | None) -> Submission:
    following = submitting.next_submission(turn.record)
    following.memory, following.time_limit, following.avoid_nodes = (
        last.memory,
        last.time_limit,
        last.avoid_nodes,
    )
    if rule and rule.avoid_nodes and execution.node and execution.node not in last.avoid_nodes:
        following.avoid_nodes = [*last.avoid_nodes, execution.node][-MAX_AVOIDED:]
    memory, limit = last.memory or turn.settings.resources.memory, losses.time_limit(turn)
    # Another rule may already have grown it past this rule's ceiling, and growing never shrinks.
    if rule and rule.grow and (grow := rule.grow.memory) and memory:
        grown = f"{math.ceil(amount(memory) * (100 + grow.percent) / 100 / MEBIBYTE)}Mi"
        following.memory = max(memory, min(grow.up_to, grown, key=amount), key=amount)
    if rule and rule.grow and (extend := rule.grow.time_limit) and limit:
        longer = min(span(limit) * (100 + extend.percent) / 100, span(extend.up_to))
        following.time_limit = duration_text(max(longer, span(limit)))
    return following
