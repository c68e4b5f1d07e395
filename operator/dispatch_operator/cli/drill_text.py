"""A drill in sentences."""

from collections.abc import Iterator

from dispatch_operator.cli.drill_play import Covering, Drill, Run, Step
from dispatch_operator.cli.terminal import say

_ENFORCERS = {"backend": "the backend", "supervisor": "the supervisor", "nobody": "nobody"}


def tell(subject: str, drill: Drill) -> None:
    run = drill.first
    say(f"{subject} starts as {_run(run, None)}")
    for step in drill.steps:
        say(f"Epoch {step.epoch} ends with {step.given}" if step.epoch else f"Then {step.given}", indent=2)
        for sentence in _sentences(step, run):
            say(sentence, indent=4)
        run = step.next or run
    if drill.outcome:
        cause = f", with {drill.outcome.cause}" if drill.outcome.result == "failed" else ""
        say(f"Outcome: {drill.outcome.result}{cause}", indent=2)
    elif drill.phase == "Held":
        say("No outcome yet: the job is held. Go on with release, overdue or give-up.", indent=2)
    else:
        say(f"No outcome yet: epoch {run.epoch} is running.", indent=2)
    if drill.unplayed:
        say(f"Not played, as the job {'has finished' if drill.outcome else 'is held'}: {' '.join(drill.unplayed)}", 2)


def _sentences(step: Step, last: Run) -> Iterator[str]:
    if step.ignored:
        yield f"Ignored: {step.ignored}."
    if step.rule:
        yield _rule(step.rule, acted=step.action == step.rule.action)
    elif step.epoch and step.action == "fail":
        yield "No rule covers it."
    if step.next:
        wait = f" after a back-off of {step.backoff}" if step.backoff else ""
        where = " on the same nodes" if step.action == "restart" else ""
        yield f"Runs again{where}{wait}, as {_run(step.next, last)}."
    if step.hold:
        yield f"Held as {step.hold.instance}, and a person is told. It is overdue after {step.hold.overdue_after}."
    for escalation in step.escalations:
        yield f"{'Fails, and escalates' if step.action == 'fail' else 'Escalates'} as {escalation}."


def _rule(rule: Covering, *, acted: bool) -> str:
    name = f" ({rule.name})" if rule.name else ""
    says = f"Rule {rule.index}{name} says to {rule.action}, enforced by {_ENFORCERS[rule.enforcer]}."
    if rule.budget is None or rule.enforcer == "nobody":
        return says
    if not acted and not rule.budget_left:
        return f"{says} Its budget of {rule.budget} is already spent."
    return f"{says} Budget left: {rule.budget_left} of {rule.budget}."


def _run(run: Run, last: Run | None) -> str:
    """After the first, only what has changed."""
    parts = [f"epoch {run.epoch}"]
    for what, now, before in (
        ("memory", run.memory, last and last.memory),
        ("time limit", run.time_limit, last and last.time_limit),
    ):
        if now != before:
            parts.append(f"{what} {now} (was {before})" if before else f"{what} {now}")
    if last and run.avoided_nodes != last.avoided_nodes:
        parts.append(f"avoiding {run.avoided_nodes} node{'s' if run.avoided_nodes > 1 else ''}")
    return ", ".join(parts)
