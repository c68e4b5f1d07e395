"""`status.plan` and `status.refusal`: what the planner decided before anything ran."""

from typing import Any, Literal, Self

from pydantic import Field

from dispatch_operator.api.job import Gang, Resources
from dispatch_operator.api.model import Model
from dispatch_operator.api.policy import Rule, Signature
from dispatch_operator.api.vocabulary import Capability, Cause, Enforcer, RefusalClass, Unmatched


class Refusal(Model):
    kind: RefusalClass = Field(validation_alias="class", serialization_alias="class")
    """Invalid: the spec is wrong. Unsupported: the backend cannot do it. Rejected: nobody enforces it."""
    step: int
    """The planning step that refused, from 1 to 8."""
    message: str
    """What is wrong, and what to change."""


class PlannedRule(Model):
    index: int
    """The rule's number."""
    rule: Rule
    """The rule as written."""
    effective: Rule
    """The rule as it takes effect. It differs only with a shared checkpoint."""
    enforcer: Enforcer
    """Who carries the rule out."""


class Address(Model):
    name: str
    """The backend's name."""
    adapter: str
    """Its adapter."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Its settings when the job was submitted."""
    outside: bool = False
    """Whether its objects are outside Kubernetes, so that deleting the job has to wait for them."""

    def shares_scheduler(self, other: "Address") -> bool:
        """Whether the names of nodes and queues mean the same on both."""
        return not (self.outside or other.outside) or (self.adapter, self.settings) == (other.adapter, other.settings)


class Resolved(Model):
    backend: Address
    """Where the job is submitted. Editing a DispatchBackend does not change it."""
    nodes: int
    """The number of ranks."""
    array: bool = False
    """Whether they are independent."""
    report: bool = False
    """Whether they leave reports."""
    resources: Resources = Resources()
    """What each rank of the first submission gets."""
    queue: str | None = None
    """The scheduler's queue."""
    time_limit: str | None = None
    """The first submission's time limit."""
    queue_limit: str | None = None
    """How long a rank may wait for a node."""
    launch_limit: str
    """How long a rank that has a node may take to start."""
    node_lost_after: str
    """How long a rank's node may be not Ready."""
    node_silent_after: str | None = None
    """How long a rank's node may go without renewing its Lease."""
    hang_timeout: str | None = None
    """How long all ranks may show no sign of life."""
    max_retries: int
    """How many attempts may follow a submission's first."""
    first_wait: str
    """The wait before the first retry."""
    factor: float
    """What each wait is multiplied by."""
    max_wait: str | None = None
    """The longest wait."""
    unresolved_age: str
    """How long an attempt that got no answer is looked for."""
    cleanup_deadline: str
    """How long the finished job may stay unsettled."""
    gang: Gang | None = None
    """Present if the ranks wait at a barrier until each has a node."""
    signatures: list[Signature] = Field(default_factory=list)
    """The backend's signatures when the job was submitted."""


class PlannedFallback(Model):
    name: str
    """The fallback's name."""
    left_behind: list[str] = Field(default_factory=list)
    """The fields of the spec that its backend cannot read."""
    enforcers: list[Enforcer] = Field(default_factory=list)
    """Who carries out each rule there."""
    unverified: list[Capability] = Field(default_factory=list)
    """Capabilities that the job relies on and its backend cannot confirm."""
    unverified_rules: list[int] = Field(default_factory=list)
    """Rules taken on trust there."""
    identity_weakened: str | None = None
    """Why two runs there could share one DISPATCH_ATTEMPT. Absent when they cannot."""
    resolved: Resolved
    """The settings that the job runs with there. A backend's signatures stand only where the plan first names it."""


class Plan(Model):
    summary: list[str]
    """The plan in sentences."""
    rules: list[PlannedRule]
    """Each rule, and who enforces it."""
    uncovered: list[Cause]
    """The causes that no rule wholly covers. They fail the job."""
    checkpoint: Literal["isolated", "shared", "none"]
    """How checkpoints are kept."""
    unmatched: Unmatched
    """What becomes of an attempt that stays unresolved."""
    unverified: list[Capability] = Field(default_factory=list)
    """Capabilities that the job relies on and the backend cannot confirm."""
    unverified_rules: list[int] = Field(default_factory=list)
    """Rules taken on trust through acceptUnverified."""
    identity_weakened: str | None = None
    """Why two runs could share one DISPATCH_ATTEMPT. Absent when they cannot."""
    resolved: Resolved
    """The settings that the job starts with, with every default filled in."""
    fallbacks: list[PlannedFallback] = Field(default_factory=list)
    """What differs at each fallback."""

    _unknown_field: str | None = None

    @property
    def addresses(self) -> list[Address]:
        """The spec's backend, and then each fallback's."""
        return [one.backend for one in self._all_resolved]

    @property
    def _all_resolved(self) -> list[Resolved]:
        return [self.resolved, *(fallback.resolved for fallback in self.fallbacks)]

    def fallback(self, name: str) -> PlannedFallback:
        return next(fallback for fallback in self.fallbacks if fallback.name == name)

    def at(self, fallback: str | None) -> Self:
        """The plan as it holds at this fallback. Its summary stays that of the whole plan."""
        if fallback is None:
            return self
        there = self.fallback(fallback)
        first = next(one for one in self._all_resolved if one.backend.name == there.resolved.backend.name)
        rules = zip(self.rules, there.enforcers, strict=True)
        return self.model_copy(
            update={
                "rules": [rule.model_copy(update={"enforcer": enforcer}) for rule, enforcer in rules],
                "unverified": there.unverified,
                "unverified_rules": there.unverified_rules,
                "identity_weakened": there.identity_weakened,
                "resolved": there.resolved.model_copy(update={"signatures": first.signatures}),
                "fallbacks": [],
            }
        )

    @property
    def unknown_field(self) -> str | None:
        """The path of a field in the stored plan that this release does not know. It is not itself stored."""
        return self._unknown_field

    @unknown_field.setter
    def unknown_field(self, path: str) -> None:
        self._unknown_field = path
