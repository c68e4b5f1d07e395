"""What the planner checks and says about `reasons` and `signatures`."""

from collections.abc import Iterator, Sequence

from dispatch_operator.api.policy import Policy, Rule, Signature
from dispatch_operator.api.reading import nearest
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.diagnosis.signatures import NODE_UNHEALTHY, REASONS
from dispatch_operator.core.plan.limits import stored_size
from dispatch_operator.core.plan.site import Site

# The plan holds the backend's signatures once and each rule three times, and status has to stay under 64 KiB.
MAX_SIGNATURE_BYTES = 8 * 1024
MAX_NARROWING_BYTES = 1024

_FROM_OUTPUT: tuple[Cause, ...] = ("non-zero-exit", "hung", "no-capacity", "launch-failed")
_FROM_A_NODE: tuple[Cause, ...] = (*_FROM_OUTPUT, "node-lost", "preempted", "unknown")


def causes_with(reason: str) -> tuple[Cause, ...]:
    return _FROM_A_NODE if reason == NODE_UNHEALTHY else _FROM_OUTPUT


def known(signatures: Sequence[Signature]) -> list[str]:
    return list(dict.fromkeys([*(signature.reason for signature in signatures), *REASONS]))


def problems(policy: Policy, backend_signatures: Sequence[Signature]) -> Iterator[str]:
    choices, size = known([*policy.signatures, *backend_signatures]), 0
    for index, rule in enumerate(policy.rules):
        if not rule.reasons:
            continue
        field = f"spec.policy.rules[{index}].reasons"
        for problem in _rule_problems(rule, rule.reasons, choices):
            yield f"{field}: {problem}"
        size += stored_size([*rule.reasons, *(rule.exit_codes or ())])
        if size > MAX_NARROWING_BYTES:
            what = f"brings the reasons of all rules, with their exit codes, to {size:,} bytes"
            yield f"{field}: {what}, past the limit of {MAX_NARROWING_BYTES:,}; list fewer, or shorten their names"


def backend_problem(signatures: Sequence[Signature]) -> str | None:
    if (size := stored_size([signature.document() for signature in signatures])) <= MAX_SIGNATURE_BYTES:
        return None
    what = f"take {size:,} bytes in each job's status, past the limit of {MAX_SIGNATURE_BYTES:,}"
    return f"spec.signatures: {what}; remove some, or shorten their hints"


def notes(policy: Policy, site: Site) -> Iterator[str]:
    if policy.has_reasons:
        yield "A matching rule with reasons outranks one without. The backend knows no reasons, so it enforces no rule."
    counts = {"the job": len(policy.signatures), f"backend {site.address.name}": len(site.signatures)}
    if sources := [f"{count} from {source}" for source, count in counts.items() if count]:
        yield f"Signatures are tried in this order: {', '.join(sources)}, the built-in ones."


def _rule_problems(rule: Rule, reasons: Sequence[str], choices: Sequence[str]) -> Iterator[str]:
    for position, reason in enumerate(reasons):
        if reason not in choices:
            problem = f"{reason} is not built in, and no signature of the job or its backend gives it"
            yield f"{problem}; {nearest(reason, choices)}"
        if reason in reasons[:position]:
            yield f"{reason} is listed twice; remove one"
    if not any(cause in causes_with(reason) for cause in rule.causes for reason in reasons):
        problem = f"the rule can never match, as {reasons[0]} comes only with [{' '.join(causes_with(reasons[0]))}]"
        yield f"{problem}; add one of those to causes, or remove reasons"
