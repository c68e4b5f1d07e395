"""Lists what has happened to a job or a batch, in order of time, and says why it failed."""

from collections.abc import Iterator
from datetime import datetime

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.history import Attempt, Execution, Move, Submission
from dispatch_operator.api.status import JobStatus, Record
from dispatch_operator.client.progress import parse_ranges
from dispatch_operator.client.subjects import StoredJob, Subject
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.run.wording import all_output

Entry = tuple[datetime, str]


def timeline(subject: Subject) -> list[Entry]:
    own = _job_entries(subject) if isinstance(subject, StoredJob) else _batch_entries(subject.record)
    return sorted([(subject.created, "Created"), *own, *_common_entries(subject.record)], key=lambda entry: entry[0])


def _job_entries(job: StoredJob) -> Iterator[Entry]:
    record = job.record
    # By submission, so that a loss comes before the move and the attempt that followed it at the same instant.
    entries = [(move.submission, (move.at, moving(job, move))) for move in record.moves]
    entries += [(one.number, _attempt_entry(job, one, attempt)) for one, attempt in attempts(record)]
    entries += [(one.submission, entry) for one in record.executions for entry in _execution_entries(record, one)]
    yield from (entry for _, entry in sorted(entries, key=lambda numbered: numbered[0]))
    if hold := job.hold:
        since = job.held_since(hold)
        ended = (record.executions[-1].ended_at if record.executions else None) or since
        yield max(since, ended), f"Held as {hold.instance}, overdue at {timestamp(hold.deadline)}"


def _attempt_entry(job: StoredJob, submission: Submission, attempt: Attempt) -> Entry:
    name, plan = f"Attempt {submission.number}/{attempt.number}", job.record.plan
    if plan and plan.fallbacks and (there := job.resolved_at(submission.number)):
        fallback = f" at fallback {submission.fallback}," if submission.fallback else ""
        name += f"{fallback} on backend {there.backend.name}"
    return attempt.intended_at, ": ".join(filter(None, [name, attempt.state, attempt.detail]))


def _execution_entries(record: JobStatus, execution: Execution) -> Iterator[Entry]:
    name = f"Execution {execution.id}"
    # The kubelet rounds its times down to whole seconds, so a start could seem to come before the opening.
    earliest = execution.opened_at or execution.started_at
    if execution.opened_at:
        yield execution.opened_at, f"{name} opened, with epoch {execution.epoch}"
    if execution.started_at and earliest:
        yield max(execution.started_at, earliest), f"{name} started"
        if resumed := resumption(record, execution):
            yield max(execution.started_at, earliest), resumed
        if execution.checkpoint is not None and execution.kept_until:
            published = max(execution.kept_until, execution.started_at, earliest)
            yield published, f"{name} last published step {execution.checkpoint:,}"
    if ended := execution.ended_at:
        yield max(ended, earliest or ended), "\n".join(ending(execution))


def moving(job: StoredJob, move: Move) -> str:
    there = job.resolved_at(move.submission)
    return f"Moved to fallback {move.fallback}" + (f", on backend {there.backend.name}" if there else "")


def resumption(record: JobStatus, execution: Execution) -> str | None:
    """Only an isolated checkpoint shows us what a job resumes from."""
    if execution.resumed_from is not None:
        return f"Execution {execution.id} resumed from step {execution.resumed_from:,}"
    if record.plan and record.plan.checkpoint == "isolated":
        return f"Execution {execution.id} resumed from no checkpoint that is on record"
    return None


def ending(execution: Execution) -> Iterator[str]:
    """How the execution ended, and all that is known of why."""
    how = "succeeded" if execution.cause == "none" else f"ended with {execution.cause}"
    where = f" on {execution.node}" if execution.node else ""
    rank = f", in rank {execution.rank}" if execution.evidence and execution.rank is not None else ""
    yield f"Execution {execution.id} {how}{where}{rank}" + (f": {execution.reason}" if execution.reason else "")
    if execution.evidence:
        yield execution.summary or execution.detail or ""
        yield from quoted(all_output(execution))
    elif execution.detail:
        yield execution.detail
    for suspect in execution.suspects:
        where = f" on {suspect.node}" if suspect.node else ""
        yield f"Suspect: rank {suspect.rank}{where}, which last wrote at {timestamp(suspect.last_output_at)}"
    if execution.hint:
        yield f"Hint: {execution.hint}"


def task_failures(record: Record) -> Iterator[str]:
    """A paragraph for each way in which tasks failed."""
    for failure in record.task_failures:
        tasks = f"{failure.count:,} tasks" if failure.count > 1 else "1 task"
        why = f" with {failure.reason}" if failure.reason else ""
        more = ",..." if len(parse_ranges(failure.tasks)) < failure.count else ""
        rank = "" if failure.rank is None else f", rank {failure.rank}"
        evidence = failure.evidence or ""
        # The line may have been cut short.
        error = "" if failure.error.removesuffix("...") in evidence else f" {failure.error}"
        lines = [f"Task {failure.example}{rank}:{error}", *([] if evidence in error else quoted(evidence))]
        lines += [f"Hint: {failure.hint}"] if failure.hint else []
        yield "\n  ".join([f"{tasks} failed{why}: {failure.tasks}{more}", *lines])


def quoted(output: str) -> Iterator[str]:
    return (f"| {line}" for line in output.splitlines())


def _batch_entries(record: BatchStatus) -> Iterator[Entry]:
    if record.started_at and record.plan:
        yield record.started_at, f"Started: {record.plan.tasks:,} tasks in {record.plan.groups:,} groups"
    for entry in record.submit_log:
        wait = f", and waited until {timestamp(entry.wait_until)}" if entry.wait_until else ""
        yield entry.at, f"Group {entry.group} was refused{wait}: {entry.detail}"


def _common_entries(record: Record) -> Iterator[Entry]:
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
