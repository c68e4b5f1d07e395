"""The working state of one batch's decision, with the views of it that several steps share."""

from datetime import datetime

from dispatch_operator.api.batch_status import BatchPlan, BatchStatus, GroupJob, TaskCounts
from dispatch_operator.api.escalation import EscalationKind
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.effects import BatchEffect
from dispatch_operator.core.batch.inputs import Batch, BatchObservation
from dispatch_operator.core.context import Context
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.record import not_understood

_MAX_LISTED_SPANS = 600


class BatchContext(Context[BatchStatus, BatchEffect]):
    seen: BatchObservation

    def __init__(self, batch: Batch, record: BatchStatus, seen: BatchObservation, now: datetime) -> None:
        super().__init__(batch, record, seen, now)
        self.batch = batch
        self.not_understood = not_understood(record.plan, batch.spec) if record.started_at else None
        """What a later release put in the plan or the spec. While there is any, no job is submitted."""
        self.obstacle: str | None = None
        """Why nothing is being submitted, where the record does not show it."""
        self._children = {fingerprint(child.uid): child for child in seen.children}

    @property
    def plan(self) -> BatchPlan:
        assert self.record.plan is not None, "only a planned batch is started"
        return self.record.plan

    @property
    def counts(self) -> TaskCounts:
        assert self.record.tasks is not None, "a planned batch has counts"
        return self.record.tasks

    @property
    def unsettled_jobs(self) -> int:
        recorded = len(self.record.active) + (self.record.submitting is not None)
        return max(recorded, sum(not child.record.is_true("Settled") for child in self.seen.children))

    @property
    def at_pod_limits(self) -> bool:
        return self.plan.jobs_at_once is not None and len(self.record.active) >= self.plan.jobs_at_once

    @property
    def settled(self) -> bool:
        return self.record.outcome is not None and not self.unsettled_jobs

    def child(self, entry: GroupJob) -> ChildJob | None:
        return self._children.get(entry.uid)

    @property
    def listed_failures(self) -> Ranges:
        return Ranges.parse(self.record.failed_indexes) if self.record.failed_indexes else Ranges()

    def list_failures(self, failed: Ranges) -> None:
        kept = Ranges(failed.spans[:_MAX_LISTED_SPANS])
        self.record.failed_indexes = str(kept) or None
        self.record.failed_indexes_cut = len(kept) < self.counts.failed

    def overtake(self, kind: EscalationKind) -> None:
        for escalation in self.record.escalations:
            if escalation.kind == kind and escalation.overtaken_at is None:
                escalation.overtaken_at = self.now
