"""Follows a job to its end: a rank's output in each execution, once, and what happens to the job meanwhile."""

import asyncio
import io
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from dispatch_operator.api.history import Execution
from dispatch_operator.api.plan import Address
from dispatch_operator.client.errors import NotFoundError, OutputGoneError
from dispatch_operator.client.log_cursor import LogCursor
from dispatch_operator.client.progress import as_it_finished, has_stopped
from dispatch_operator.client.rank_output import (
    as_written,
    check_rank,
    connect_for_output,
    find_pod,
    kept_end,
    log_path,
    main_container,
)
from dispatch_operator.client.subjects import StoredJob, fetch_again
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.port import BackendError, KeepsOutput
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.resources import Document

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2
_LAST_TRIES = 3
# A connection that a sleeping laptop has lost looks like a silent job, so a silent stream is opened again.
_SILENT_SECONDS = 120
# A stream from a node that is out of reach never ends.
_STALLED_SECONDS = 5
_SETTLE_SECONDS = 60
_HELD_BACK_SECONDS = 20


@dataclass(frozen=True)
class Listener:
    on_state: Callable[[StoredJob], None] = lambda _job: None
    """Gets the job whenever it is read, and last as it has ended."""
    on_end: Callable[[Execution], None] = lambda _execution: None
    """Gets each execution once it has ended, after its output."""
    on_warning: Callable[[str], None] = lambda _text: None
    """Told of output that is missing, and of calls that fail. Those are tried again."""


async def follow_output(api: Api, job: StoredJob, listener: Listener | None = None) -> AsyncGenerator[bytes]:
    """Yields lines until the job has finished, is refused or is only planned. Raises NotFoundError if it is deleted."""
    async with aclosing(follow_executions(api, job, listener or Listener())) as executions:
        async for lines in executions:
            async for line in lines:
                yield line


def follow_executions(
    api: Api, job: StoredJob, listener: Listener, *, rank: int = 0, skip: int = 0, for_output: bool = False
) -> AsyncGenerator[AsyncIterator[bytes]]:
    """The lines of each execution but the first `skip`. Read each to its end before asking for the next.

    With `for_output`, output that this user may not read is an error. Otherwise the job's end is still waited for.
    """
    return _Follower(api, job, listener, rank, skip, for_output).executions()


