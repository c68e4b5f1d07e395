"""Plays a drill's cues in turn, and reads what each one led to from the record."""

from collections.abc import Sequence
from typing import Literal, assert_never

from dispatch_operator.api.model import Model
from dispatch_operator.api.status import Budget, JobStatus
from dispatch_operator.api.units import duration_text
from dispatch_operator.api.vocabulary import Action, Cause, Enforcer, Phase, Result
from dispatch_operator.cli.drill_script import Cue, Ending, Response
from dispatch_operator.cli.drill_stage import Stage
from dispatch_operator.core.job.record import live_execution
from dispatch_operator.core.plan.rules import covering


class Run(Model):
    epoch: int
    memory: str | None = None
    time_limit: str | None = None
    avoided_nodes: int


class Covering(Model):
    index: int
    name: str | None = None
    action: Action
    """As it takes effect."""
    enforcer: Enforcer
    budget: int | None = None
    budget_left: int | None = None


class Held(Model):
    instance: str
    overdue_after: str


class Step(Model):
    given: str
    phase: Phase | None
    epoch: int | None = None
    """That of the execution which ended."""
    rule: Covering | None = None
    action: Literal["resubmit", "restart", "requeue", "hold", "fail"] | None = None
    backoff: str | None = None
    next: Run | None = None
    hold: Held | None = None
    escalations: list[str]
    ignored: str | None = None


class Verdict(Model):
    result: Result
    cause: Cause


class Drill(Model):
    first: Run
    steps: list[Step]
    unplayed: list[str]
    phase: Phase | None
    budgets: list[Budget]
    escalations: list[str]
    outcome: Verdict | None = None


def play(stage: Stage, cues: Sequence[Cue]) -> Drill:
    first, steps = _run(stage), []
    for cue in cues:
        if stage.record.outcome or (stage.record.hold and isinstance(cue, Ending)):
            break
        steps.append(_end(stage, cue) if isinstance(cue, Ending) else _respond(stage, cue))
    record = stage.record
    return Drill(
        first=first,
        steps=steps,
        unplayed=[str(cue) for cue in cues[len(steps) :]],
        phase=record.phase,
        budgets=record.budgets,
        escalations=[escalation.id for escalation in record.escalations],
        outcome=Verdict(result=record.outcome.result, cause=record.outcome.cause) if record.outcome else None,
    )


def _end(stage: Stage, ending: Ending) -> Step:
    before, lost_at = stage.record, stage.now
    assert before.plan is not None, "only a planned job is drilled"
    planned = covering(before.plan, ending.cause, ending.exit_code)
    stage.end(ending, rerun_by_scheduler=planned is not None and planned.enforcer == "backend")
    step = _step(stage, ending, before)
    step.epoch = before.executions[-1].epoch
    if planned:
        rule = planned.effective
        spent = sum(budget.spent for budget in stage.record.budgets if budget.rule == planned.index)
        step.rule = Covering(
            index=planned.index,
            name=rule.name,
            action=rule.action,
            enforcer=planned.enforcer,
            budget=rule.budget,
            budget_left=None if rule.budget is None else rule.budget - spent,
        )
        if step.next and rule.action != "escalate":
            step.action = rule.action
    if stage.now > lost_at:
        step.backoff = duration_text(stage.now - lost_at)
    return step


def _respond(stage: Stage, response: Response) -> Step:
    before, ignored = stage.record, None
    match response:
        case "release" | "give-up":
            stage.answer(response)
            ignored = stage.record.answers[-1].detail
        case "overdue":
            if before.hold:
                stage.wait_until(before.hold.deadline)
            else:
                ignored = "the job is not held"
        case "cancelled":
            stage.cancel()
        case _:
            assert_never(response)
    step = _step(stage, response, before)
    step.ignored = ignored
    return step


def _step(stage: Stage, cue: Cue, before: JobStatus) -> Step:
    record = stage.record
    calls = [escalation.id for escalation in record.escalations if not before.escalation(escalation.id)]
    step = Step(given=str(cue), phase=record.phase, escalations=calls)
    if (execution := live_execution(record)) and execution.epoch != before.executions[-1].epoch:
        step.next = _run(stage)
        if execution.submission != before.executions[-1].submission:
            step.action = "resubmit"
    elif record.hold and not before.hold:
        step.action = "hold"
        step.hold = Held(instance=record.hold.instance, overdue_after=duration_text(record.hold.deadline - stage.now))
    elif record.phase == "Failed":
        step.action = "fail"
    return step


def _run(stage: Stage) -> Run:
    asked = stage.request
    return Run(
        epoch=stage.record.executions[-1].epoch,
        memory=asked.resolved.resources.memory,
        time_limit=asked.resolved.time_limit,
        avoided_nodes=len(asked.avoid_nodes),
    )
