"""Reads a Workload: why Kueue keeps an object waiting, and why it evicted one. The table maps its reasons to causes."""

from dataclasses import dataclass, replace
from datetime import datetime

from dispatch_adapters.kubernetes.conditions import condition_of, time_of
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.port import End, Object
from dispatch_operator.kube.resources import Document

EVICTIONS: dict[str, Cause] = {
    "Preempted": "preempted",
    "FlavorMigration": "preempted",
    "NodeFailures": "node-lost",
    "AdmissionCheck": "no-capacity",
    "PodsReadyTimeout": "launch-failed",  # Or no-capacity, if a rank had no node.
    "DeactivatedDueToMaximumExecutionTimeExceeded": "time-limit",
    "DeactivatedDueToRequeuingLimitExceeded": "no-capacity",
    "DeactivatedDueToAdmissionCheck": "no-capacity",
    # An administrator decided these, so no rule may undo them.
    "Deactivated": "cancelled",
    "ClusterQueueStopped": "cancelled",
    "LocalQueueStopped": "cancelled",
}
"""The cause for each reason of a Workload's Evicted condition. Any other reason gives the cause unknown."""

NO_WORKLOAD = (
    "Kueue has made no Workload for it. If that lasts, check that Kueue runs and manages this kind in this namespace, "
    "and that spec.priority, if set, names a WorkloadPriorityClass"
)


def eviction_end(reason: str, message: str, at: datetime | None, *, all_placed: bool) -> End:
    cause = "no-capacity" if reason == "PodsReadyTimeout" and not all_placed else EVICTIONS.get(reason, "unknown")
    return End(cause, at, f"Kueue stopped it ({reason})" + (f": {message}" if message else ""))


def with_queue_status(found: Object, workload: Document | None, since: datetime | None) -> Object:
    """Adds why an object that Kueue has not started is waiting, and who holds it.

    Setting `placed_at` starts the clock of `launchLimit`. It is left unset only while a Workload really waits in the
    queue, so that any other wait ends at that limit.
    """
    if workload is None:
        return replace(found, placed_at=since, waiting=NO_WORKLOAD)
    signals = WorkloadSignals(workload)
    return replace(
        found,
        placed_at=signals.admitted_at or signals.finished_at,
        waiting=signals.waiting,
        held_by=found.held_by or signals.held_by,
    )


@dataclass(frozen=True)
class WorkloadSignals:
    workload: Document

    @property
    def admitted_at(self) -> datetime | None:
        return None if self._true_since("Evicted") else self._true_since("Admitted")

    @property
    def finished_at(self) -> datetime | None:
        return self._true_since("Finished")

    @property
    def held_by(self) -> str | None:
        deactivated = self.workload["spec"].get("active") is False
        return f"whoever set spec.active to false on Workload {self._name}" if deactivated else None

    @property
    def waiting(self) -> str:
        if self.finished_at:
            return f"Kueue has finished Workload {self._name}: {self._condition('Finished').get('message', '')}"
        if self.admitted_at:
            return "Kueue has admitted it, and has yet to start it"
        why = self._condition("QuotaReserved").get("message") or "not looked at yet"
        if self._true_since("QuotaReserved"):
            checks = (c for c in self.workload["status"].get("admissionChecks", ()) if c["state"] != "Ready")
            why = (
                "; ".join(f"admission check {c['name']} is {c['state']} {c['message']}".strip() for c in checks) or why
            )
        return f"in Kueue's queue {self.workload['spec'].get('queueName')}: {why}"

    def eviction_since(self, since: datetime | None, *, all_placed: bool) -> End | None:
        """The latest eviction. If Kueue has admitted the Workload again, only its counters still give the reason."""
        evicted = self._condition("Evicted")
        at, message = time_of(evicted.get("lastTransitionTime")), evicted.get("message", "")
        if evicted.get("status") == "True":
            return eviction_end(evicted["reason"], message, at, all_placed=all_placed)
        counters = self.workload["status"].get("schedulingStats", {}).get("evictions")
        if not (counters and at) or (since and at < since):
            return None
        reason, underlying = counters[-1]["reason"], counters[-1].get("underlyingCause")
        reason = f"{reason}DueTo{underlying}" if underlying and reason == "Deactivated" else reason
        return eviction_end(reason, message.removeprefix("Previously: "), at, all_placed=all_placed)

    @property
    def _name(self) -> str:
        return str(self.workload["metadata"]["name"])

    def _condition(self, kind: str) -> Document:
        return condition_of(self.workload, kind)

    def _true_since(self, kind: str) -> datetime | None:
        condition = self._condition(kind)
        return time_of(condition["lastTransitionTime"]) if condition.get("status") == "True" else None
