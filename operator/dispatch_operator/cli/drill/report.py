"""Applies a drill's events in turn, and reports what each one led to. The models are the format of `-o json`."""

from collections.abc import Sequence
from typing import Literal, assert_never

from dispatch_operator.api.job import Fallback
from dispatch_operator.api.model import Model
from dispatch_operator.api.plan import Plan, PlannedRule
from dispatch_operator.api.status import Budget, JobStatus
from dispatch_operator.api.units import duration_text
from dispatch_operator.api.vocabulary import Action, Cause, Enforcer, Phase, Result
from dispatch_operator.cli.drill.events import (
    NODE_SILENT,
    PARTLY_PLACED,
    DrillEvent,
    ExecutionEnd,
    PersonAction,
    Publish,
)
from dispatch_operator.cli.drill.simulation import Simulation
from dispatch_operator.core.job.record import live_execution
from dispatch_operator.core.job.recover.refills import highest_step
from dispatch_operator.core.plan.fallbacks import cleared_fields, own_fields
from dispatch_operator.core.plan.rules import covering


class ExecutionSummary(Model):
    epoch: int
    memory: str | None = None
    time_limit: str | None = None
    avoided_nodes: int
    backend: str | None = None
    """This and the fields below are given only for a job with fallbacks."""
    fallback: str | None = None
    queue: str | None = None
    cpu: str | None = None
    gpus: int | None = None
    gpu_resource: str | None = None


class RuleSummary(Model):
    index: int
    name: str | None = None
    reasons: list[str] | None = None
    action: Action
    """The action that takes effect. With a shared checkpoint it may differ from the one that was written."""
    enforcer: Enforcer
    budget: int | None = None
    budget_left: int | None = None
    """What the loss left of it, before any move renewed it."""
    refill: str | None = None


class MoveSummary(Model):
    fallback: str
    backend: str
    by: Literal["fallBack", "whenSpent"]
    """The field of the rule that made it."""
    replaced: list[str]
    """The fields of the spec that the fallback has its own values for, but for the backend."""
    left_behind: list[str]
    enforcers: list[Enforcer]
    """Who carries out each rule there."""
    renewed: list[int]
    """The rules that have their budgets anew."""
    last: bool


class HoldSummary(Model):
    instance: str
    overdue_after: str


class Step(Model):
    given: str
    phase: Phase | None
    epoch: int | None = None
    """The epoch of the execution that ended."""
    after: str | None = None
    """For partly-placed and node-silent: how long it lasted before something came of it."""
    cause: Cause | None = None
    """For those two: the cause with which it ended the execution, if it did."""
    reason: str | None = None
    """The reason that the execution got."""
    published: int | None = None
    """For published: the step."""
    refilled: list[int] | None = None
    """For published: the rules whose budgets it refilled."""
    rule: RuleSummary | None = None
    action: Literal["resubmit", "restart", "requeue", "hold", "fail", "give-back"] | None = None
    backoff: str | None = None
    next: ExecutionSummary | None = None
    hold: HoldSummary | None = None
    escalations: list[str]
    ignored: str | None = None
    move: MoveSummary | None = None
    no_fallback_left: bool | None = None
    """True if the rule would have moved the job, but it is at its last fallback."""


class OutcomeSummary(Model):
    result: Result
    cause: Cause


class ExpirySummary(Model):
    after: str
    postponed_by: str | None = None


class Drill(Model):
    first: ExecutionSummary
    steps: list[Step]
    unplayed: list[str]
    phase: Phase | None
    budgets: list[Budget]
    escalations: list[str]
    outcome: OutcomeSummary | None = None
    expiry: ExpirySummary | None = None


