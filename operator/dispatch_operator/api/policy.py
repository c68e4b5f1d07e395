"""`spec.policy`: which failures a job recovers from, and how."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from dispatch_operator.api.model import Input
from dispatch_operator.api.text import Reason, RuleName
from dispatch_operator.api.units import Duration, Limit, Memory
from dispatch_operator.api.vocabulary import Action, Cause, Enforcer, Unmatched

MAX_RULES = 20
MAX_SIGNATURES = 50


def _number_or_name(value: object) -> int | str:
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError("must be a rule's number or its name")
    return value


def _part_of_a_line(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank, so it would match any error; give some words of the error")
    # YAML's block styles end a text with a newline, which is ignored.
    if {"\n", "\r"} & set(text.rstrip("\n")):
        raise ValueError("has a line break, but is looked for in one line at a time; give a part of one line")
    return text


RuleReference = Annotated[
    int | str, PlainValidator(_number_or_name), WithJsonSchema({"x-kubernetes-int-or-string": True})
]


class MemoryGrowth(Input):
    percent: int = Field(ge=1, le=1000)
    """How much to add each time, as a percentage of the last request."""
    up_to: Memory
    """The most that the job will ask for."""


class TimeGrowth(Input):
    percent: int = Field(ge=1, le=1000)
    """How much to add each time, as a percentage of the last limit."""
    up_to: Limit
    """The longest limit that the job will get."""


class Growth(Input):
    memory: MemoryGrowth | None = None
    """Raises resources.memory."""
    time_limit: TimeGrowth | None = None
    """Raises timeLimit."""


class Signature(Input):
    reason: Reason
    """The reason that it gives, a new one or a built-in one."""
    contains: Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_part_of_a_line)]
    """Text to look for in the lines with which a rank failed. It is plain text, not a pattern, and case counts."""
    hint: str | None = Field(None, max_length=300)
    """What to do about it."""


class Rule(Input):
    name: RuleName | None = None
    """A name that the accept lists take in place of the rule's number."""
    causes: list[Cause] = Field(min_length=1, max_length=12)
    """The causes that the rule covers. Only one rule may cover each, apart from rules that exitCodes or reasons narrow.
    None may cover none or cancelled."""
    exit_codes: list[Annotated[int, Field(ge=1, le=255)]] | None = Field(None, min_length=1, max_length=64)
    """Narrows non-zero-exit to these codes. A rule without it takes the codes that no other rule names."""
    reasons: list[Reason] | None = Field(None, min_length=1, max_length=16)
    """Narrows the rule to losses with one of these reasons. It then outranks a rule without reasons."""
    action: Action
    """resubmit: submit anew. restart: run again on the same nodes. requeue: back to the scheduler's queue.
    hold: wait for a person. escalate: fail the job and call a person."""
    budget: int | None = Field(None, ge=1, le=10_000)
    """How often the rule may act. Required on resubmit, restart and requeue."""
    refill: Literal["checkpoint"] | None = None
    """checkpoint: the budget counts only the losses since a step above all earlier ones was published. It needs an
    isolated checkpoint, and is not for batches or arrays."""
    backoff: Duration | None = None
    """How long to wait after the loss before running again. Without it nothing is waited, unless executions keep being
    lost within a minute: the wait then doubles from 1s up to 5m."""
    avoid_nodes: bool = False
    """With resubmit: keep later submissions off the node on which the loss began."""
    grow: Growth | None = None
    """With resubmit: ask for more each time."""
    when_spent: Literal["fail", "hold", "fall-back"] | None = None
    """What follows a loss once the budget is spent. fall-back resubmits at the next of fallbacks, and fails after the
    last; such a rule has its budget anew at each. Default: fail."""
    hold_for: Limit | None = None
    """How long a hold may last before it escalates. Required on hold and with whenSpent: hold."""
    fall_back: bool = False
    """With resubmit: submit at the next of fallbacks. After the last, the job is resubmitted there."""

    @property
    def moves(self) -> bool:
        return self.fall_back or self.when_spent == "fall-back"


class AcceptedRule(Input):
    rule: RuleReference
    """The rule's number or name."""
    enforcer: Enforcer
    """Who is to carry the rule out."""


class Policy(Input):
    supervisor: bool = True
    """Whether the operator may carry out rules. If false, it still submits, records and escalates."""
    unmatched: Unmatched = "presume-absent"
    """What becomes of an attempt that is still unresolved at unresolvedAge: presumed absent, or escalated."""
    rules: list[Rule] = Field(default_factory=list, max_length=MAX_RULES)
    """Rules, numbered from 0. An execution that ends with a cause that none covers fails the job."""
    signatures: list[Signature] = Field(default_factory=list, max_length=MAX_SIGNATURES)
    """Error texts and the reasons that they give. They are tried before the backend's and the built-in ones."""
    accept_unverified: list[AcceptedRule] = Field(default_factory=list, max_length=MAX_RULES)
    """Rules to take on trust where the backend cannot say whether it can perform their action."""
    accept_unenforced: list[RuleReference] = Field(default_factory=list, max_length=MAX_RULES)
    """Rules that may be left with nobody to carry them out. Their causes then fail the job."""

    @property
    def has_reasons(self) -> bool:
        return any(rule.reasons for rule in self.rules)

    @property
    def supervised_for(self) -> Literal["reasons", "refill"] | None:
        """The field that leaves no rule to a scheduler, which knows neither a loss's reason nor the job's progress."""
        if self.has_reasons:
            return "reasons"
        return "refill" if any(rule.refill for rule in self.rules) else None
