"""One run of `decide`: its own copy of the record, and what it has resolved to do so far."""

from collections.abc import Iterator
from datetime import datetime

from dispatch_operator.api.history import Attempt, Execution, Submission
from dispatch_operator.api.plan import Plan, PlannedRule, Resolved
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core import roster
from dispatch_operator.core.effects import Effect
from dispatch_operator.core.inputs import Job, Observation
from dispatch_operator.core.port import Found, Object


def live_execution(record: JobStatus) -> Execution | None:
    return record.executions[-1] if record.executions and record.executions[-1].cause is None else None


def attempts(record: JobStatus) -> Iterator[tuple[Submission, Attempt]]:
    return ((submission, attempt) for submission in record.submissions for attempt in submission.attempts)


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


class Deadlines:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.wake_at: datetime | None = None

    def reached(self, deadline: datetime) -> bool:
        """Whether the deadline has come. If not, we are woken when it does."""
        if self.now >= deadline:
            return True
        self.wake_at = min(self.wake_at or deadline, deadline)
        return False


class Turn(Deadlines):
    def __init__(self, job: Job, record: JobStatus, seen: Observation, now: datetime) -> None:
        super().__init__(now)
        self.job = job
        self.ref = job.ref
        self.seen = seen
        # These are replaced, never changed in place, so the copy can share them.
        shared = {"plan": record.plan, "conditions": record.conditions, "outcome": record.outcome}
        self.record = JobStatus.model_validate(record.model_dump(exclude=set(shared)) | shared)
        self.effects: list[Effect] = []
        self.lost: Object | None = None
        self.confirm = False

    @property
    def plan(self) -> Plan:
        assert self.record.plan is not None, "only a planned job is submitted"
        return self.record.plan

    @property
    def settings(self) -> Resolved:
        return self.plan.resolved

    @property
    def found(self) -> Found:
        return self.seen.found or Found()

    @property
    def execution(self) -> Execution | None:
        return live_execution(self.record)

    @property
    def open_submission(self) -> Submission | None:
        """The submission that has no chosen attempt for its current epoch."""
        submissions, executions = self.record.submissions, self.record.executions
        if submissions and not (executions and executions[-1].epoch == submissions[-1].epoch):
            return submissions[-1]
        return None

    def attempt_of(self, execution: Execution) -> tuple[Submission, Attempt]:
        wanted = execution.submission, execution.attempt
        return next((s, a) for s, a in attempts(self.record) if (s.number, a.number) == wanted)

    def roster_of(self, execution: Execution) -> roster.Roster:
        return roster.call(*self.attempt_of(execution), self.found)

    def spent(self, rule: int) -> int:
        return next((budget.spent for budget in self.record.budgets if budget.rule == rule), 0)

    def budget_left(self, planned: PlannedRule) -> int:
        return max(0, (planned.effective.budget or 0) - self.spent(planned.index))
