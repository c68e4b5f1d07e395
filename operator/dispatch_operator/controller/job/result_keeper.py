"""Copies the results of a batch's tasks into a ConfigMap before their job's end is recorded.

So whoever sees a task's success finds its result. The copy decides nothing, and is safe to repeat.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http import HTTPStatus

from dispatch_operator.api.names import PASS_LABEL
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import MEBIBYTE
from dispatch_operator.bounded import BoundedDict
from dispatch_operator.controller.clock import now
from dispatch_operator.core.batch import task_results
from dispatch_operator.core.batch.task_results import Entries, Entry
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.job import places
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.job.objects import match_objects
from dispatch_operator.core.job.output import reports, task_failures
from dispatch_operator.core.job.record import attempt_of
from dispatch_operator.core.ownership import is_owned_by
from dispatch_operator.core.port import TAIL_BYTES, Backend, BackendError, Found, JobRef, Object, ShowsTails
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import CONFIG_MAPS, JOBS, Document

# The last is for a task script that was killed before it could repeat its lines.
_LOG_SIZES = (TAIL_BYTES, task_results.LOG_BYTES, 16 * MEBIBYTE)
_PATIENCE = timedelta(seconds=30)
"""How long a job waits for a log that cannot be read, and then as long for a write that fails."""
_REFUSALS = (HTTPStatus.FORBIDDEN, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
# A job that is deleted as it runs leaves its entry behind.
_MAX_REMEMBERED = 20_000


@dataclass
class _Progress:
    kept: set[tuple[int | None, str]] = field(default_factory=set)
    """The submission and UID of each object that is dealt with. Two Slurm clusters may give out the same id."""
    warning: str | None = None
    failing_since: datetime | None = None


class ResultKeeper:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._progress = BoundedDict[str, _Progress](_MAX_REMEMBERED)

    async def keep(self, backend: Backend, job: Job, record: JobStatus, found: Found) -> str | None:
        """Returns what is wrong with the results. Raises BackendError while it is worth waiting for them."""
        spec = task_failures.group_spec(job)
        if spec is None or record.reports_final or not record.executions:
            self._progress.pop(job.ref.uid, None)
            return None
        progress = self._progress.get(job.ref.uid) or _Progress()
        objects = match_objects(*attempt_of(record, record.executions[-1]), found).objects
        # The ranks of one task all report, and rank 0 speaks for them.
        ended = [one for one in objects if one.reports and (spec.array or not one.rank) and not one.delegates]
        if not (ended := [one for one in ended if (one.submission, one.uid) not in progress.kept]):
            return progress.warning
        tasks, wanted = task_failures.tasks_of(spec), any(reports.has_results(one.reports[0]) for one in ended)
        # The record says how long a job's only task took. But an earlier run's entry has to be replaced.
        nothing_new = len(tasks) == 1 and not spec.array and not wanted
        if nothing_new and len(record.executions) == 1:
            return progress.warning
        self._progress[job.ref.uid] = progress
        waited = now() - progress.failing_since if progress.failing_since else timedelta()
        patience = _PATIENCE if wanted and not (job.cancel or job.deleting) else timedelta()
        # A backend that the job has left must not hold it up.
        ran_on = places.resolved_at(record, record.executions[-1].submission).backend
        patient = waited < patience and ran_on.name == places.visited(record)[-1].name
        try:
            stored = await self._api.get(_path(job.ref))
            if stored or not nothing_new:
                # A warning with nothing stored means that the results of an earlier execution were refused.
                wanted = wanted or bool(record.result_warning and not stored)
                known = task_results.stored(stored or {})
                entries = dict(known)
                for target in ended:
                    own = tasks[target.rank or 0 :] if spec.array else tasks
                    entries |= await _read(backend, job.ref, target, own, known, wanted, patient)
                stored = stored if entries == known else await self._write(job.ref, stored, entries)
                progress.warning = task_results.warning(task_results.stored(stored or {}))
        except BackendError as error:
            if waited < 2 * patience and not (isinstance(error, ApiError) and error.status in _REFUSALS):
                progress.failing_since = progress.failing_since or now()
                raise
            if wanted:
                where = f"The results of job {job.ref.name} cannot be kept in a ConfigMap, so only its log has them"
                progress.warning = f"{where}: {printable(str(error), 300)}"
        progress.kept.update((one.submission, one.uid) for one in ended)
        progress.failing_since = None
        return progress.warning

    async def _write(self, job: JobRef, stored: Document | None, entries: Entries) -> Document | None:
        document = await self._api.get(JOBS.path(job.namespace, job.name))
        if not (document and (batch := owning_batch(document))):
            return None
        body = task_results.document(job, batch, document["metadata"].get("labels", {}).get(PASS_LABEL, ""), entries)
        if stored is None:
            await self._api.call("POST", CONFIG_MAPS.path(job.namespace), body)
        elif is_owned_by(batch, stored):
            body["metadata"] |= {key: stored["metadata"][key] for key in ("uid", "resourceVersion")}
            await self._api.call("PUT", _path(job), body)
        else:
            raise ApiError(HTTPStatus.FORBIDDEN, "one of that name exists, and the batch does not own it")
        return body


def _path(job: JobRef) -> str:
    return CONFIG_MAPS.path(job.namespace, task_results.name_for(job))


async def _read(
    backend: Backend, job: JobRef, target: Object, tasks: list[int], known: Entries, any_results: bool, patient: bool
) -> Entries:
    """An entry for each task that the object has ended. `known` has those that earlier executions ended."""
    report = target.reports[0]
    entries, wanted = task_results.written(job, report), reports.has_results(report)
    letters = dict(zip(tasks, reports.word(report), strict=False))
    # A task that was killed has run again since.
    known = {task: entry for task, entry in known.items() if entry.letter != "K"}

    def missing() -> list[int]:
        have = known | entries
        return [
            task for task, its in letters.items() if its in "SFK" and (task not in have or have[task].letter != its)
        ]

    if len(letters) == 1 and not wanted:
        took = target.end.at - target.started_at if target.end and target.end.at and target.started_at else None
        centiseconds = None if took is None else max(0, round(100 * took.total_seconds()))
        return {task: Entry(letters[task], centiseconds) for task in missing()}
    for size in _LOG_SIZES if wanted else _LOG_SIZES[:2]:
        if not (missing() and isinstance(backend, ShowsTails)):
            break
        try:
            tails = await backend.tails(job, target, len(target.reruns), size)
        except BackendError:
            break
        log = next((tail.text for tail in tails if tail.rank == (target.rank or 0)), "")
        entries = task_results.written(job, log) | entries
        if len(log.encode()) < size // 2:
            break
    # A pod that is being deleted will not get its log back.
    if missing() and wanted and patient and not target.stopping:
        raise BackendError(f"the results of its tasks cannot be read from the log of {target.name} yet")
    lost = {task: Entry(letters[task], size=None if any_results else 0) for task in missing()}
    return {task: entry for task, entry in entries.items() if task in letters} | lost
