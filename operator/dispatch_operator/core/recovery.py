"""What follows a loss: the rule that covers its cause, and what is left of that rule's budget."""

from collections.abc import Sequence
from typing import assert_never

from dispatch_operator.api.history import Attempt, Execution
from dispatch_operator.api.plan import PlannedRule
from dispatch_operator.api.status import Budget, Hold, Recovery
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core import commands, outcome, rules
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.port import Object
from dispatch_operator.core.turn import Turn


def apply_policy(turn: Turn, execution: Execution, members: Sequence[Object]) -> None:
    cause = cause_of(execution)
    planned = rules.covering(turn.plan, cause, execution.exit_code)
    if planned is None:
        fail(turn, execution, "no rule covers it")
        return
    rule, name = planned.effective, f"rule {planned.index}"
    if planned.enforcer == "nobody":
        fail(turn, execution, f"{name} is enforced by nobody")
        return
    match rule.action:
        case "escalate":
            fail(turn, execution, f"{name} says to escalate")
        case "hold":
            _hold(turn, execution, planned, f"{name} says to hold")
        case "resubmit" | "restart" | "requeue":
            if not turn.budget_left(planned):
                spent = f"{name} has spent its budget of {rule.budget}"
                if rule.when_spent == "hold":
                    _hold(turn, execution, planned, spent)
                else:
                    fail(turn, execution, spent)
            elif planned.enforcer == "backend":
                fail(turn, execution, f"the backend did not {rule.action} it as {name} says")
            else:
                _spend(turn, execution, planned)
                ranks = [member for member in members if not member.delegates]
                nodes = [node for member in ranks for node in member.nodes or ("",)]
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
    if planned := _native_rule(turn, cause_of(execution), execution.exit_code):
        _spend(turn, execution, planned)
    return planned is not None


def charge_late_reruns(turn: Turn, attempt: Attempt, member: Object) -> None:
    """Until our stop lands, the scheduler may run a lost object again. That takes an epoch, and maybe budget."""
    for end in member.reruns[attempt.reruns :]:
        attempt.reruns += 1
        if planned := _native_rule(turn, end.cause, end.exit_code):
            _charge(turn, planned)


def release(turn: Turn, hold: Hold) -> None:
    planned = turn.plan.rules[hold.rule]
    # A hold that stands in for a resubmit keeps that rule's grow and avoidNodes.
    rule = hold.rule if planned.effective != planned.rule else None
    turn.record.hold, turn.record.recovery = None, Recovery(action="resubmit", rule=rule, not_before=turn.now)


def cause_of(execution: Execution) -> Cause:
    assert execution.cause is not None, "only an execution that has ended is recovered from"
    return execution.cause


def _native_rule(turn: Turn, cause: Cause, exit_code: int | None) -> PlannedRule | None:
    planned = rules.covering(turn.plan, cause, exit_code)
    return planned if planned and planned.enforcer == "backend" and turn.budget_left(planned) else None


def _charge(turn: Turn, planned: PlannedRule) -> None:
    budget = Budget(rule=planned.index, spent=turn.spent(planned.index) + 1)
    others = [other for other in turn.record.budgets if other.rule != budget.rule]
    turn.record.budgets = sorted([*others, budget], key=lambda b: b.rule)


def _spend(turn: Turn, execution: Execution, planned: PlannedRule) -> None:
    _charge(turn, planned)
    rule = planned.effective
    verdict = f"rule {planned.index} says to {rule.action} ({turn.spent(planned.index)} of {rule.budget})"
    headline = _story(execution, verdict).partition(outcome.OUTPUT_FOLLOWS)[0]
    turn.effects.append(Announce(f"loss:{execution.id}", "Recovering", headline))


def _story(execution: Execution, verdict: str) -> str:
    return f"Execution {execution.id} ended with {execution.cause}, and {verdict}. {execution.detail}"


def fail(turn: Turn, execution: Execution, verdict: str) -> None:
    outcome.fail(turn, cause_of(execution), _story(execution, verdict))


def _hold(turn: Turn, execution: Execution, planned: PlannedRule, verdict: str) -> None:
    assert planned.effective.hold_for is not None, "the planner requires holdFor"
    instance = f"hold-{execution.epoch}"
    lines = [_story(execution, verdict)]
    if turn.plan.checkpoint == "shared":
        lines.append("The checkpoint is shared: first make sure that the lost execution no longer writes to it.")
    lines.append(f"To run it again: {commands.answer(turn, 'release', instance)}")
    turn.record.hold = Hold(
        instance=instance,
        cause=cause_of(execution),
        rule=planned.index,
        deadline=turn.now + span(planned.effective.hold_for),
        detail="\n".join(lines),
    )
