"""`backoffLimit`, `restartPolicy` and `podFailurePolicy` as rules."""

from collections.abc import Iterator, Sequence
from typing import Literal

from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.kube.resources import Document

DEFAULT_BACKOFF_LIMIT = 6
MAX_BUDGET = 10_000
ENDLESS = 100
"""Stands for "no limit", as every rule needs a budget."""
DISRUPTIONS = ("preempted", "node-lost")
FAILURES = (*DISRUPTIONS, "out-of-memory", "non-zero-exit", "unknown")
_CODES = range(1, 256)
_KILLED = 137
_MAX_CODES = 64

_Verdict = Literal["Count", "Ignore", "FailJob"]
_VERDICTS: dict[str, _Verdict] = {"Count": "Count", "Ignore": "Ignore", "FailJob": "FailJob", "FailIndex": "FailJob"}


def rerun(causes: Sequence[str], budget: int, action: str = "resubmit") -> list[Document]:
    return [{"causes": list(causes), "action": action, "budget": budget, "backoff": "10s"}] if budget else []


def narrowed(rule: Document, codes: Sequence[int]) -> Iterator[Document]:
    """As many rules as it takes to name these codes. The first keeps the other causes."""
    for start in range(0, len(codes), _MAX_CODES):
        causes = ["non-zero-exit"] if start else rule["causes"]
        yield {"causes": causes, "exitCodes": list(codes[start : start + _MAX_CODES])} | rule | {"causes": causes}


def by_policy(policy: Field, main: str, budget: int, *, batch: bool) -> list[Document]:
    """Each cause and exit code gets the verdict of the first rule that matches it, as in Kubernetes."""
    codes, causes = _verdicts(policy, main, batch=batch)
    by_code = [codes.get(code, "Count") for code in _CODES]
    usual = max(dict.fromkeys(by_code), key=by_code.count)
    causes |= {"out-of-memory": by_code[_KILLED - 1]}
    rules: list[Document] = []
    for verdict, times in (("FailJob", 0), ("Ignore", ENDLESS), ("Count", budget)):
        own = [] if batch else [code for code, found in zip(_CODES, by_code, strict=True) if found == verdict]
        covered = [c for c in FAILURES if (own if c == "non-zero-exit" else causes.get(c, "Count") == verdict)]
        if covered and (times or codes or verdict == "FailJob"):
            rule = rerun(covered, times)[0] if times else {"causes": covered, "action": "escalate"}
            rules += narrowed(rule, own) if own and verdict != usual else [rule]
    return rules


def _verdicts(policy: Field, main: str, *, batch: bool) -> tuple[dict[int, _Verdict], dict[str, _Verdict]]:
    codes: dict[int, _Verdict] = {}
    causes: dict[str, _Verdict] = {}
    for rule in policy["rules"].items():
        if (verdict := _VERDICTS.get(rule["action"].text())) is None:
            raise rule["action"].fault(f"must be one of {', '.join(_VERDICTS)}")
        if exits := rule["onExitCodes"]:
            if batch or exits["containerName"].text(main) != main:
                rule.drop("a task is retried whatever its exit code" if batch else "only main's exit code counts")
                continue
            if (operator := exits["operator"].text()) not in ("In", "NotIn"):
                raise exits["operator"].fault("must be In or NotIn")
            values = {value.count() for value in exits["values"].items()}
            codes = {code: verdict for code in _CODES if (code in values) == (operator == "In")} | codes
        for condition in rule["onPodConditions"].items():
            if (condition["type"].text(), condition["status"].text("True")) == ("DisruptionTarget", "True"):
                causes = dict.fromkeys(DISRUPTIONS, verdict) | causes
            else:
                condition.drop("of a pod's conditions, only DisruptionTarget is a cause")
        if verdict == "Ignore":
            rule["action"].change(f"every rule needs a budget, so Ignore runs it again at most {ENDLESS} times")
        elif verdict == "FailJob" and batch:
            rule["action"].change("fails only that task; the others go on")
    return codes, causes
