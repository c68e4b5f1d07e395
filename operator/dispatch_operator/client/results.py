"""The results of a job, or of each task of a batch."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.history import Execution
from dispatch_operator.api.names import PASS_LABEL
from dispatch_operator.api.plan import Refusal
from dispatch_operator.api.status import JobStatus, TaskFailure
from dispatch_operator.client.errors import NotApplicableError
from dispatch_operator.client.progress import parse_ranges
from dispatch_operator.client.subjects import StoredBatch, StoredJob, Subject, fetch_again
from dispatch_operator.core import results
from dispatch_operator.core.batch import grouping, script, selections, task_results
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.planner import read_batch_spec
from dispatch_operator.core.batch.task_results import Entry
from dispatch_operator.core.job.output.reports import letters
from dispatch_operator.core.job.output.task_failures import explained
from dispatch_operator.core.ownership import is_owned_by
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import CONFIG_MAPS

State = Literal["succeeded", "failed", "cancelled", "active", "pending", "unsubmitted", "unknown"]
_DELETED = "its job, which has the reason, was deleted"


@dataclass(frozen=True)
class Row:
    """One task. A job is one row, with the index 0."""

    index: int
    state: State
    params: dict[str, str] = field(default_factory=dict)
    """The variables that are the task's own."""
    reason: str | None = None
    """Why it failed, and what is wrong with its result."""
    seconds: float | None = None
    """How long its last run took."""
    result: dict[str, Any] | None = None
    result_problem: str | None = None
    """Why `result` is None although something was written. `reason` has it too."""


@dataclass(frozen=True)
class _Run:
    """What the latest job that had a task says about it."""

    pass_number: int
    state: State
    why: str | None = None
    entry: Entry | None = None
    problem: str | None = None


async def rows(api: Api, subject: Subject) -> list[Row]:
    """In the order of their indexes."""
    if not subject.can_read("outcome", "result", "selections", "failedIndexes"):
        raise subject.unreadable_error()
    if isinstance(subject, StoredJob):
        return [_job_row(subject)]
    spec = read_batch_spec(subject.spec, None)
    if isinstance(spec, Refusal):
        raise NotApplicableError(f"the tasks of {subject} cannot be listed: {spec.message}")
    runs, record = await _runs(api, subject), subject.record
    # Its results go with it, so rows that were read after its deletion would lack them in silence.
    await fetch_again(api, subject)
    indexes = grouping.indexes(spec)
    if len(runs) < len(indexes) and record.selections:
        runs = _without_a_job(record, grouping.group(spec), runs) | runs
    unsubmitted = _Run(0, "unsubmitted")
    return [_task_row(index, script.task_env(spec, index), runs.get(index, unsubmitted)) for index in indexes]


def _job_row(job: StoredJob) -> Row:
    record, outcome = job.record, job.record.outcome
    why = f"{_cause(record)}: {_summary(record)}" if outcome and outcome.result == "failed" else None
    problem = record.result_warning
    return Row(
        index=0,
        state=outcome.result if outcome else _unfinished(record),
        params={name: str(value) for name, value in (job.spec.get("env") or {}).items()},
        reason=" ".join(filter(None, [why, problem])) or None,
        seconds=next(map(_seconds, record.executions[-1:]), None),
        result=results.parse(record.result) if record.result else None,
        result_problem=problem,
    )


def _task_row(index: int, params: dict[str, str], run: _Run) -> Row:
    entry, result, problem = run.entry or Entry("."), None, run.problem
    try:
        result = entry.result()
    except results.BadResultError as error:
        problem = str(error)
    seconds = None if entry.centiseconds is None else entry.centiseconds / 100
    return Row(index, run.state, params, "; ".join(filter(None, [run.why, problem])) or None, seconds, result, problem)


