"""Where each submission went, and with which settings. The answers hold after the submission has been folded too."""

from dispatch_operator.api.history import Submission, SubmittedResources, SubmittedWith
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.plan import Address, Plan, Resolved
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.plan.fallbacks import spec_at


def fallback_of(record: JobStatus, submission: int) -> str | None:
    return next((move.fallback for move in reversed(record.moves) if move.submission <= submission), None)


def next_fallback(record: JobStatus) -> str | None:
    return next((fallback.name for fallback in _plan(record).fallbacks[len(record.moves) :]), None)


def planned_at(record: JobStatus, fallback: str | None) -> Resolved:
    return _plan(record).fallback(fallback).resolved if fallback else _plan(record).resolved


def resolved_at(record: JobStatus, submission: int) -> Resolved:
    """As planned for the place that the submission went to, with nothing grown."""
    return planned_at(record, fallback_of(record, submission))


def address_of(record: JobStatus, fallback: str | None) -> Address:
    return planned_at(record, fallback).backend


def on_latest_scheduler(record: JobStatus, submission: int) -> bool:
    """Whether the names of this submission's nodes mean anything where the job is now."""
    return resolved_at(record, submission).backend.shares_scheduler(visited(record)[-1])


def visited(record: JobStatus) -> list[Address]:
    """The backend of each place that the job has been at, in order."""
    return _plan(record).addresses[: len(record.moves) + 1]


def settings(record: JobStatus, submission: Submission) -> SubmittedWith:
    planned = planned_at(record, submission.fallback)
    resources = vars(planned.resources) | {"memory": submission.memory or planned.resources.memory}
    return SubmittedWith(
        backend=planned.backend.name,
        resources=SubmittedResources.model_validate(resources),
        queue=planned.queue,
        time_limit=submission.time_limit or planned.time_limit,
    )


def plan_for(record: JobStatus, submission: Submission) -> Plan:
    """The plan as it holds for this submission, with the submission's own settings."""
    # Release be31a3e recorded only what had been grown.
    plan, own = _plan(record).at(submission.fallback), submission.resolved or settings(record, submission)
    if (vars(own.resources), own.time_limit) == (vars(plan.resolved.resources), plan.resolved.time_limit):
        return plan
    resources = plan.resolved.resources.model_copy(update=vars(own.resources))
    resolved = plan.resolved.model_copy(update={"resources": resources, "time_limit": own.time_limit})
    return plan.model_copy(update={"resolved": resolved})


def spec_for(record: JobStatus, spec: JobSpec, submission: Submission) -> JobSpec:
    fallback = next((fallback for fallback in spec.fallbacks if fallback.name == submission.fallback), None)
    return spec_at(spec, fallback, _plan(record).fallback(fallback.name).left_behind) if fallback else spec


def _plan(record: JobStatus) -> Plan:
    assert record.plan is not None, "only a planned job is submitted"
    return record.plan