def run_drill(simulation: Simulation, events: Sequence[DrillEvent]) -> Drill:
    first, steps = _current_execution(simulation), []
    for event in events:
        if simulation.record.outcome:
            break
        match event:
            case "release" | "give-up" | "overdue" | "cancelled":
                steps.append(_apply_person_action(simulation, event))
            case _ if simulation.record.hold:
                break
            case ExecutionEnd():
                steps.append(_end_execution(simulation, event))
            case Publish():
                steps.append(_publish(simulation, event))
            case "partly-placed":
                steps.append(_place_partly(simulation))
            case "node-silent":
                steps.append(_silence_node(simulation))
            case _:
                assert_never(event)
    record, ttl = simulation.record, simulation.ttl
    return Drill(
        first=first,
        steps=steps,
        unplayed=[str(event) for event in events[len(steps) :]],
        phase=record.phase,
        budgets=record.budgets,
        escalations=[escalation.id for escalation in record.escalations],
        outcome=OutcomeSummary(result=record.outcome.result, cause=record.outcome.cause) if record.outcome else None,
        expiry=ExpirySummary(after=ttl, postponed_by=record.expiry.postponed_by) if record.expiry and ttl else None,
    )


def _end_execution(simulation: Simulation, end: ExecutionEnd) -> Step:
    before, plan = simulation.record, _plan_here(simulation.record)
    planned = covering(plan, end.cause, end.exit_code, end.reason)
    lost_at = simulation.end(end, rerun_by_scheduler=planned is not None and planned.enforcer == "backend")
    step = _step_since(simulation, end, before)
    step.reason = next(e.reason for e in simulation.record.executions if e.id == before.executions[-1].id)
    if step.reason != end.reason:
        step.ignored = f"this job does not get the reason {end.reason} that way, and has {step.reason or 'none'}"
    _add_loss(step, simulation, before, covering(plan, end.cause, end.exit_code, step.reason))
    if simulation.now > lost_at:
        step.backoff = duration_text(simulation.now - lost_at)
    return step


def _publish(simulation: Simulation, event: Publish) -> Step:
    before = simulation.record
    if _plan_here(before).checkpoint != "isolated":
        return Step(given=str(event), phase=before.phase, escalations=[], ignored="the job has no isolated checkpoint")
    number = (highest_step(before) or 0) + 1 if event.step is None else event.step
    simulation.publish(number)
    step = _step_since(simulation, event, before)
    budgets = zip(before.budgets, simulation.record.budgets, strict=True)
    step.published, step.refilled = number, [new.rule for old, new in budgets if new.spent < old.spent]
    return step


def _silence_node(simulation: Simulation) -> Step:
    before, began = simulation.record, simulation.now
    if not simulation.request.resolved.node_silent_after:
        why = "without nodeSilentAfter in force, nothing happens until the node is not Ready; try node-lost"
        return Step(given=NODE_SILENT, phase=before.phase, escalations=[], ignored=why)
    lost_at = simulation.silence_node()
    step = _step_since(simulation, NODE_SILENT, before)
    step.after, step.cause = duration_text(lost_at - began), "node-lost"
    _add_loss(step, simulation, before, covering(_plan_here(before), "node-lost", None))
    if simulation.now > lost_at:
        step.backoff = duration_text(simulation.now - lost_at)
    return step


def _place_partly(simulation: Simulation) -> Step:
    before, began, resolved = simulation.record, simulation.now, simulation.request.resolved
    if resolved.nodes == 1 or resolved.array or resolved.backend.outside:
        why = "the job has no ranks that wait for each other on nodes of this cluster"
        return Step(given=PARTLY_PLACED, phase=before.phase, escalations=[], ignored=why)
    placed_for = simulation.place_partly() - began
    step = _step_since(simulation, PARTLY_PLACED, before)
    step.after = duration_text(placed_for)
    execution = next((e for e in simulation.record.executions if e.id == before.executions[-1].id), None)
    if execution is None:
        step.action = "give-back"
    elif execution.cause:
        step.cause = execution.cause
        _add_loss(step, simulation, before, covering(_plan_here(before), execution.cause, None))
    return step