class _Follower:
    def __init__(self, api: Api, job: StoredJob, listener: Listener, rank: int, skip: int, for_output: bool) -> None:
        self._api, self._job, self._listener, self._rank = api, job, listener, rank
        self._for_output, self._denials = for_output, 0
        self._done = {one.id for number, one in job.numbered_executions if number <= skip}
        self._last = skip
        """The number of the last execution that is done."""
        self._cursors: dict[str, LogCursor] = {}
        """By the pod's UID, since a scheduler's own rerun may stay in its pod."""
        self._backends: dict[str, KeepsOutput] = {}
        self._read_from: str | None = None
        self._look_at, self._reported_at = 0.0, time.monotonic()
        self._finished_at: float | None = None
        self._failing: set[str] = set()

    async def executions(self) -> AsyncGenerator[AsyncIterator[bytes]]:
        while True:
            check_rank(self._job, self._rank)
            waiting = [(n, one) for n, one in self._job.numbered_executions if one.id not in self._done]
            # Until it has started, an execution can still be taken off the record.
            began = waiting and (waiting[0][1].started_at or waiting[0][1].cause)
            if began and (resolved := self._job.resolved_at(waiting[0][1].submission)):
                number, execution = waiting[0]
                if number > self._last + 1:
                    self._listener.on_warning(f"the output of {number - self._last - 1} old execution(s) is skipped")
                self._report()
                async with aclosing(self._lines(resolved.backend, execution)) as lines:
                    yield lines
                while not self._now(execution).cause and not self._is_over(execution):
                    await self._pause()
                self._listener.on_end(self._now(execution))
                self._done.add(execution.id)
                self._last = number
            elif has_stopped(self._job):
                break
            else:
                await self._pause()
        # A failed job's result is recorded by the time that it is settled, which a lost node may put off for good.
        while self._job.result == "failed" and not (self._is_settled() or _has_lost_a_node(self._job)):
            await self._pause()
        if not self._job.can_read("plan", "executions", "moves"):
            self._listener.on_warning(f"some output may be missing: {self._job.unreadable_error()}")
        self._listener.on_state(self._job)

    async def _lines(self, address: Address, execution: Execution) -> AsyncGenerator[bytes]:
        read = self._from_scheduler(address, execution) if address.outside else self._from_pod(execution)
        if address.name != self._read_from:
            # What went wrong on one backend must not hide the trouble of the next.
            self._read_from = address.name
            self._failing.discard("output")
        async with aclosing(read) as lines:
            async for line in lines:
                if line := as_written(line):
                    yield line

    async def _from_pod(self, execution: Execution) -> AsyncGenerator[bytes]:
        gap = f"some output of execution {execution.id} may be missing here: its log no longer reaches that far back"
        cursor, failures, whole, stalled = LogCursor(partial(self._listener.on_warning, gap)), 0, False, False
        while not whole and failures < _LAST_TRIES:
            over = self._is_over(execution)
            try:
                pod = await find_pod(self._api, self._job, self._now(execution), self._rank)
                if pod is None and self._now(execution).cause:
                    break
                if pod:
                    cursor = self._cursors.setdefault(pod["metadata"]["uid"], cursor)
                    # A stream can end early with no error. Only a read that began after the end is known to be whole.
                    last = over or _has_exited(pod)
                    async with aclosing(self._log(pod, execution, cursor, follow=not (last or stalled))) as lines:
                        async for line in lines:
                            yield line
                    whole = last
                    self._failing.discard("output")
            except TimeoutError:
                failures += _LAST_TRIES if self._now(execution).cause == "node-lost" else stalled
                stalled = True
            except ApiError as error:
                failures += await self._read_failed(error, execution, over=over)
            if not whole:
                await self._pause()
        yield cursor.last_line()
        # The kubelet removes the log of a stopped pod before the pod, and then answers with no error.
        if not (whole and pod and "deletionTimestamp" not in pod["metadata"]):
            for line in io.BytesIO(await self._kept(execution, cursor)):
                yield line

    async def _log(
        self, pod: Document, execution: Execution, cursor: LogCursor, *, follow: bool
    ) -> AsyncGenerator[bytes]:
        """One read. It raises TimeoutError if it is silent for long after the execution has ended."""
        query = {"container": main_container(pod), "timestamps": "true", "follow": str(follow).lower()}
        chunks = self._api.chunks(log_path(self._job, pod), query, _SILENT_SECONDS if follow else 0)
        cursor.rewind()
        while chunk := await self._next(chunks, execution):
            for line in cursor.feed(chunk):
                yield line

    async def _next(self, chunks: AsyncIterator[bytes], execution: Execution) -> bytes:
        """Goes on looking at the job while it waits."""
        began = time.monotonic()
        reading, since = asyncio.ensure_future(anext(chunks, b"")), began
        try:
            while True:
                await asyncio.wait([reading], timeout=_POLL_SECONDS)
                await self._look()
                if reading.done():
                    return reading.result()
                if not self._now(execution).cause:
                    since = time.monotonic()
                elif time.monotonic() - since > _STALLED_SECONDS:
                    raise TimeoutError
        except ApiError:
            if time.monotonic() - began < _SILENT_SECONDS:
                raise
            return b""
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _kept(self, execution: Execution, cursor: LogCursor) -> bytes:
        """What the operator kept of a log that is gone, as far as it is new."""
        if not self._now(execution).started_at:
            return b""
        kept = None
        with suppress(ApiError, OutputGoneError):
            kept = await kept_end(self._api, self._job, self._now(execution), self._rank)
        if kept is None and not cursor.has_read:
            self._listener.on_warning(f"the output of execution {execution.id} is gone or out of reach")
        return cursor.beyond(kept or b"")

    async def _from_scheduler(self, address: Address, execution: Execution) -> AsyncGenerator[bytes]:
        offset, rest, failures = 0, b"", 0
        while failures < _LAST_TRIES:
            # Checked before the read, so that nothing written before the end is missed.
            over = self._is_over(execution)
            try:
                if address.name not in self._backends:
                    self._backends[address.name] = connect_for_output(self._api, address)
                backend = self._backends[address.name]
                while chunk := await backend.read_output(self._job.ref, execution.id, self._rank, offset):
                    offset += len(chunk)
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line + b"\n"
                self._failing.discard("output")
                if over:
                    break
            except NotFoundError as error:
                self._warn_once("output", str(error))
                break
            except BackendError as error:
                failures += await self._read_failed(error, execution, over=over)
            await self._pause(2 * _POLL_SECONDS)
        yield rest
        if failures >= _LAST_TRIES and execution.started_at:
            self._listener.on_warning(f"the rest of the output of execution {execution.id} is out of reach")

    async def _read_failed(self, error: BackendError, execution: Execution, *, over: bool) -> int:
        """Returns how many of the last tries it has used. None is, while the API server itself is out of reach."""
        status = error.status if isinstance(error, ApiError) else None
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND) or not self._now(execution).started_at:
            # The rank has not started, or its pod has gone.
            return _LAST_TRIES if over else 0
        # An API server that is starting denies requests for a moment, so only several in a row count.
        earlier = self._denials if "output" in self._failing else 0
        self._denials = earlier + 1 if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) else 0
        if self._for_output and self._denials >= _LAST_TRIES:
            raise error
        self._warn_once("output", f"the output cannot be read: {error}; trying again")
        await self._pause(_RETRY_SECONDS)
        return over and "status" not in self._failing

    def _now(self, execution: Execution) -> Execution:
        return next((one for one in self._job.record.executions if one.id == execution.id), execution)

    def _is_over(self, execution: Execution) -> bool:
        """Whether it writes no more. A rank that is stopped still does for its grace period."""
        record, now = self._job.record, self._now(execution)
        if now not in record.executions or now.cause in ("none", "node-lost") or self._is_settled():
            return True
        place = execution.submission, execution.attempt
        cleared = any(a.cleared and (s.number, a.number) == place for s, a in attempts(record))
        return bool(now.cause) and (cleared or now is not record.executions[-1])

    def _is_settled(self) -> bool:
        """A job may never settle, so that is waited for only for a while."""
        overdue = self._finished_at is not None and time.monotonic() - self._finished_at > _SETTLE_SECONDS
        return overdue or self._job.record.is_true("Settled")

    async def _pause(self, seconds: float = _POLL_SECONDS) -> None:
        await asyncio.sleep(seconds)
        await self._look()

    async def _look(self) -> None:
        if time.monotonic() < self._look_at:
            return
        try:
            self._job = await fetch_again(self._api, self._job)
        except ApiError as error:
            self._warn_once("status", f"{error}; trying again")
            self._look_at = time.monotonic() + _RETRY_SECONDS
            return
        except NotFoundError:
            if (finished := await as_it_finished(self._api, self._job)) is None:
                raise
            self._job, self._finished_at = finished, -float("inf")
        self._look_at = time.monotonic() + _POLL_SECONDS
        self._failing.discard("status")
        if self._job.result and self._finished_at is None:
            self._finished_at = time.monotonic()
        self._report()

    def _report(self) -> None:
        """What follows from an execution's end is held back until that end is told, unless that takes long."""
        untold = any(one.cause and one.id not in self._done for one in self._job.record.executions)
        if not (untold or has_stopped(self._job)) or time.monotonic() - self._reported_at > _HELD_BACK_SECONDS:
            self._reported_at = time.monotonic()
            self._listener.on_state(self._job)

    def _warn_once(self, about: str, text: str) -> None:
        if about not in self._failing:
            self._failing.add(about)
            self._listener.on_warning(text)


def _has_exited(pod: Document) -> bool:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return any(one["name"] == main_container(pod) and "terminated" in one.get("state", {}) for one in statuses)


def _has_lost_a_node(job: StoredJob) -> bool:
    return any(execution.cause == "node-lost" for execution in job.record.executions)
