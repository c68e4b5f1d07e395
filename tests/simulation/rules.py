"""What a job's spec says must follow a loss. It is written from the manual, and shares no logic with the operator."""

import math
from dataclasses import dataclass, replace
from datetime import timedelta
from fractions import Fraction

from dispatch_operator.api.units import MEBIBYTE, amount, span

RERUNS = ("resubmit", "restart", "requeue")


def rule_for(spec, cause, exit_code, reason=None):
    """The number of the rule that covers the loss. Those that name its reason are first, then those with its code."""
    rules = [(index, rule) for index, rule in enumerate(spec["policy"]["rules"]) if cause in rule["causes"]]
    if cause == "non-zero-exit":
        by_code = [(index, rule) for index, rule in rules if exit_code in rule.get("exitCodes", ())]
        rules = by_code + [(index, rule) for index, rule in rules if "exitCodes" not in rule]
    by_reason = [index for index, rule in rules if reason in rule.get("reasons", ())]
    return next(iter(by_reason or [index for index, rule in rules if "reasons" not in rule]), None)


def may_be_left_to_the_scheduler(spec):
    return not (shares_checkpoint(spec) or any(rule.keys() & {"reasons", "refill"} for rule in spec["policy"]["rules"]))


def outranking(spec, cause):
    """The causes that take this one's place if they show while the ranks are stopped."""
    if cause == "non-zero-exit":
        return "node-lost", "preempted", "out-of-memory"
    return ("out-of-memory",) if cause == "hung" or (cause == "time-limit" and limits_memory(spec)) else ()


def limits_memory(spec):
    return "memory" in spec.get("resources", ())


def node_lost_after(spec):
    return min(span(spec[name]) for name in ("nodeLostAfter", "nodeSilentAfter") if name in spec)


def shares_checkpoint(spec):
    return spec.get("checkpoint", {}).get("mode") == "shared"


def is_fenced(spec):
    return spec.get("checkpoint", {}).get("mode") == "isolated"


def is_renewed(rule):
    """Whether the rule has its budget anew at each fallback."""
    return rule.get("whenSpent") == "fall-back"


def action_owed(job, index, spent):
    """A rerun, `fall-back`, `hold` or `fail`: what must follow a loss, if its rule has acted `spent` times.

    `fall-back` is the move that a spent budget leads to. A rule with `fallBack` moves the job as it resubmits.
    """
    policy, offer = job.spec["policy"], job.destination.offer
    if index is None or not (index in offer or policy.get("supervisor", True)):
        return "fail"
    rule = policy["rules"][index]
    if rule["action"] not in RERUNS:
        return "hold" if rule["action"] == "hold" else "fail"
    if shares_checkpoint(job.spec):
        return "hold"
    if spent >= rule["budget"]:
        return "fail" if is_renewed(rule) and not job.following else rule.get("whenSpent", "fail")
    # The operator does not stand in for a scheduler that offered to enforce the rule and then did not.
    return "fail" if index in offer else rule["action"]


def hold_time(spec, rule):
    return span("24h" if shares_checkpoint(spec) and rule["action"] in RERUNS else rule["holdFor"])


def retry_wait(spec, retries):
    submit = spec["submit"]
    wait = span(submit["firstWait"]) * submit["factor"] ** retries
    return min(wait, span(submit["maxWait"])) if "maxWait" in submit else wait


def default_backoff(quick_losses):
    """0, 1s, 2s and so on, after that many losses in a row that each came within a minute."""
    return timedelta(seconds=min(2 ** (quick_losses - 2), 300) if quick_losses > 1 else 0)


def gang_timeout(spec):
    return span(spec["gang"]["timeout"]) if "gang" in spec and spec["nodes"] > 1 else None


def most_jitter(wait):
    return max(wait / 2, timedelta(seconds=1))


@dataclass(frozen=True)
class Allocation:
    """What a submission must ask the scheduler for."""

    memory: int | None
    time_limit: timedelta | None
    avoid_nodes: frozenset = frozenset()

    @classmethod
    def first(cls, spec):
        memory = int(amount(spec["resources"]["memory"])) if limits_memory(spec) else None
        return cls(memory, span(spec["timeLimit"]) if "timeLimit" in spec else None)

    @classmethod
    def asked_in(cls, request):
        memory, limit = request.resolved.resources.memory, request.resolved.time_limit
        return cls(memory and int(amount(memory)), limit and span(limit), frozenset(request.avoid_nodes))

    def after(self, rule, node):
        """The next submission's, when `rule` resubmits after a loss that began on `node`. Nothing ever shrinks."""
        result, grow = self, rule.get("grow", {})
        if rule.get("avoidNodes") and node:
            result = replace(result, avoid_nodes=self.avoid_nodes | {node})
        if growth := grow.get("memory"):
            grown = math.ceil(Fraction(self.memory * (100 + growth["percent"]), 100 * MEBIBYTE)) * MEBIBYTE
            result = replace(result, memory=max(self.memory, min(grown, int(amount(growth["upTo"])))))
        if growth := grow.get("timeLimit"):
            grown = self.time_limit * (100 + growth["percent"]) / 100
            result = replace(result, time_limit=max(self.time_limit, min(grown, span(growth["upTo"]))))
        return result

    def moved(self, origin, destination):
        """What was grown is kept, unless the fallback states another value. Nodes stay with their scheduler."""
        before, given = Allocation.first(origin.spec), Allocation.first(destination.spec)
        return replace(
            self,
            memory=self.memory if given.memory == before.memory else given.memory,
            time_limit=self.time_limit if given.time_limit == before.time_limit else given.time_limit,
            avoid_nodes=self.avoid_nodes if destination.scheduler is origin.scheduler else frozenset(),
        )

    def matches(self, other):
        """A time limit is written to the millisecond, so each growth may round it."""
        limits = self.time_limit or timedelta(), other.time_limit or timedelta()
        close = abs(limits[0] - limits[1]) <= limits[0] / 10_000
        return close and (self.memory, self.avoid_nodes) == (other.memory, other.avoid_nodes)
