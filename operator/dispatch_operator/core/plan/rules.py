"""Which rule covers which cause, and what a rule comes to."""

from dispatch_operator.api.job import Checkpoint, JobSpec
from dispatch_operator.api.plan import Plan, PlannedRule
from dispatch_operator.api.policy import Rule
from dispatch_operator.api.vocabulary import RERUNS, Cause

SHARED_CHECKPOINT_HOLD = "24h"
_ALWAYS_POSSIBLE: tuple[Cause, ...] = (
    "preempted",
    "node-lost",
    "out-of-memory",
    "time-limit",
    "non-zero-exit",
    "launch-failed",
    "no-capacity",
    "requeued",
    "unknown",
)


def effective(rule: Rule, checkpoint: Checkpoint | None) -> Rule:
    """An execution believed lost may still be writing to a shared checkpoint, so a person must look first."""
    if rule.action not in RERUNS or checkpoint is None or checkpoint.mode != "shared":
        return rule
    return Rule(
        name=rule.name,
        causes=rule.causes,
        exit_codes=rule.exit_codes,
        reasons=rule.reasons,
        action="hold",
        hold_for=SHARED_CHECKPOINT_HOLD,
    )


def uncovered(spec: JobSpec) -> list[Cause]:
    possible: list[Cause] = [*_ALWAYS_POSSIBLE, "hung"] if spec.hang_timeout else [*_ALWAYS_POSSIBLE]
    return [cause for cause in possible if not any(_wholly_covers(rule, cause) for rule in spec.policy.rules)]


def covering(plan: Plan, cause: Cause, exit_code: int | None, reason: str | None = None) -> PlannedRule | None:
    """The narrowest rule that matches. Reasons count for more than exit codes."""
    matching = [planned for planned in plan.rules if _matches(planned.rule, cause, exit_code, reason)]
    return max(matching, key=lambda it: (bool(it.rule.reasons), _needs_exit_code(it.rule, cause)), default=None)


def _matches(rule: Rule, cause: Cause, exit_code: int | None, reason: str | None) -> bool:
    if _needs_exit_code(rule, cause) and exit_code not in (rule.exit_codes or ()):
        return False
    return cause in rule.causes and (not rule.reasons or reason in rule.reasons)


def _wholly_covers(rule: Rule, cause: Cause) -> bool:
    return cause in rule.causes and not rule.reasons and not _needs_exit_code(rule, cause)


def _needs_exit_code(rule: Rule, cause: Cause) -> bool:
    return cause == "non-zero-exit" and bool(rule.exit_codes)
