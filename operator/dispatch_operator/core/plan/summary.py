"""The plan in sentences, so that `kubectl describe` needs no plugin."""

from collections.abc import Iterator

from dispatch_operator.api.plan import Plan, PlannedRule

_ENFORCED_BY = {
    "backend": "enforced by the backend",
    "supervisor": "enforced by the supervisor",
    "nobody": "enforced by nobody, so its causes fail the job",
}


def summarise(plan: Plan) -> Iterator[str]:
    for planned in plan.rules:
        yield _rule_line(planned, trusted=planned.index in plan.unverified_rules)
    if plan.uncovered:
        partly = any(it.rule.reasons and set(it.rule.causes) & set(plan.uncovered) for it in plan.rules)
        but = ", except for the reasons above" if partly else ""
        yield f"No rule covers [{' '.join(plan.uncovered)}]{but}: each fails the job and calls a person."
    for rule, index in ((it.rule, it.index) for it in plan.rules if it.rule.refill and it.enforcer != "nobody"):
        yield f"Rule {index}'s budget of {rule.budget} counts only the losses since a new highest step was published."
    if any(planned.rule.refill for planned in plan.rules):
        yield "The backend knows no steps, so it enforces no rule."
    if silence := plan.resolved.node_silent_after:
        for_good = any(p.rule.avoid_nodes and "node-lost" in p.rule.causes for p in plan.rules)
        yield (
            f"A node that has not renewed its Lease for {silence} is lost, unless many fell silent together; "
            f"the next submission avoids it {'for good, as avoidNodes says' if for_good else 'until it is back'}."
        )
        if plan.checkpoint == "none":
            yield "Nothing fences the ranks on a silent node: they may still run, and write, beside the next execution."
    if gang := plan.resolved.gang:
        until = f"for {limit} at most" if (limit := plan.resolved.queue_limit) else "with no limit"
        yield (
            f"No rank starts until all {plan.resolved.nodes} have a node. If only some have one after {gang.timeout}, "
            f"they give their nodes back and try again, {until}; that spends no budget."
        )
    if plan.unverified:
        yield f"The backend cannot vouch for [{' '.join(plan.unverified)}]."
    if plan.identity_weakened:
        yield f"Identity is weakened: {plan.identity_weakened}."


def _rule_line(planned: PlannedRule, *, trusted: bool) -> str:
    rule, effective = planned.rule, planned.effective
    words = [f"{planned.index} {rule.action} [{' '.join(rule.causes)}]"]
    if rule.exit_codes:
        words.append(f"on exit code {' or '.join(map(str, rule.exit_codes))}")
    if rule.reasons:
        words.append(f"for the reason {' or '.join(rule.reasons)}")
    if rule.fall_back:
        words.append("at the next fallback")
    if effective != rule:
        words.append(f"takes effect as hold for {effective.hold_for} because the checkpoint is shared,")
    words.append(_ENFORCED_BY[planned.enforcer])
    if trusted:
        words.append("(unverified)")
    return " ".join(words)
