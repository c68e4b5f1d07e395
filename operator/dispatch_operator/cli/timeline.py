"""A record as the things that happened, in order."""

from collections.abc import Iterator
from datetime import datetime

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.status import JobStatus, Record
from dispatch_operator.cli.jobs import Subject
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.job.record import attempts

Entry = tuple[datetime, str]


def timeline(subject: Subject) -> list[Entry]:
    record = subject.record
    created = datetime.fromisoformat(subject.document["metadata"]["creationTimestamp"])
    own = _of_job(record) if isinstance(record, JobStatus) else _of_batch(record)
    return sorted([(created, "Created"), *own, *_of_people(record)], key=lambda entry: entry[0])


def _of_job(record: JobStatus) -> Iterator[Entry]:
    for submission, attempt in attempts(record):
        name = f"Attempt {submission.number}/{attempt.number}"
        yield attempt.intended_at, f"{name}: {attempt.state}" + (f": {attempt.detail}" if attempt.detail else "")
    for execution in record.executions:
        name = f"Execution {execution.id}"
        # The kubelet's times are whole seconds, which must not put a start before its opening.
        earliest = execution.opened_at or execution.started_at
        if execution.opened_at:
            yield execution.opened_at, f"{name} opened, with epoch {execution.epoch}"
        if execution.started_at and earliest:
            yield max(execution.started_at, earliest), f"{name} started"
        if ended := execution.ended_at:
            ending = "succeeded" if execution.cause == "none" else f"ended with {execution.cause}"
            where = f" on {execution.node}" if execution.node else ""
            yield max(ended, earliest or ended), "\n".join(filter(None, [f"{name} {ending}{where}", execution.detail]))
    if hold := record.hold:
        since = next((c.last_transition_time for c in record.conditions if c.type == "Held"), hold.deadline)
        ended = record.executions[-1].ended_at or since
        yield max(since, ended), f"Held as {hold.instance}, overdue at {timestamp(hold.deadline)}"


def _of_batch(record: BatchStatus) -> Iterator[Entry]:
    if record.started_at and record.plan:
        yield record.started_at, f"Started: {record.plan.tasks:,} tasks in {record.plan.groups:,} groups"
    for entry in record.submit_log:
        wait = f", and waited until {timestamp(entry.wait_until)}" if entry.wait_until else ""
        yield entry.at, f"Group {entry.group} was refused{wait}: {entry.detail}"


def _of_people(record: Record) -> Iterator[Entry]:
    for answer in record.answers:
        what = " ".join(filter(None, ["Answer", answer.action, answer.target]))
        yield answer.recorded_at, ": ".join(filter(None, [what, answer.result, answer.detail, answer.note]))
    if outcome := record.outcome:
        yield outcome.at, f"{outcome.result.title()}: {outcome.detail}"
    for escalation in record.escalations:
        yield escalation.committed_at, f"Escalated {escalation.id}"
        if escalation.delivered_at:
            yield escalation.delivered_at, f"Delivered {escalation.id}"
        if escalation.overtaken_at:
            yield escalation.overtaken_at, f"{escalation.id} no longer holds"
