"""What follows a loss: the rule that covers its cause, and what is left of that rule's budget."""

from datetime import timedelta
from typing import assert_never

from dispatch_operator.api.history import Attempt, Execution, Submission
from dispatch_operator.api.plan import Plan, PlannedRule
from dispatch_operator.api.status import Budget, Hold, Recovery
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import Cause, Rerun
from dispatch_operator.core import commands
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.identity import EPOCHS_PER_SUBMISSION
from dispatch_operator.core.job import outcome, places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.recover import refills
from dispatch_operator.core.job.run import wording
from dispatch_operator.core.plan import rules
from dispatch_operator.core.port import Object

QUICK_LOSS = timedelta(minutes=1)
"""An execution that is lost this soon after it was opened may be part of a crash loop."""
_LONGEST_BACKOFF = timedelta(minutes=5)
_LONGEST_STREAK_WITH_PROGRESS = 6
# The rest of a submission's epochs is left for attempts that are given back, and for the scheduler's own reruns.
_MOST_RERUNS_IN_A_SUBMISSION = EPOCHS_PER_SUBMISSION // 2


def apply(ctx: JobContext) -> None:
    """Decides what follows a loss: a recovery, a hold or a failure."""
    refills.review(ctx, undecided=awaits_rule(ctx))
    if not awaits_rule(ctx) or ctx.not_understood or ctx.seen.found is None:
        return
    execution = ctx.record.executions[-1]
    _end_streak_unless_quick(ctx, execution)
    planned = rules.covering(ctx.plan, cause_of(execution), execution.exit_code, execution.reason)
    if planned is None:
        fail(ctx, execution, "no rule covers it")
        return
    rule, name = planned.effective, f"rule {planned.index}"
    if planned.enforcer == "nobody":
        fail(ctx, execution, f"{name} is enforced by nobody")
        return
    match rule.action:
        case "escalate":
            fail(ctx, execution, f"{name} says to escalate")
        case "hold":
            _hold(ctx, execution, planned, f"{name} says to hold")
        case "resubmit" | "restart" | "requeue":
            following = places.next_fallback(ctx.record)
            if not ctx.budget_left(planned):
                spent = f"{name} has spent its budget of {rule.budget}"
                if rule.refill:
                    if refills.may_yet_refill(ctx, execution):
                        return
                    spent += f" {refills.spent_verdict(ctx, execution)}"
                if rule.when_spent == "hold":
                    _hold(ctx, execution, planned, spent)
                elif rule.when_spent != "fall-back":
                    fail(ctx, execution, spent)
                elif following is None:
                    fail(ctx, execution, f"{spent} at the last fallback")
                else:
                    refills.note_loss(ctx, execution, None)
                    _announce(ctx, execution, f"{spent}, and says to fall back to {following}")
                    _recover(ctx, execution, planned, "resubmit", following)
            elif planned.enforcer == "backend":
                fail(ctx, execution, f"the backend did not {rule.action} it as {name} says")
            else:
                fallback = following if rule.fall_back else None
                _spend(ctx, execution, planned, fallback)
                # A budget that is refilled does not keep restarts from running into the next submission's epochs.
                has_epochs = execution.epoch % EPOCHS_PER_SUBMISSION < _MOST_RERUNS_IN_A_SUBMISSION
                _recover(ctx, execution, planned, rule.action if has_epochs else "resubmit", fallback)
        case _:
            assert_never(rule.action)


def _recover(ctx: JobContext, execution: Execution, planned: PlannedRule, action: Rerun, fallback: str | None) -> None:
    ctx.record.recovery = Recovery(
        action=action,
        rule=planned.index,
        not_before=ctx.now + _backoff(ctx, execution, planned),
        same_nodes=_node_of_each_rank(ctx, execution) if action == "restart" else [],
        fallback=fallback,
    )


def awaits_rule(ctx: JobContext) -> bool:
    """Whether the last execution is lost, and nothing has been decided about it yet."""
    record = ctx.record
    decided = record.outcome or record.hold or record.recovery or ctx.open_submission
    return bool(record.executions) and ctx.execution is None and not decided


def accept_native_rerun(ctx: JobContext, execution: Execution) -> bool:
    """Whether a rule let the scheduler run the lost execution again by itself."""
    _end_streak_unless_quick(ctx, execution)
    if planned := _native_rule(ctx, ctx.plan, cause_of(execution), execution.exit_code):
        _spend(ctx, execution, planned)
    return planned is not None


def charge_late_reruns(ctx: JobContext, submission: Submission, attempt: Attempt, obj: Object) -> None:
    """The scheduler may run a lost object again before our stop takes effect. That uses an epoch, and maybe budget."""
    for end in obj.reruns[attempt.reruns :]:
        attempt.reruns += 1
        planned = _native_rule(ctx, places.plan_for(ctx.record, submission), end.cause, end.exit_code)
        moved_on = submission.fallback != ctx.record.submissions[-1].fallback
        # Such a rule's budget is now that of another place.
        if planned and not (moved_on and planned.rule.when_spent == "fall-back"):
            _charge(ctx, planned)


def release(ctx: JobContext, hold: Hold) -> None:
    planned = ctx.plan.rules[hold.rule]
    # With a shared checkpoint a resubmit rule takes effect as a hold. Its grow, avoidNodes and fallBack still apply.
    # A submission that was refused has already had them applied.
    rule = hold.rule if planned.effective != planned.rule and ctx.open_submission is None else None
    fallback = places.next_fallback(ctx.record) if rule is not None and planned.rule.fall_back else None
    ctx.record.hold = None
    ctx.record.recovery = Recovery(action="resubmit", rule=rule, not_before=ctx.now, fallback=fallback)


