"""What follows a loss: the rule that covers its cause, and the rerun that the rule asks for."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import assert_never

from dispatch_operator.api.history import Execution, Submission
from dispatch_operator.api.plan import PlannedRule
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.status import Budget, Hold, JobStatus, Recovery
from dispatch_operator.api.units import MEBIBYTE, amount, duration_text, span
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core import commands, losses, outcome, rules, submitting
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.port import Object
from dispatch_operator.core.turn import Turn

MOST_AVOIDED = 32
# How long after a grace period a kill may take to show.
_KILL_MARGIN = timedelta(seconds=30)


def apply_policy(turn: Turn, execution: Execution, members: Sequence[Object]) -> None:
    cause = _cause(execution)
    planned = rules.covering(turn.plan, cause, execution.exit_code)
    if planned is None:
        _fail(turn, execution, "no rule covers it")
        return
    rule, name = planned.effective, f"rule {planned.index}"
    if planned.enforcer == "nobody":
        _fail(turn, execution, f"{name} is enforced by nobody")
        return
    match rule.action:
        case "escalate":
            _fail(turn, execution, f"{name} says to escalate")
        case "hold":
            _hold(turn, execution, planned, f"{name} says to hold")
        case "resubmit" | "restart" | "requeue":
            if not _has_budget(turn.record, planned):
                spent = f"{name} has spent its budget of {rule.budget}"
                if rule.when_spent == "hold":
                    _hold(turn, execution, planned, spent)
                else:
                    _fail(turn, execution, spent)
            elif planned.enforcer == "backend":
                _fail(turn, execution, f"the backend did not {rule.action} it as {name} says")
            else:
                _spend(turn, execution, planned)
                nodes = [node for member in members for node in member.nodes or ("",)]
                turn.record.recovery = Recovery(
                    action=rule.action,
                    rule=planned.index,
                    not_before=turn.now + span(rule.backoff or "0"),
                    same_nodes=nodes if rule.action == "restart" else [],
                )
        case _:
            assert_never(rule.action)


def accept_native_rerun(turn: Turn, execution: Execution) -> bool:
    """Whether a rule let the scheduler run the lost execution again by itself."""
    planned = rules.covering(turn.plan, _cause(execution), execution.exit_code)
    if planned is None or planned.enforcer != "backend" or not _has_budget(turn.record, planned):
        return False
    _spend(turn, execution, planned)
    return True


def release(turn: Turn, hold: Hold) -> None:
    planned = turn.plan.rules[hold.rule]
    # A hold that stands in for a resubmit keeps that rule's grow and avoidNodes.
    rule = hold.rule if planned.effective != planned.rule else None
    turn.record.hold, turn.record.recovery = None, Recovery(action="resubmit", rule=rule, not_before=turn.now)


def rerun(turn: Turn) -> None:
    record = turn.record
    if (recovery := record.recovery) is None or turn.seen.found is None:
        return
    execution, submission = record.executions[-1], record.submissions[-1]
    if recovery.action == "restart" and (obstacle := _restart_obstacle(turn, execution)):
        _fail(turn, execution, f"it cannot be restarted, as {obstacle}")
        return
    if not turn.reached(recovery.not_before) or awaited(turn, recovery):
        return
    record.recovery = None
    if recovery.action == "resubmit":
        rule = None if recovery.rule is None else turn.plan.rules[recovery.rule].rule
        submission = _successor(turn, submission, execution, rule)
    else:
        submission.epoch, submission.retries, submission.same_nodes = (
            execution.epoch + 1,
            0,
            recovery.same_nodes,
        )
    submitting.submit(turn, submission, _cause(execution))


def awaited(turn: Turn, recovery: Recovery) -> list[str]:
    """The objects of the lost execution that must stop before the next one is submitted."""
    execution = turn.record.executions[-1]
    roster = turn.roster_of(execution)
    unseen = [entry.name or f"rank {entry.rank}" for entry in roster.unseen]
    if turn.attempt_of(execution)[1].cleared:
        return []
    if recovery.action == "restart":
        return [member.name for member in roster.alive] + unseen
    last_wait = recovery.not_before + span(turn.settings.cleanup_deadline)
    return [
        member.name
        for member in roster.alive
        if not losses.beyond_reach(turn, member)
        and not turn.reached(member.grace_until + _KILL_MARGIN if member.grace_until else last_wait)
    ] + (unseen if unseen and not turn.reached(last_wait) else [])


def spent(record: JobStatus, index: int) -> int:
    return next((budget.spent for budget in record.budgets if budget.rule == index), 0)


def _restart_obstacle(turn: Turn, execution: Execution) -> str | None:
    recovery = turn.record.recovery
    assert recovery is not None
    for member in turn.roster_of(execution).alive:
        if losses.beyond_reach(turn, member):
            return f"the node of {member.name} is lost"
    deadline = recovery.not_before + span(turn.settings.cleanup_deadline)
    if (names := awaited(turn, recovery)) and turn.reached(deadline):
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
        following.avoid_nodes = [*last.avoid_nodes, execution.node][-MOST_AVOIDED:]
    memory, limit = last.memory or turn.settings.resources.memory, losses.time_limit(turn)
    # Another rule may already have grown it past this rule's ceiling, and growing never shrinks.
    if rule and rule.grow and (grow := rule.grow.memory) and memory:
        grown = f"{math.ceil(amount(memory) * (100 + grow.percent) / 100 / MEBIBYTE)}Mi"
        following.memory = max(memory, min(grow.up_to, grown, key=amount), key=amount)
    if rule and rule.grow and (extend := rule.grow.time_limit) and limit:
        longer = min(span(limit) * (100 + extend.percent) / 100, span(extend.up_to))
        following.time_limit = duration_text(max(longer, span(limit)))
    return following


def _cause(execution: Execution) -> Cause:
    assert execution.cause is not None, "only an execution that has ended is recovered from"
    return execution.cause


def _has_budget(record: JobStatus, planned: PlannedRule) -> bool:
    return spent(record, planned.index) < (planned.effective.budget or 0)


def _spend(turn: Turn, execution: Execution, planned: PlannedRule) -> None:
    record, rule = turn.record, planned.effective
    budget = Budget(rule=planned.index, spent=spent(record, planned.index) + 1)
    record.budgets = sorted([*(b for b in record.budgets if b.rule != budget.rule), budget], key=lambda b: b.rule)
    verdict = f"rule {planned.index} says to {rule.action} ({budget.spent} of {rule.budget})"
    headline = _story(execution, verdict).partition(outcome.OUTPUT_FOLLOWS)[0]
    turn.effects.append(Announce(f"loss:{execution.id}", "Recovering", headline))


def _story(execution: Execution, verdict: str) -> str:
    return f"Execution {execution.id} ended with {execution.cause}, and {verdict}. {execution.detail}"


def _fail(turn: Turn, execution: Execution, verdict: str) -> None:
    outcome.fail(turn, _cause(execution), _story(execution, verdict))


def _hold(turn: Turn, execution: Execution, planned: PlannedRule, verdict: str) -> None:
    assert planned.effective.hold_for is not None, "the planner requires holdFor"
    instance = f"hold-{execution.epoch}"
    lines = [_story(execution, verdict)]
    if turn.plan.checkpoint == "shared":
        lines.append("The checkpoint is shared: first make sure that the lost execution no longer writes to it.")
    lines.append(f"To run it again: {commands.answer(turn.job.ref, 'release', instance)}")
    turn.record.hold = Hold(
        instance=instance,
        cause=_cause(execution),
        rule=planned.index,
        deadline=turn.now + span(planned.effective.hold_for),
        detail="\n".join(lines),
    )
