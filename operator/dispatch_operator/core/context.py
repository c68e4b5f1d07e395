"""The working state of one decision: its own copy of the record, and the effects and the wake-up chosen so far."""

from datetime import datetime
from typing import Generic

from dispatch_operator.api.escalation import Escalation
from dispatch_operator.core.effects import Announce, Decision, Deliver, E, Expire, R
from dispatch_operator.core.inputs import Observation, Subject


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


class Context(Generic[R, E]):
    def __init__(self, subject: Subject, record: R, seen: Observation, now: datetime) -> None:
        self.subject = subject
        self.ref = subject.ref
        self.seen = seen
        self.now = now
        # No step changes these in place, so the copy can share them.
        shared = {name: getattr(record, name) for name in ("plan", "conditions", "outcome")}
        self.record = record.model_validate(record.model_dump(exclude=set(shared)) | shared)
        self.effects: list[E | Announce | Deliver | Expire] = []
        self.wake_at: datetime | None = None

    def reached(self, deadline: datetime) -> bool:
        """Whether the deadline has come. If it has not, the decision asks to be woken then."""
        if self.now >= deadline:
            return True
        self.wake_at = min(self.wake_at or deadline, deadline)
        return False

    def escalate(self, escalation_id: str, detail: str) -> None:
        assert self.record.escalation(escalation_id) is None, "each id is committed once"
        self.record.escalations.append(Escalation(id=escalation_id, detail=detail, committed_at=self.now))

    def decision(self) -> Decision[R, E]:
        return Decision(self.record, self.effects, self.wake_at)