def holds_if_refused(ctx: JobContext) -> PlannedRule | None:
    """The rule that grew the latest submission, if that rule asks for a hold once it can do no more."""
    lost = next((e for e in reversed(ctx.record.executions) if e.cause), None)
    if lost is None or lost.submission == ctx.record.submissions[-1].number:
        return None
    planned = rules.covering(ctx.plan, cause_of(lost), lost.exit_code, lost.reason)
    return planned if planned and planned.rule.grow and planned.rule.when_spent == "hold" else None


def hold_refused(ctx: JobContext, submission: Submission, planned: PlannedRule, refusal: str) -> None:
    grown = ", ".join(filter(None, (submission.memory, submission.time_limit)))
    what = f"Rule {planned.index} grew the job to {grown}, and says to hold when it can do no more. {refusal}"
    _record_hold(ctx, submission.epoch, cause_of(ctx.record.executions[-1]), planned, what)


def cause_of(execution: Execution) -> Cause:
    assert execution.cause is not None, "only an execution that has ended is recovered from"
    return execution.cause


def _backoff(ctx: JobContext, execution: Execution, planned: PlannedRule) -> timedelta:
    """The rule's own. Without one, the second quick loss in a row waits a second, and each later one twice as long."""
    if (backoff := planned.effective.backoff) is not None:
        return span(backoff)
    ctx.record.quick_losses = streak = ctx.record.quick_losses + _was_quick(ctx, execution)
    if planned.effective.refill:
        # A job that gets on should not wait minutes, but no budget ends its loop either.
        streak = min(streak, max(ctx.spent(planned.index), _LONGEST_STREAK_WITH_PROGRESS))
    return min(timedelta(seconds=2 ** min(streak - 2, 10)), _LONGEST_BACKOFF) if streak > 1 else timedelta()


def _end_streak_unless_quick(ctx: JobContext, execution: Execution) -> None:
    """An execution that lasted ends a crash loop, whichever rule covers its loss."""
    if not _was_quick(ctx, execution):
        ctx.record.quick_losses = 0


def _was_quick(ctx: JobContext, execution: Execution) -> bool:
    ended_at = execution.ended_at or ctx.now
    return ended_at - (execution.opened_at or ended_at) < QUICK_LOSS


def _node_of_each_rank(ctx: JobContext, execution: Execution) -> list[str]:
    objects = (obj for obj in ctx.objects_of(execution).objects if not obj.delegates)
    nodes = {rank: node for obj in objects for rank, node in enumerate(obj.nodes, obj.rank or 0)}
    return [nodes.get(rank, "") for rank in range(ctx.resolved.nodes)]


def _native_rule(ctx: JobContext, plan: Plan, cause: Cause, exit_code: int | None) -> PlannedRule | None:
    planned = rules.covering(plan, cause, exit_code)
    return planned if planned and planned.enforcer == "backend" and ctx.budget_left(planned) else None


def _charge(ctx: JobContext, planned: PlannedRule) -> None:
    budgets = ctx.record.budgets
    if budget := next((budget for budget in budgets if budget.rule == planned.index), None):
        budget.spent += 1
    else:
        budgets.append(Budget(rule=planned.index, spent=1))
        budgets.sort(key=lambda budget: budget.rule)


def _spend(ctx: JobContext, execution: Execution, planned: PlannedRule, fallback: str | None = None) -> None:
    _charge(ctx, planned)
    refills.note_loss(ctx, execution, planned)
    rule = planned.effective
    what = f"fall back to {fallback}" if fallback else rule.action
    _announce(ctx, execution, f"rule {planned.index} says to {what} ({ctx.spent(planned.index)} of {rule.budget})")


def _announce(ctx: JobContext, execution: Execution, verdict: str) -> None:
    ctx.effects.append(Announce(f"loss:{execution.id}", "Recovering", wording.ending(execution, verdict)))


def fail(ctx: JobContext, execution: Execution, verdict: str) -> None:
    outcome.fail(ctx, cause_of(execution), wording.ending(execution, verdict))


def _hold(ctx: JobContext, execution: Execution, planned: PlannedRule, verdict: str) -> None:
    refills.note_loss(ctx, execution, None)
    _record_hold(ctx, execution.epoch, cause_of(execution), planned, wording.ending(execution, verdict))


def _record_hold(ctx: JobContext, epoch: int, cause: Cause, planned: PlannedRule, what: str) -> None:
    assert planned.effective.hold_for is not None, "the planner requires holdFor"
    instance, lines = f"hold-{epoch}", [what, *outcome.advice(ctx)]
    if ctx.plan.checkpoint == "shared":
        lines.append("The checkpoint is shared: first make sure that the lost execution no longer writes to it.")
    if planned.rule.fall_back and planned.effective != planned.rule and (there := places.next_fallback(ctx.record)):
        lines.append(f"It will then fall back to {there}.")
    lines.append(f"To run it again: {commands.answer(ctx, 'release', instance)}")
    ctx.record.hold = Hold(
        instance=instance,
        cause=cause,
        rule=planned.index,
        deadline=ctx.now + span(planned.effective.hold_for),
        detail="\n".join(lines),
    )
