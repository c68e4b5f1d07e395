"""The working state of one job's decision, with the views of it that several steps share."""

from datetime import datetime

from dispatch_operator.api.history import Attempt, Execution, Submission
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Plan, PlannedRule, Resolved
from dispatch_operator.api.policy import Signature
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.context import Context
from dispatch_operator.core.job import places
from dispatch_operator.core.job.effects import JobEffect
from dispatch_operator.core.job.inputs import Job, JobObservation
from dispatch_operator.core.job.objects import MatchedObjects, match_objects
from dispatch_operator.core.job.record import attempt_of, live_execution
from dispatch_operator.core.port import Found
from dispatch_operator.core.record import not_understood


class JobContext(Context[JobStatus, JobEffect]):
    seen: JobObservation

    def __init__(self, job: Job, record: JobStatus, seen: JobObservation, now: datetime) -> None:
        super().__init__(job, record, seen, now)
        self.job = job
        self.not_understood = (
            (not_understood(record.plan, job.spec) or seen.unknown_setting) if record.submissions else None
        )
        """What a later release put in the plan or the spec. While there is any, nothing new is started."""
        unasked = places.visited(record) if record.submissions and seen.found is None else ()
        self.unreached = seen.unreached or [address.name for address in unasked]
        """The names of the backends that did not answer, or were not asked."""
        self.forgotten: dict[tuple[int, int], MatchedObjects] = {}
        """By submission and attempt, the objects of a digest that this decision may have dropped from the record."""
        self._in_force: tuple[int, Plan] | None = None

    @property
    def plan(self) -> Plan:
        """The plan as it holds for the latest submission."""
        assert self.record.plan is not None, "only a planned job is submitted"
        if not self.record.submissions:
            return self.record.plan
        last = self.record.submissions[-1]
        if self._in_force is None or self._in_force[0] != last.number:
            self._in_force = last.number, places.plan_for(self.record, last)
        return self._in_force[1]

    @property
    def resolved(self) -> Resolved:
        return self.plan.resolved

    def answered(self, submission: int) -> bool:
        """Whether the backend of this submission has said what it has."""
        return places.resolved_at(self.record, submission).backend.name not in self.unreached

    @property
    def signatures(self) -> list[Signature]:
        """The job's own, and then its backend's."""
        own = self.job.spec.policy.signatures if isinstance(self.job.spec, JobSpec) else []
        return [*own, *self.resolved.signatures]

    @property
    def found(self) -> Found:
        return self.seen.found or self.seen.left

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

    @property
    def pending_submission(self) -> Submission | None:
        """The open submission, as long as the job still wants it to run."""
        return None if self.record.outcome or self.record.hold or self.record.recovery else self.open_submission

    def attempt_of(self, execution: Execution) -> tuple[Submission, Attempt]:
        return attempt_of(self.record, execution)

    def objects_of(self, execution: Execution) -> MatchedObjects:
        forgotten = self.forgotten.get((execution.submission, execution.attempt))
        return forgotten or match_objects(*self.attempt_of(execution), self.found)

    def spent(self, rule: int) -> int:
        return next((budget.spent for budget in self.record.budgets if budget.rule == rule), 0)

    def budget_left(self, planned: PlannedRule) -> int:
        return max(0, (planned.effective.budget or 0) - self.spent(planned.index))
