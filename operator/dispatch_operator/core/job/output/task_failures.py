"""For a batch's job: why each of its failed tasks failed. The reports say which failed, and the log only says why."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.policy import Signature
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.status import JobStatus, TaskFailure, TaskReading
from dispatch_operator.api.text import printable
from dispatch_operator.core.diagnosis.errors import find_error
from dispatch_operator.core.diagnosis.tasks import MAX_FAILURES, TaskRun, for_tasks, kind, last_runs
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.inputs import Job, TailsWanted
from dispatch_operator.core.job.objects import match_objects
from dispatch_operator.core.job.output.reports import letters, word
from dispatch_operator.core.job.record import attempt_of
from dispatch_operator.core.port import TAIL_BYTES, Found, Object, Tail

_LOG_BYTES = 1024 * 1024
"""Room for all that the task script repeats, and for as much again of the log before it. Ranks share it."""
_MAX_OBJECTS_AT_ONCE = 64
_MAX_RUNS = 3
_BLAME = ("victim", "either-end", None, "own")
"""Roles, from the least to the most likely to be at fault. A rank that dies without a word outranks its victims."""


def to_read(job: Job, record: JobStatus, found: Found) -> Sequence[TailsWanted]:
    """The output of each object that reports a failed task, once."""
    if record.reports_final or not (spec := group_spec(job)):
        return ()
    objects = list(islice(_unread(record, found), _MAX_OBJECTS_AT_ONCE))
    ranks = sum(len(obj.reports) for obj in objects) or 1
    size = TAIL_BYTES if spec.array else max(TAIL_BYTES, min(_LOG_BYTES, 2 * _LOG_BYTES // ranks))
    return [TailsWanted(obj, run, size) for obj in objects for run in _runs(obj)]


def note(ctx: JobContext) -> None:
    record, tails = ctx.record, ctx.seen.tails
    if not (tails or record.task_failures) or not (spec := group_spec(ctx.job)):
        return
    read = [obj for obj in _unread(record, ctx.found) if (obj.uid, len(obj.reruns)) in tails]
    known = explained(record)
    # A task that was killed runs again in the next execution, and may succeed there.
    failures = {at: failure for at, failure in known.items() if not _succeeded(record.reports, at, array=spec.array)}
    if not read and len(failures) == len(known):
        return
    tasks, signatures = tasks_of(spec), ctx.signatures
    several_ranks = spec.nodes > 1 and not spec.array
    for obj in read:
        for at, rank, run in _failed_runs(ctx, spec, obj, tasks):
            failure = _failure(tasks[at], run, rank if several_ranks else None, signatures)
            if not (several_ranks and at in failures and _blame(failures[at]) >= _blame(failure)):
                failures[at] = failure
    _store(record, {at: failure for at, failure in failures.items() if at < len(tasks)}, tasks, read)


def explained(record: JobStatus) -> dict[int, TaskFailure]:
    """The entry for each failed task that has one, by the task's position in the job."""
    places = record.task_reading.failures if record.task_reading else ""
    entries = {str(place): failure for place, failure in enumerate(record.task_failures)}
    return {at: entries[place] for at, place in enumerate(places) if place in entries}


def without_ended_tasks(job: Job, tail: Tail) -> Tail:
    """What can explain the loss of the job itself. The errors of tasks that had ended cannot."""
    if not (spec := group_spec(job)) or not (runs := last_runs(tail, labelled=_labelled(spec))):
        return tail
    unfinished = [run for run in runs.values() if run.ending in (None, "was interrupted")]
    own = TaskRun([line for run in unfinished for line in run.lines]).tail(tail.rank)
    return replace(tail, text=own.text, line_times=own.line_times)


def group_spec(job: Job) -> JobSpec | None:
    spec = job.spec
    return spec if job.in_batch and isinstance(spec, JobSpec) and spec.report and spec.command else None


def tasks_of(spec: JobSpec) -> list[int]:
    """From the task script's listing. Quoted words go first, since one may hold what looks like a task's line."""
    unquoted = re.sub(r"""'[^']*'|"'\"""", "", spec.command[-1])
    return [int(index) for index in re.findall(r"^t ([0-9]{1,9}) ", unquoted, re.MULTILINE)]


