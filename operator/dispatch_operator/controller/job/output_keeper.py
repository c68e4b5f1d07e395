"""Copies the end of each rank's output into a ConfigMap once an execution has ended, since pods do not stay.

It has a queue of its own and writes nothing to the record, so no job ever waits for it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http import HTTPStatus

from dispatch_operator.api.history import Execution
from dispatch_operator.api.names import UID_LABEL
from dispatch_operator.api.plan import Address
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.text import printable
from dispatch_operator.backends import Wake
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.compression import decompress, is_true, status_of
from dispatch_operator.controller.job.handler import Backends
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.store import key_of
from dispatch_operator.core import kept_output
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.effects import Announce
from dispatch_operator.core.identity import parts_of
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.core.job import places
from dispatch_operator.core.job.record import attempts, read_record
from dispatch_operator.core.job.submit.cleanup import last_ended
from dispatch_operator.core.kept_output import KeptOutput
from dispatch_operator.core.ownership import is_owned_by
from dispatch_operator.core.port import (
    TAIL_BYTES,
    BackendError,
    JobKey,
    JobRef,
    KeepsOutput,
    Object,
    Search,
    ShowsTails,
)
from dispatch_operator.kube.api import ApiError
from dispatch_operator.kube.cache import was_deleted
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import CONFIG_MAPS, Document

log = logging.getLogger(__name__)

_POLL = timedelta(seconds=1)
# The adapters remember a stopped rank's output for twice as long.
_READ_AGAIN = timedelta(seconds=60)
_CATCH_UP = timedelta(minutes=10)
_RETRY_SECONDS = (2, 10, 60)
_READS_AT_ONCE = 16


@dataclass
class _Reading:
    """One execution whose ranks are still being read."""

    targets: dict[str, Object] = field(default_factory=dict)
    """By UID. Remembered, because a stopped pod disappears."""
    final: set[str] = field(default_factory=set)
    due: datetime | None = None


@dataclass
class _Progress:
    """Of one job on one backend, so that a backend that fails uses up no other's tries."""

    job: JobRef
    batch: JobRef | None
    unchecked: bool
    """Whether another process may have kept some of it."""
    readings: dict[str, _Reading] = field(default_factory=dict)
    done: set[str] = field(default_factory=set)
    unwritten: KeptOutput = field(default_factory=KeptOutput)
    failures: int = 0
    retry_at: datetime | None = None

    @property
    def limit(self) -> int:
        return kept_output.BATCH_JOB_BYTES if self.batch else kept_output.JOB_BYTES


