"""Decides which ranks to ask for their progress, and remembers their answers until status may be written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.controller.job.output import Read
from dispatch_operator.core.identity import execution_id
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.job.objects import match_objects
from dispatch_operator.core.job.output.progress import has_stopped, turn, watched
from dispatch_operator.core.job.record import attempt_of
from dispatch_operator.core.port import TAIL_BYTES, Backend, Found, JobRef, Object, Reported, ShowsProgress
from dispatch_operator.core.progress import merged, updated

# A job that is deleted as it runs leaves its entry behind.
_MAX_JOBS = 20_000
_RANKS_IN_A_TURN, _RANKS_UNTIL_ONE_REPORTS = 8, 32
_MAX_NATIVE_RERUNS = 16
_BYTES_IN_A_TURN, _BYTES_AT_THE_END = 16 * MEBIBYTE, 64 * MEBIBYTE
_RETRY_AFTER = timedelta(seconds=5)
_RUNNING, _ENDED, _STOPPED = range(3)


@dataclass
class _Source:
    """One run of one object."""

    target: Object
    run: int
    stage: int = _RUNNING
    read_stage: int = _RUNNING
    """The stage at which a read was last tried."""
    heard_stage: int = _RUNNING
    """The stage at which one last worked."""
    read_at: datetime | None = None
    reported: Reported = field(default_factory=Reported)


class ProgressReader:
    def __init__(self) -> None:
        self._jobs: BoundedDict[str, dict[tuple[str, int | None], _Source]] = BoundedDict(_MAX_JOBS)
        """By job UID, and then by execution and rank."""

    def reads(
        self, backend: Backend, job: Job, record: JobStatus, ahead: JobStatus | None, found: Found, now: datetime
    ) -> list[Read]:
        """`ahead` is the record that is about to be confirmed."""
        sources = self._jobs.pop(job.ref.uid, {})
        if (execution := watched(job, record)) is None or not isinstance(backend, ShowsProgress):
            return []
        submission, attempt = attempt_of(record, execution)
        first_run = execution.epoch - attempt.epoch
        ended = any(one.id == execution.id and (one.cause or one.provisional) for one in (ahead or record).executions)
        current = self._jobs[job.ref.uid] = {}
        matched = match_objects(submission, attempt, found)
        for entry in matched.unseen:
            current |= {key: sources[key] for key in [(execution.id, entry.rank)] if key in sources}
        for obj in (obj for obj in matched.runners if not obj.delegates):
            for run in range(first_run, max(first_run, len(obj.reruns)) + 1)[-_MAX_NATIVE_RERUNS:]:
                key = execution_id(job.ref, submission.number, attempt.number, run), obj.rank
                over = run < len(obj.reruns)
                if source := sources.get(key):
                    # An object that is gone has no UID.
                    source.target = obj if obj.uid else replace(source.target, alive=False)
                elif obj.uid and (obj.started_at or over or obj.end):
                    source = _Source(obj, run)
                else:
                    continue
                lost = obj.end or (ended and run == first_run)
                source.stage = _STOPPED if over or has_stopped(obj) else _ENDED if lost else _RUNNING
                current[key] = source
        failed = execution.provisional or any(obj.end and obj.end.cause != "none" for obj in matched.runners)
        if failed and execution.cause is None and ahead is None:
            return []  # A loss is confirmed by a second look, whose other reads these can run beside.
        readable = [one for one in current.values() if not one.target.unreachable_since]
        last = [one for one in readable if one.stage > one.read_stage]
        if execution.cause and not record.recovery and not last:
            # With no recovery to delay, a failed read is tried again. A rule may be waiting for it.
            last = [
                one for one in readable if one.stage > one.heard_stage and now >= (one.read_at or now) + _RETRY_AFTER
            ]
        due = last or _sample([one for one in readable if one.stage == _RUNNING], record, now)
        size = max(TAIL_BYTES, (_BYTES_AT_THE_END if last else _BYTES_IN_A_TURN) // max(2, len(due)))
        due.sort(key=lambda one: one.reported == Reported())
        for one in due:
            one.read_stage, one.read_at = one.stage, now
        return [partial(_read, backend, job.ref, one, size) for one in due]

    def has_unread(self, job: JobRef) -> bool:
        sources = self._jobs.get(job.uid, {}).values()
        return any(one.stage > one.heard_stage and not one.target.unreachable_since for one in sources)

    def reported(self, job: JobRef) -> Mapping[str, Reported] | None:
        if (sources := self._jobs.get(job.uid)) is None:
            return None
        by_execution: dict[str, list[Reported]] = {}
        for (execution, _), source in sources.items():
            by_execution.setdefault(execution, []).append(source.reported)
        return {execution: merged(reports) for execution, reports in by_execution.items()}


def _sample(running: Sequence[_Source], record: JobStatus, now: datetime) -> list[_Source]:
    """The first and the last rank, those that had the latest to say, and some of the others in turn."""
    starts = [one.target.started_at for one in running if one.target.started_at]
    read_at = max((one.read_at for one in running if one.read_at), default=None)
    if not starts or (read_at and read_at >= turn(record, record.executions[-1].started_at or min(starts), now).start):
        return []
    best = merged(one.reported for one in running)
    leading = [running[0], running[-1]]
    for name in ("step", "published"):
        if (value := getattr(best, name)) is not None:
            leading.append(next(one for one in running if getattr(one.reported, name) == value))
    ids = set(map(id, leading))
    in_order = sorted(running, key=lambda one: (id(one) not in ids, one.read_at is not None, one.read_at or now))
    return in_order[: _RANKS_IN_A_TURN if len(leading) > 2 else _RANKS_UNTIL_ONE_REPORTS]


async def _read(backend: ShowsProgress, job: JobRef, source: _Source, size: int) -> None:
    source.reported = updated(source.reported, await backend.progress(job, source.target, source.run, size))
    source.heard_stage = source.stage
