"""`backoffLimit`, `restartPolicy` and `podFailurePolicy` as rules."""

from collections.abc import Iterator, Sequence
from typing import Literal

from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.kube.resources import Document

DEFAULT_BACKOFF_LIMIT = 6
MAX_BUDGET = 10_000
UNLIMITED_BUDGET = 100
"""Stands for "no limit", as every rule needs a budget."""
DISRUPTIONS = ("preempted", "node-lost")
FAILURES = (*DISRUPTIONS, "out-of-memory", "non-zero-exit", "unknown")
_CODES = range(1, 256)
_SIGKILL_CODE = 137
_MAX_CODES = 64

_PolicyAction = Literal["Count", "Ignore", "FailJob"]
_POLICY_ACTIONS: dict[str, _PolicyAction] = {
    "Count": "Count",
    "Ignore": "Ignore",
    "FailJob": "FailJob",
    "FailIndex": "FailJob",
}


def rerun_rules(causes: Sequence[str], budget: int, action: str = "resubmit") -> list[Document]:
    return [{"causes": list(causes), "action": action, "budget": budget, "backoff": "10s"}] if budget else []


def for_exit_codes(rule: Document, codes: Sequence[int]) -> Iterator[Document]:
    """Copies of the rule that cover only these exit codes, 64 at most in each. The first keeps the other causes."""
    for start in range(0, len(codes), _MAX_CODES):
        causes = ["non-zero-exit"] if start else rule["causes"]
        yield {"causes": causes, "exitCodes": list(codes[start : start + _MAX_CODES])} | rule | {"causes": causes}


def from_failure_policy(policy: Field, main: str, budget: int, *, batch: bool) -> list[Document]:
    """Each cause and exit code gets the action of the first rule that matches it, as in Kubernetes."""
    codes, causes = _policy_actions(policy, main, batch=batch)
    by_code = [codes.get(code, "Count") for code in _CODES]
    most_common = max(dict.fromkeys(by_code), key=by_code.count)
    causes |= {"out-of-memory": by_code[_SIGKILL_CODE - 1]}
    rules: list[Document] = []
    for action, times in (("FailJob", 0), ("Ignore", UNLIMITED_BUDGET), ("Count", budget)):
        own = [] if batch else [code for code, found in zip(_CODES, by_code, strict=True) if found == action]
        covered = [c for c in FAILURES if (own if c == "non-zero-exit" else causes.get(c, "Count") == action)]
        if covered and (times or codes or action == "FailJob"):
            rule = rerun_rules(covered, times)[0] if times else {"causes": covered, "action": "escalate"}
            rules += for_exit_codes(rule, own) if own and action != most_common else [rule]
    return rules


def _policy_actions(
    policy: Field, main: str, *, batch: bool
) -> tuple[dict[int, _PolicyAction], dict[str, _PolicyAction]]:
    codes: dict[int, _PolicyAction] = {}
    causes: dict[str, _PolicyAction] = {}
    for rule in policy["rules"].items():
        if (action := _POLICY_ACTIONS.get(rule["action"].text())) is None:
            raise rule["action"].error(f"must be one of {', '.join(_POLICY_ACTIONS)}")
        if exits := rule["onExitCodes"]:
            if batch or exits["containerName"].text(main) != main:
                rule.drop("a task is retried whatever its exit code" if batch else "only main's exit code counts")
                continue
            if (operator := exits["operator"].text()) not in ("In", "NotIn"):
                raise exits["operator"].error("must be In or NotIn")
            values = {value.count() for value in exits["values"].items()}
            codes = {code: action for code in _CODES if (code in values) == (operator == "In")} | codes
        for condition in rule["onPodConditions"].items():
            if (condition["type"].text(), condition["status"].text("True")) == ("DisruptionTarget", "True"):
                causes = dict.fromkeys(DISRUPTIONS, action) | causes
            else:
                condition.drop("of a pod's conditions, only DisruptionTarget is a cause")
        if action == "Ignore":
            rule["action"].change(
                f"every rule needs a budget, so Ignore runs it again at most {UNLIMITED_BUDGET} times"
            )
        elif action == "FailJob" and batch:
            rule["action"].change("fails only that task; the others go on")
    return codes, causes