def _add_loss(step: Step, simulation: Simulation, before: JobStatus, planned: PlannedRule | None) -> None:
    step.epoch = before.executions[-1].epoch
    if planned is None:
        return
    rule, spent = planned.effective, _spent(simulation.record, planned)
    was_spent = _spent(before, planned) == rule.budget
    if step.move:
        # The move may have renewed the budget, so the record no longer shows what the loss took.
        spent = _spent(before, planned) + (not was_spent)
        step.move.by = "whenSpent" if was_spent else "fallBack"
    elif before.moves and (rule.when_spent == "fall-back" if was_spent else rule.fall_back):
        step.no_fallback_left = planned.enforcer != "nobody" or None
    step.rule = RuleSummary(
        index=planned.index,
        name=rule.name,
        reasons=rule.reasons,
        action=rule.action,
        enforcer=planned.enforcer,
        budget=rule.budget,
        budget_left=None if rule.budget is None else rule.budget - spent,
        refill=rule.refill,
    )
    if step.next and not step.move and rule.action != "escalate":
        step.action = rule.action


def _spent(record: JobStatus, planned: PlannedRule) -> int:
    return sum(budget.spent for budget in record.budgets if budget.rule == planned.index)


def _plan_here(record: JobStatus) -> Plan:
    """As it holds where the job is now."""
    assert record.plan is not None, "only a planned job is drilled"
    return record.plan.at(record.submissions[-1].fallback)


def _apply_person_action(simulation: Simulation, action: PersonAction) -> Step:
    before, ignored = simulation.record, None
    match action:
        case "release" | "give-up":
            simulation.answer(action)
            ignored = simulation.record.answers[-1].detail
        case "overdue":
            if before.hold:
                simulation.wait_until(before.hold.deadline)
            else:
                ignored = "the job is not held"
        case "cancelled":
            simulation.cancel()
        case _:
            assert_never(action)
    step = _step_since(simulation, action, before)
    step.ignored = ignored
    return step


def _step_since(simulation: Simulation, event: DrillEvent, before: JobStatus) -> Step:
    record = simulation.record
    raised = [escalation.id for escalation in record.escalations if not before.escalation(escalation.id)]
    step = Step(given=str(event), phase=record.phase, escalations=raised)
    if (execution := live_execution(record)) and execution.epoch != before.executions[-1].epoch:
        step.next = _current_execution(simulation)
        if execution.submission != before.executions[-1].submission:
            step.action = "resubmit"
        if record.plan and len(record.moves) > len(before.moves):
            step.move = _move_to(record.plan, simulation.request.spec.fallbacks[len(before.moves)])
    elif record.hold and not before.hold:
        step.action = "hold"
        step.hold = HoldSummary(
            instance=record.hold.instance, overdue_after=duration_text(record.hold.deadline - simulation.now)
        )
    elif record.phase == "Failed":
        step.action = "fail"
    return step


def _move_to(plan: Plan, fallback: Fallback) -> MoveSummary:
    there = plan.fallback(fallback.name)
    return MoveSummary(
        fallback=fallback.name,
        backend=there.resolved.backend.name,
        by="fallBack",
        replaced=own_fields(fallback),
        left_behind=[*there.left_behind, *cleared_fields(fallback)],
        enforcers=there.enforcers,
        renewed=[planned.index for planned in plan.rules if planned.effective.when_spent == "fall-back"],
        last=there is plan.fallbacks[-1],
    )


def _current_execution(simulation: Simulation) -> ExecutionSummary:
    asked, record, resources = simulation.request, simulation.record, simulation.request.resolved.resources
    summary = ExecutionSummary(
        epoch=record.executions[-1].epoch,
        memory=resources.memory,
        time_limit=asked.resolved.time_limit,
        avoided_nodes=len(asked.avoid_nodes),
    )
    if record.plan and record.plan.fallbacks:
        summary.backend, summary.fallback = asked.resolved.backend.name, record.submissions[-1].fallback
        summary.queue, summary.cpu = asked.resolved.queue, resources.cpu
        summary.gpus, summary.gpu_resource = resources.gpus, resources.gpu_resource
    return summary
