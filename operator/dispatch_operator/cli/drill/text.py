"""Prints a drill's report as sentences."""

from collections.abc import Iterator

from dispatch_operator.cli.cells import counted, gpus_text
from dispatch_operator.cli.drill.events import NODE_SILENT
from dispatch_operator.cli.drill.report import Drill, ExecutionSummary, MoveSummary, RuleSummary, Step
from dispatch_operator.cli.terminal import print_text

_ENFORCERS = {"backend": "the backend", "supervisor": "the supervisor", "nobody": "nobody"}


def print_drill(title: str, drill: Drill) -> None:
    execution = drill.first
    print_text(f"{title} starts as {_execution_text(execution, None)}")
    for step in drill.steps:
        print_text(_heading(step), indent=2)
        for sentence in _sentences(step, execution):
            print_text(sentence, indent=4)
        execution = step.next or execution
    if drill.outcome:
        cause = f", with {drill.outcome.cause}" if drill.outcome.result == "failed" else ""
        print_text(f"Outcome: {drill.outcome.result}{cause}", indent=2)
    elif drill.phase == "Held":
        print_text("No outcome yet: the job is held. Go on with release, overdue or give-up.", indent=2)
    else:
        where = f" at fallback {execution.fallback}" if execution.fallback else ""
        print_text(f"No outcome yet: epoch {execution.epoch} is running{where}.", indent=2)
    if expiry := drill.expiry:
        unless = f", but not while {expiry.postponed_by}" if expiry.postponed_by else ""
        print_text(f"It is deleted {expiry.after} after it has settled{unless}.", indent=2)
    if drill.unplayed:
        print_text(
            f"Not played, as the job {'has finished' if drill.outcome else 'is held'}: {' '.join(drill.unplayed)}", 2
        )


def _heading(step: Step) -> str:
    if step.published is not None:
        return f"Step {step.published} is published"
    if step.after:
        ending = f", and epoch {step.epoch} ends with {step.cause}" if step.cause else ""
        what = "A node is silent" if step.given == NODE_SILENT else "Only some ranks have a node"
        return f"{what} for {step.after}{ending}"
    return f"Epoch {step.epoch} ends with {step.given}" if step.epoch else f"Then {step.given}"


def _sentences(step: Step, last: ExecutionSummary) -> Iterator[str]:
    if step.ignored:
        yield f"Ignored: {step.ignored}."
    if step.refilled is not None:
        yield from [f"That refills the budget of rule {rule}." for rule in step.refilled] or ["That refills no budget."]
    if step.rule:
        acted = step.move.by == "fallBack" if step.move else step.action == step.rule.action
        yield _rule_text(step.rule, acted=acted)
    elif step.epoch and step.action == "fail":
        yield "No rule covers it."
    if step.move:
        yield from _move_sentences(step.move)
    elif step.no_fallback_left:
        yield f"No fallback is left after {last.fallback}."
    if step.next and step.action == "give-back":
        yield f"They give their nodes back, which spends no budget. Tries again as epoch {step.next.epoch}."
    elif step.next:
        wait = f" after a back-off of {step.backoff}" if step.backoff else ""
        where = " on the same nodes" if step.action == "restart" else ""
        yield f"Runs again{where}{wait}, as {_execution_text(step.next, last)}."
    if step.hold:
        yield f"Held as {step.hold.instance}, and a person is told. It is overdue after {step.hold.overdue_after}."
    for escalation in step.escalations:
        yield f"{'Fails, and escalates' if step.action == 'fail' else 'Escalates'} as {escalation}."


def _move_sentences(move: MoveSummary) -> Iterator[str]:
    own = f" with its own [{' '.join(move.replaced)}]" if move.replaced else ""
    left = f", and leaves behind [{' '.join(move.left_behind)}]" if move.left_behind else ""
    yield f"Falls back to {move.fallback}{' (the last fallback)' if move.last else ''}{own}{left}."
    for enforcer, name in _ENFORCERS.items():
        rules = [index for index, one in enumerate(move.enforcers) if one == enforcer]
        if rules and enforcer != "supervisor":
            yield f"There {name} enforces {_rules_text(rules)}."
    if move.renewed:
        yield f"That renews the budget of {_rules_text(move.renewed)}."


def _rules_text(indexes: list[int]) -> str:
    return f"{'rules' if indexes[1:] else 'rule'} {', '.join(map(str, indexes))}"


def _rule_text(rule: RuleSummary, *, acted: bool) -> str:
    name = f" ({rule.name})" if rule.name else ""
    reasons = f", for {' or '.join(rule.reasons)}," if rule.reasons else ""
    says = f"Rule {rule.index}{name}{reasons} says to {rule.action}, enforced by {_ENFORCERS[rule.enforcer]}."
    if rule.budget is None or rule.enforcer == "nobody":
        return says
    if not acted and not rule.budget_left:
        return (
            f"{says} Its budget of {rule.budget} is already spent{', with no new step since' if rule.refill else ''}."
        )
    return f"{says} Budget left: {rule.budget_left} of {rule.budget}."


def _execution_text(execution: ExecutionSummary, last: ExecutionSummary | None) -> str:
    """For every execution but the first, it names only what has changed since the last one."""
    parts = [f"epoch {execution.epoch}"]
    earlier = _settings(last) if last else {}
    for what, now in _settings(execution).items():
        if now != (before := earlier.get(what)):
            parts.append(f"{what} {now or 'unset'}" + (f" (was {before})" if before else ""))
    if last and execution.avoided_nodes != last.avoided_nodes:
        parts.append(f"avoiding {counted(execution.avoided_nodes, 'node') if execution.avoided_nodes else 'no node'}")
    return ", ".join(parts)


def _settings(execution: ExecutionSummary) -> dict[str, str | None]:
    return {
        "backend": execution.backend,
        "queue": execution.queue,
        "cpu": execution.cpu,
        "memory": execution.memory,
        "GPUs": gpus_text(execution.gpus, execution.gpu_resource),
        "time limit": execution.time_limit,
    }