def _labelled(spec: JobSpec) -> bool:
    return not re.search(r"^_d_wave=1 _d_retries=", spec.command[-1], re.MULTILINE)


def _succeeded(reports: Sequence[str], at: int, *, array: bool) -> bool:
    return letters(reports, at, array=array) == {"S"}


def _attempt(record: JobStatus) -> str:
    return f"{record.executions[-1].submission}/{record.executions[-1].attempt}"


def _ranks_read(record: JobStatus) -> Ranges:
    reading = record.task_reading
    return (
        Ranges.parse(reading.ranks) if reading and reading.ranks and reading.attempt == _attempt(record) else Ranges()
    )


def _unread(record: JobStatus, found: Found) -> Iterator[Object]:
    if record.executions and any(map(_has_failures, found.objects)):
        objects, read = match_objects(*attempt_of(record, record.executions[-1]), found).objects, _ranks_read(record)
        yield from (obj for obj in objects if _has_failures(obj) and (obj.rank or 0) not in read)


def _has_failures(obj: Object) -> bool:
    return not obj.delegates and any({"F", "K"} & set(word(report)) for report in obj.reports)


def _runs(obj: Object) -> range:
    """A task may have failed before the scheduler ran the object again."""
    return range(len(obj.reruns) + 1)[-_MAX_RUNS:]


def _failed_runs(
    ctx: JobContext, spec: JobSpec, obj: Object, tasks: Sequence[int]
) -> Iterator[tuple[int, int, TaskRun]]:
    """The position, the rank and the last run of each task that the object reports as failed or killed."""
    runs: dict[int, dict[int, TaskRun]] = {}
    for tail in (tail for run in _runs(obj) for tail in ctx.seen.tails.get((obj.uid, run), ())):
        runs.setdefault(tail.rank, {}).update(last_runs(tail, labelled=_labelled(spec)))
    for rank, report in enumerate(obj.reports, obj.rank or 0):
        for at, letter in enumerate(word(report), rank if spec.array else 0):
            run = runs.get(rank, {}).get(tasks[at]) if letter in "FK" and at < len(tasks) else None
            if run and run.failed:
                yield at, rank, run


def _failure(task: int, run: TaskRun, rank: int | None, signatures: Sequence[Signature]) -> TaskFailure:
    finding = find_error(run.tail(rank or 0), signatures, run.ended_at)
    # Whatever a task printed when it was stopped at its limit, the limit is why it failed.
    if run.ending == "failed at its time limit":
        finding = replace(finding, error="", role=None, reason=None, hint=None)
    recognised = finding.role or finding.reason
    ending = (run.ending or "").replace("failed with", "exited with").replace("failed at", "ran past")
    error = finding.error if recognised else ", after: ".join(filter(None, [f"it {ending}", finding.error]))
    return TaskFailure(
        count=1,
        tasks=str(task),
        reason=finding.reason,
        error=printable(error, 300).replace("\n", " "),
        example=task,
        rank=rank,
        role=None if rank is None else finding.role,
        evidence=printable(finding.evidence, 700, keep_end=True) or None,
        hint=finding.hint and printable(finding.hint, 400),
    )


def _blame(failure: TaskFailure) -> int:
    return _BLAME.index(failure.role) if failure.role in _BLAME else 0


def _store(record: JobStatus, failures: dict[int, TaskFailure], tasks: Sequence[int], read: Sequence[Object]) -> None:
    kinds = {at: kind(failure) for at, failure in sorted(failures.items())}
    record.task_failures, places = [], dict[int, str]()
    for place, (one, _) in enumerate(Counter(kinds.values()).most_common(MAX_FAILURES)):
        alike = [at for at in kinds if kinds[at] == one]
        # An entry's example may since have succeeded, or have been explained better.
        shown = next((at for at in alike if failures[at].example == tasks[at]), alike[0])
        record.task_failures.append(for_tasks(failures[shown], [tasks[at] for at in alike]))
        places |= dict.fromkeys(alike, str(place))
    record.task_reading = TaskReading(
        attempt=_attempt(record),
        ranks=str(_ranks_read(record).adding(obj.rank or 0 for obj in read)),
        failures="".join(places.get(at, ".") for at in range(len(tasks))),
    )