class OutputKeeper:
    def __init__(
        self, cluster: Cluster, backends: Backends, wake: Wake, announce: Callable[[JobRef, Announce], Awaitable[None]]
    ) -> None:
        self._api = cluster.api
        self._backends = backends
        self._wake = wake
        self._announce = announce
        self._jobs = cluster.cache(JOB_WATCH)
        self._progress: dict[str, dict[str, _Progress]] = {}
        """By the job's UID, and then by the backend's name."""
        self._unchecked: set[str] = set()
        """The UIDs of jobs that had ended executions when we first saw them. Another process may have kept those."""
        self._batch_jobs: dict[str, set[str]] = {}
        """By a batch's UID: the UIDs of its jobs whose output is kept."""
        self._jobs.listen(self._changed)

    async def keep(self, key: JobKey) -> datetime | None:
        """Returns when to look again."""
        for document in self._jobs.where("key", key):
            metadata = document["metadata"]
            job = JobRef(metadata["namespace"], metadata["name"], metadata["uid"])
            with suppress(UnreadableError):
                if again := await self._keep(job, document):
                    return again
            self._unchecked.discard(job.uid)
            if "compressedStatus" in document:  # It is settled, and will not be woken again.
                self._progress.pop(job.uid, None)
        return None

    async def _keep(self, job: JobRef, document: Document) -> datetime | None:
        record, batch = read_record(status_of(document)), owning_batch(document)
        if record.plan is None or _settled_long_ago(record):
            return None
        worth_keeping = last_ended(record)
        # A healthy sweep must cost no requests.
        if batch and worth_keeping and worth_keeping[-1].cause == "none" and not _has_failed_tasks(document):
            worth_keeping.pop()
        by_backend, times = self._progress.setdefault(job.uid, {}), []
        # The latest comes first, so that it waits for none that the job has left.
        for name, address in {one.name: one for one in reversed(places.visited(record))}.items():
            progress = by_backend.setdefault(name, _Progress(job, batch, job.uid in self._unchecked))
            there = [one for one in worth_keeping if places.resolved_at(record, one.submission).backend.name == name]
            times.append(await self._keep_from(address, progress, record, there))
        return min(filter(None, times), default=None)

    async def _keep_from(
        self, address: Address, progress: _Progress, record: JobStatus, executions: Sequence[Execution]
    ) -> datetime | None:
        ended, wanted = last_ended(record), [one for one in executions if one.id not in progress.done]
        if not wanted and progress.unwritten == KeptOutput():
            return None
        try:
            backend = self._backends.connect(address)
            if isinstance(backend, KeepsOutput) or not isinstance(backend, ShowsTails):
                return None
            if wanted and (wanted := await self._still_to_keep(progress, wanted)):
                found = (await backend.find(progress.job, Search())).objects
                for execution in wanted:
                    await self._read(backend, progress, record, execution, found)
                progress.unwritten.fit(ended, progress.limit)
            if progress.unwritten != KeptOutput() and (progress.retry_at is None or now() >= progress.retry_at):
                await self._write(progress, ended)
                progress.unwritten, progress.failures, progress.retry_at = KeptOutput(), 0, None
        except BackendError as error:
            return await self._failed(progress, executions, error)
        return now() + _POLL if any(one.id not in progress.done for one in wanted) else progress.retry_at

    async def _still_to_keep(self, progress: _Progress, wanted: list[Execution]) -> list[Execution]:
        job, batch = progress.job, progress.batch
        if batch and not await self._has_room(batch, job):
            progress.done.update(one.id for one in wanted)
        elif progress.unchecked and (stored := await self._stored(job)):
            progress.done |= KeptOutput.from_document(stored).complete
        progress.unchecked = False
        return [one for one in wanted if one.id not in progress.done]

    async def _has_room(self, batch: JobRef, job: JobRef) -> bool:
        if batch.uid not in self._batch_jobs:
            selector = f"{kept_output.BATCH_UID_LABEL}={batch.uid}"
            listed = self._api.list(CONFIG_MAPS, batch.namespace, selector, metadata_only=True)
            uids = {one["metadata"]["labels"].get(UID_LABEL, "") async for one in listed}
            self._batch_jobs.setdefault(batch.uid, uids)
        if len(kept := self._batch_jobs[batch.uid]) < kept_output.MAX_BATCH_JOBS:
            kept.add(job.uid)
        return job.uid in kept

    async def _read(
        self, backend: ShowsTails, progress: _Progress, record: JobStatus, execution: Execution, found: Sequence[Object]
    ) -> None:
        """Reads every rank at once, and again those that were still stopping."""
        reading, run = progress.readings.setdefault(execution.id, _Reading()), parts_of(execution.id)[2]
        place = execution.submission, execution.attempt
        shown = {one.uid: one for one in found if (one.submission, one.attempt) == place and not one.delegates}
        reading.targets = _recorded(record, execution) | reading.targets | shown
        running = {uid for uid, one in shown.items() if one.alive and len(one.reruns) <= run}
        running -= {uid for uid, one in shown.items() if one.unreachable_since}
        over = execution.cause is not None and not running
        if not over and reading.due and now() < reading.due:
            return
        reading.due, texts, blamed = now() + _READ_AGAIN, {}, kept_output.blamed_ranks(execution)
        slots = asyncio.Semaphore(_READS_AT_ONCE)
        # Of many ranks only a little can be kept.
        share = min(TAIL_BYTES, 4 * progress.limit // max(1, len(reading.targets)))

        async def read(target: Object) -> None:
            size = TAIL_BYTES if target.rank is None or target.rank in blamed else share
            with suppress(BackendError):
                async with slots:
                    tails = await backend.tails(progress.job, target, run, size)
                texts.update({kept_output.key_for(execution.id, tail.rank): tail.text.encode() for tail in tails})
                reading.final |= {target.uid} - running if tails else set()

        await asyncio.gather(*(read(one) for uid, one in reading.targets.items() if uid not in reading.final))
        if any(texts.values()) or (reading.final and execution.cause != "none"):
            progress.unwritten.texts |= texts
            progress.unwritten.complete |= {execution.id} if over else set()
        if over:
            progress.done.add(execution.id)
            del progress.readings[execution.id]

    async def _write(self, progress: _Progress, ended: Sequence[Execution]) -> None:
        job = progress.job
        stored = await self._stored(job)
        kept = KeptOutput.from_document(stored) if stored else KeptOutput()
        for key, text in progress.unwritten.texts.items():
            # Once a log is gone, a second read may give only the last lines of what the first one gave.
            if not kept.texts.get(key, b"").endswith(text) or key not in kept.texts:
                kept.texts[key] = text
        kept.complete |= progress.unwritten.complete
        kept.fit(ended, progress.limit)
        body = kept.document(job, progress.batch)
        if stored:
            body["metadata"] |= {key: stored["metadata"][key] for key in ("uid", "resourceVersion")}
            await self._api.call("PUT", CONFIG_MAPS.path(job.namespace, kept_output.name_for(job)), body)
        else:
            await self._api.call("POST", CONFIG_MAPS.path(job.namespace), body)

    async def _stored(self, job: JobRef) -> Document | None:
        stored = await self._api.get(CONFIG_MAPS.path(job.namespace, kept_output.name_for(job)))
        if stored and not is_owned_by(job, stored):
            raise ApiError(HTTPStatus.FORBIDDEN, "a ConfigMap of that name exists, and the job does not own it")
        return stored

    async def _failed(self, progress: _Progress, ended: Sequence[Execution], error: BackendError) -> datetime | None:
        job, last = progress.job, progress.failures >= len(_RETRY_SECONDS)
        refused = isinstance(error, ApiError) and error.status in (
            HTTPStatus.FORBIDDEN,
            HTTPStatus.UNPROCESSABLE_ENTITY,
        )
        if ended and (last or (refused and not progress.failures)):
            message = f"The ranks' output cannot be kept in the ConfigMap {kept_output.name_for(job)}, so it goes with"
            message += f" their pods: {printable(str(error), 500)}"
            log.warning("%s/%s: %s", job.namespace, job.name, message)
            with suppress(BackendError):
                await self._announce(job, Announce(f"output/{ended[-1].id}", "OutputNotKept", message, warning=True))
        if last:
            progress.done.update(one.id for one in ended)
            progress.readings, progress.unwritten, progress.failures, progress.retry_at = {}, KeptOutput(), 0, None
        else:
            progress.retry_at = now() + timedelta(seconds=_RETRY_SECONDS[progress.failures])
            progress.failures += 1
        return progress.retry_at

    def _changed(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._forget(old)
            old = None
        if new and (ends := _ends(new)) and (old is None or ends != _ends(old)):
            if old is None:
                self._unchecked.add(new["metadata"]["uid"])
            self._wake(key_of(new))

    def _forget(self, job: Document) -> None:
        uid = job["metadata"]["uid"]
        self._progress.pop(uid, None)
        self._unchecked.discard(uid)
        if (batch := owning_batch(job)) and uid in self._batch_jobs.get(batch.uid, ()):
            self._batch_jobs[batch.uid].remove(uid)
            if not self._batch_jobs[batch.uid]:
                del self._batch_jobs[batch.uid]


def _ends(job: Document) -> list[object]:
    """Changes when an execution ends or the job settles. Empty while there is nothing to keep."""
    if is_true(job, "Settled"):
        return ["settled"]
    executions = job.get("status", {}).get("executions", ())
    return [(one.get("id"), one.get("cause")) for one in executions if one.keys() & {"cause", "provisional"}]


def _has_failed_tasks(job: Document) -> bool:
    child = ChildJob.from_document(decompress(job))
    return child.finished and bool(child.unsuccessful)


def _settled_long_ago(record: JobStatus) -> bool:
    since = (c.last_transition_time for c in record.conditions if (c.type, c.status) == ("Settled", "True"))
    return any(now() - time > _CATCH_UP for time in since)


def _recorded(record: JobStatus, execution: Execution) -> dict[str, Object]:
    return {
        entry.uid: Object(entry.name, entry.uid, submission.number, attempt.number, entry.rank)
        for submission, attempt in attempts(record)
        if (submission.number, attempt.number) == (execution.submission, execution.attempt)
        for entry in attempt.objects
    }
