"""One run of a batch's decision."""

from datetime import datetime

from dispatch_operator.api.batch_status import BatchPlan, BatchStatus, GroupJob, TaskCounts
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.status import Escalation
from dispatch_operator.core.batch.inputs import Batch, BatchEffect, BatchObservation
from dispatch_operator.core.batch.members import Member
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.turn import Deadlines

_MAX_LISTED_SPANS = 600


class BatchTurn(Deadlines):
    def __init__(self, batch: Batch, record: BatchStatus, seen: BatchObservation, now: datetime) -> None:
        super().__init__(now)
        self.batch = batch
        self.ref = batch.ref
        self.seen = seen
        self.record = BatchStatus.model_validate(record.model_dump(exclude={"plan"}) | {"plan": record.plan})
        self.effects: list[BatchEffect] = []
        self.obstacle: str | None = None
        """Why nothing is being submitted, where the record does not show it."""
        self._members = {fingerprint(member.uid): member for member in seen.members}

    @property
    def plan(self) -> BatchPlan:
        assert self.record.plan is not None, "only a planned batch is started"
        return self.record.plan

    @property
    def counts(self) -> TaskCounts:
        assert self.record.tasks is not None, "a planned batch has counts"
        return self.record.tasks

    def member(self, entry: GroupJob) -> Member | None:
        return self._members.get(entry.uid)

    @property
    def listed_failures(self) -> Ranges:
        return Ranges.parse(self.record.failed_indexes) if self.record.failed_indexes else Ranges()

    def list_failures(self, failed: Ranges) -> None:
        kept = Ranges(failed.spans[:_MAX_LISTED_SPANS])
        self.record.failed_indexes = str(kept) or None
        self.record.failed_indexes_cut = len(kept) < self.counts.failed

    def unused_id(self, stem: str) -> str:
        """Each id is committed once, so a later call for the same thing gets a number."""
        earlier = sum(escalation.id.partition("/")[0] == stem for escalation in self.record.escalations)
        return f"{stem}/{earlier + 1}" if earlier else stem

    def escalate(self, escalation_id: str, detail: str) -> None:
        self.record.escalations.append(Escalation(id=escalation_id, detail=detail, committed_at=self.now))

    def overtake(self, *stems: str) -> None:
        for escalation in self.record.escalations:
            if escalation.id.startswith(stems) and escalation.overtaken_at is None:
                escalation.overtaken_at = self.now