async def _runs(api: Api, batch: StoredBatch) -> dict[int, _Run]:
    # The jobs are listed first, since results are stored before their job's end is.
    children = [ChildJob.from_document(job) for job in await batch.jobs(api)]
    listed = api.list(CONFIG_MAPS, batch.ref.namespace, f"{task_results.BATCH_LABEL}={batch.ref.uid}")
    kept = {task_results.job_uid(one): one async for one in listed if is_owned_by(batch.ref, one)}
    found: list[tuple[int, _Run]] = []
    failed = parse_ranges(batch.record.failed_indexes or "")
    for child in children:
        entries = task_results.stored(kept.pop(child.uid, {}))
        # The tasks of a job that was refused or never opened are submitted again.
        if child.accepted or not (child.gated or child.finished):
            found += _child_runs(child, entries, cancelled=batch.record.cancelled_at is not None).items()
    for config_map in kept.values():
        number = int(text) if (text := config_map["metadata"]["labels"].get(PASS_LABEL, "")).isdecimal() else 0
        for task, entry in task_results.stored(config_map).items():
            succeeded = entry.letter == "S" and task not in failed
            run = _Run(number, "succeeded", None, entry) if succeeded else _Run(number, "failed", _DELETED, entry)
            found.append((task, run))
    # A failure that was retried says nothing any more, even if the retry's job is gone.
    retried_before = 0 if batch.record.retry else batch.record.retried_at_pass
    found = [(task, run) for task, run in found if run.state != "failed" or run.pass_number >= retried_before]
    return dict(sorted(found, key=lambda pair: pair[1].pass_number))


def _child_runs(child: ChildJob, entries: dict[int, Entry], *, cancelled: bool) -> dict[int, _Run]:
    record, unsuccessful, failures = child.record, set(child.unsuccessful), explained(child.record)
    runs = {}
    for at, task in enumerate(child.tasks):
        entry, failed_itself = entries.get(task), "F" in letters(record.reports, at, array=child.array)
        if entry is None and len(child.tasks) == 1 and record.executions:
            seconds = _seconds(record.executions[-1])
            entry = Entry(".", None if seconds is None else round(100 * seconds))
        unkept = f"no result is kept. {record.result_warning}" if record.result_warning and not entries else None
        if task not in unsuccessful:
            # An entry with another letter is that of an earlier run.
            entry = entry if entry and entry.letter in "S." else None
            run = _Run(child.pass_number, "succeeded", None, entry, unkept)
        elif not (child.finished or failed_itself):
            run = _Run(child.pass_number, _unfinished(record))
        elif cancelled and not failed_itself:
            run = _Run(child.pass_number, "cancelled")
        else:
            why = _why(task, failures.get(at), None if failed_itself else record)
            run = _Run(child.pass_number, "failed", why, entry, unkept)
        runs[task] = run
    return runs


def _why(task: int, failure: TaskFailure | None, lost: JobStatus | None) -> str:
    """`lost` is the record of its job, unless the task failed by itself."""
    cause = _cause(lost) if lost and lost.outcome and lost.outcome.result != "succeeded" else None
    if failure is None:
        unfinished = lost and cause and f"{cause}: its job ended before it had finished. {_summary(lost)}"
        return unfinished or "it failed; logs --task has its output"
    # Errors of one kind may differ in their numbers, and only one of them is on record.
    exact = failure.example == task or not re.search(r"(?<!code )(?<![0-9])[0-9]", failure.error)
    error = failure.error if exact else f"{failure.error} (as task {failure.example})"
    return ": ".join(filter(None, [failure.reason or cause, error]))


def _without_a_job(record: BatchStatus, groups: grouping.Grouping, runs: dict[int, _Run]) -> dict[int, _Run]:
    """The tasks that were submitted, and of which only the batch's own record is left."""
    failed = parse_ranges(record.failed_indexes or "")
    certain = not (record.failed_indexes_cut or record.cancelled_at or record.retry or record.active)
    unlisted = _Run(0, "succeeded") if certain else _Run(0, "unknown", "its job was deleted")
    tasks = set(groups.order).difference(runs, selections.never_submitted(record, groups))
    return {task: _Run(0, "failed", _DELETED) if task in failed else unlisted for task in tasks}


def _unfinished(record: JobStatus) -> State:
    return "active" if record.phase == "Running" else "pending"


def _cause(record: JobStatus) -> str:
    return record.reason or (record.outcome.cause if record.outcome else "")


def _summary(record: JobStatus) -> str:
    """A failed job's message starts with its error, where that is known."""
    return (record.message or "").partition("\n")[0]


def _seconds(execution: Execution) -> float | None:
    if not (execution.started_at and execution.ended_at):
        return None
    return round(max(0.0, (execution.ended_at - execution.started_at).total_seconds()), 2)
