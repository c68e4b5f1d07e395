"""`refill: checkpoint`: a budget that counts only the losses since a step above all earlier ones was published."""

from datetime import datetime, timedelta

from dispatch_operator.api.history import Execution
from dispatch_operator.api.plan import PlannedRule
from dispatch_operator.api.status import Budget, JobStatus
from dispatch_operator.api.units import span
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.output import progress
from dispatch_operator.core.job.run import losses
from dispatch_operator.core.phases import short_list
from dispatch_operator.core.plan import rules
from dispatch_operator.core.port import Object

_READING_TIME = timedelta(minutes=1)
"""How long after the ranks have stopped their last progress is waited for."""
_BETWEEN_READS = timedelta(seconds=5)


def review(ctx: JobContext, *, undecided: bool) -> None:
    """Counts anew once a higher step is known. `undecided`: no rule has yet acted on the last execution's loss."""
    if (step := highest_step(ctx.record)) is None or ctx.not_understood:
        return
    for budget in ctx.record.budgets:
        planned = ctx.plan.rules[budget.rule]
        counted = budget.checkpoint is not None and step <= budget.checkpoint
        if counted or not (planned.effective.refill and budget.spent):
            continue
        spent = min(budget.spent, _losses_since(ctx, budget, step, undecided=undecided))
        if spent < budget.spent:
            left = f"{spent} of {planned.effective.budget} spent"
            message = f"Step {step} was published, which refills the budget of rule {budget.rule} ({left})."
            ctx.effects.append(Announce(f"refill:{budget.rule}:{step}", "Refilled", message))
        budget.spent, budget.checkpoint, budget.since_start = spent, step, min(budget.since_start or 0, spent)


def note_loss(ctx: JobContext, execution: Execution, charged: PlannedRule | None) -> None:
    """Keeps what a later count needs if the execution has been folded by then."""
    for budget in ctx.record.budgets:
        if ctx.plan.rules[budget.rule].effective.refill:
            earlier = 0 if execution.started_at else budget.since_start or 0
            budget.since_start = earlier + (charged is not None and charged.index == budget.rule)
            budget.checkpoint = highest_step(ctx.record)


def highest_step(record: JobStatus) -> int | None:
    return record.progress.highest_checkpoint if record.progress else None


def may_yet_refill(ctx: JobContext, execution: Execution) -> bool:
    """Whether it is too early to call the budget spent. An evicted job often publishes on TERM, after its loss."""
    if _stopping(ctx, execution):
        return True
    if progress.read_to_end(ctx, execution) or ctx.reached(_stopped_at(ctx, execution) + _READING_TIME):
        return False
    ctx.reached(ctx.now + _BETWEEN_READS)
    return True


def spent_verdict(ctx: JobContext, execution: Execution) -> str:
    """The words that follow "has spent its budget"."""
    step = highest_step(ctx.record)
    since = "with no step published" if step is None else f"since step {step} was published"
    runners = ctx.objects_of(execution).runners
    heard = progress.read_to_end(ctx, execution) and all(progress.has_stopped(obj) for obj in runners if obj.started_at)
    return since if heard else f"{since}, as far as its progress could be read"


def waiting_message(ctx: JobContext) -> str | None:
    """For a loss that no rule has acted on yet."""
    execution = ctx.record.executions[-1]
    planned = _rule_for(ctx, execution)
    if ctx.seen.found is None or not (planned and planned.effective.refill):
        return None
    what = f"Lost to {execution.cause}, and rule {planned.index} has spent its budget unless a new step was published"
    if names := _stopping(ctx, execution):
        return f"{what}; waiting for these to stop: {short_list(names)}."
    return f"{what}; waiting up to a minute to read its last progress."


def _losses_since(ctx: JobContext, budget: Budget, step: int, *, undecided: bool) -> int:
    """A publish that is learnt late still counts from where it happened."""
    executions = ctx.record.executions
    first = next((place for place, execution in enumerate(executions) if execution.checkpoint == step), None)
    if first is None:
        # The execution that published it has been folded.
        return budget.since_start or 0
    covering = (_rule_for(ctx, execution) for execution in executions[first : -1 if undecided else None])
    return sum(planned is not None and planned.index == budget.rule for planned in covering)


def _rule_for(ctx: JobContext, execution: Execution) -> PlannedRule | None:
    # Giving up a wait for nodes because a silent one is back blames no object, and spends no budget.
    if execution.cause == "no-capacity" and execution.object is None:
        return None
    return execution.cause and rules.covering(ctx.plan, execution.cause, execution.exit_code, execution.reason)


def _stopping(ctx: JobContext, execution: Execution) -> list[str]:
    matched = ctx.objects_of(execution)
    deadline = (execution.ended_at or ctx.now) + span(ctx.resolved.cleanup_deadline)
    names = [obj.name for obj in matched.runners if _may_publish(ctx, obj, deadline)]
    if matched.unseen and not ctx.reached(deadline):
        names += (entry.name or f"rank {entry.rank}" for entry in matched.unseen)
    return names


def _may_publish(ctx: JobContext, obj: Object, deadline: datetime) -> bool:
    if obj.started_at is None or progress.has_stopped(obj) or losses.on_lost_node(ctx, obj):
        return False
    # The deadline may have passed while no operator ran, so it counts only once a stop was at least tried.
    untried = not obj.stopping and ctx.seen.trouble is None
    return not ctx.reached(obj.grace_until + losses.KILL_MARGIN if obj.grace_until else deadline) or untried


def _stopped_at(ctx: JobContext, execution: Execution) -> datetime:
    ends = (obj.exited_at or (obj.end.at if obj.end else None) for obj in ctx.objects_of(execution).runners)
    return max(filter(None, (execution.ended_at, execution.stopped_at, *ends)), default=ctx.now)
