"""Follows a job or a batch until it has finished, and says how far it has got."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from dispatch_operator.api.batch_status import BatchStatus
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.api.status import JobStatus
from dispatch_operator.client.subjects import S, StoredBatch, Subject, fetch_again
from dispatch_operator.core.batch.children import ChildJob
from dispatch_operator.core.batch.selections import not_retried
from dispatch_operator.core.job.record import live_execution
from dispatch_operator.kube.api import Api, ApiError

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 5
_REPLAY_SECONDS = 5
# Progress is written every 30 s at best. A job that is silent for much longer may have stopped moving.
_COUNTDOWN_SECONDS = 60


async def follow(api: Api, subject: Subject, on_error: Callable[[ApiError], None]) -> AsyncIterator[Subject]:
    """Yields the subject after each poll, until it has finished, is refused or is only planned.

    A poll that fails is reported to `on_error`, and tried again.
    """
    yield subject
    while not has_stopped(subject):
        await asyncio.sleep(_POLL_SECONDS)
        try:
            subject = await fetch_again(api, subject)
        except ApiError as error:
            on_error(error)
            await asyncio.sleep(_RETRY_SECONDS)
        yield subject


async def as_it_finished(api: Api, deleted: S) -> S | None:
    """Its last state, if ttlAfterFinished has deleted it between two looks. The API server replays recent changes."""
    if deleted.result or "ttlAfterFinished" not in deleted.spec:
        return deleted if deleted.result else None
    changes = api.changes(deleted.RESOURCE, deleted.ref.namespace, "", deleted.document["metadata"]["resourceVersion"])
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_REPLAY_SECONDS):
            async for change in changes:
                if change["type"] == "DELETED" and change["object"]["metadata"]["uid"] == deleted.ref.uid:
                    return last if (last := replace(deleted, document=change["object"])).result else None
    return None


def has_stopped(subject: Subject) -> bool:
    current = subject.record.observed_generation == subject.document["metadata"]["generation"]
    return current and (subject.result is not None or subject.phase in ("Refused", "Planned"))


@dataclass(frozen=True)
class Progress:
    done: int
    failed: int
    total: int
    """The tasks that `spec.only` has selected so far, or all of them."""


def progress_of(record: BatchStatus) -> Progress | None:
    if not (record.tasks and record.selections):
        return None
    tasks, chosen = record.tasks, [selection.only for selection in record.selections]
    selected = parse_ranges(",".join(filter(None, chosen))) if all(chosen) else Ranges()
    return Progress(tasks.succeeded + tasks.failed + tasks.cancelled, tasks.failed, len(selected) or tasks.total)


class TimeEstimator:
    """Estimates from the rate at which it has seen tasks finish. Until one has, it uses the batch's average rate."""

    def __init__(self) -> None:
        self._first: tuple[datetime, int] | None = None

    def time_left(self, progress: Progress, started: datetime, now: datetime) -> timedelta | None:
        if self._first is None or progress.done < self._first[1]:
            self._first = now, progress.done
        since, before = self._first if progress.done > self._first[1] else (started, 0)
        if not before < progress.done < progress.total:
            return None
        seconds = (now - since).total_seconds() * (progress.total - progress.done) / (progress.done - before)
        return timedelta(seconds=max(1, round(seconds)))


def job_time_left(record: JobStatus, now: datetime) -> float | None:
    """In seconds. None unless the execution that runs now has reported, since a rerun may go back."""
    progress, execution = record.progress, live_execution(record)
    if not (progress and progress.step_at and execution and execution.started_at and record.phase == "Running"):
        return None
    steps = (progress.total or 0) - (progress.step or 0)
    if progress.step is None or steps <= 0 or not progress.seconds_per_step or progress.step_at < execution.started_at:
        return None
    passed = min(max(0, (now - progress.step_at).total_seconds()), _COUNTDOWN_SECONDS)
    return max(0, steps * progress.seconds_per_step - passed)


async def failed_tasks(api: Api, batch: StoredBatch) -> Ranges:
    """If the list in the batch's record was cut short, the rest is read from the batch's jobs."""
    record = batch.record
    listed = parse_ranges(record.failed_indexes or "")
    if not record.failed_indexes_cut:
        return listed
    children = (ChildJob.from_document(job) for job in await batch.jobs(api))
    counted = (child for child in children if child.accepted and child.finished and not_retried(record, child))
    return listed.adding(task for child in counted for task in child.unsuccessful)


def parse_ranges(text: str) -> Ranges:
    """Empty if the text is empty or damaged."""
    try:
        return Ranges.parse(text)
    except ValueError:
        return Ranges()
