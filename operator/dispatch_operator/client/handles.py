"""What `Client.submit` and `Client.get` return. Every method blocks."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Literal, TypeVar, overload

from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import BatchAnswerAction
from dispatch_operator.client import answers, blocking, results
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import InvalidArgumentError, NotApplicableError, ResultError
from dispatch_operator.client.following import Listener, follow_output
from dispatch_operator.client.output import OutputQuery, job_output, task_output
from dispatch_operator.client.results import Row
from dispatch_operator.client.statuses import BatchStatus, JobStatus
from dispatch_operator.client.subjects import StoredBatch, Subject, fetch_again
from dispatch_operator.client.usage import current_usage
from dispatch_operator.client.waiting import Wait, raise_unless_well, warn
from dispatch_operator.kube.api import Api

T = TypeVar("T")
S = TypeVar("S", JobStatus, BatchStatus)
Seconds = float | timedelta

_MAX_SECONDS = 10**9


class Handle(Generic[S]):
    """One job or batch. It never acts on a later one of the same name: that raises NotFoundError."""

    _STATUS: type[S]

    def __init__(self, connection: Connection, subject: Subject) -> None:
        self._connection = connection
        self._subject = subject

    def __repr__(self) -> str:
        seen = printable(self._subject.phase or "new", 80)
        return f"<{type(self).__name__} {self._subject} in {self.namespace}, last seen {seen}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other.uid == self.uid

    def __hash__(self) -> int:
        return hash(self.uid)

    @property
    def name(self) -> str:
        return self._subject.ref.name

    @property
    def namespace(self) -> str:
        return self._subject.ref.namespace

    @property
    def uid(self) -> str:
        return self._subject.ref.uid

    def status(self) -> S:
        """Reads it, and brings a job's usage up to now. Its phase is None until an operator has seen it."""
        self._subject = self._call(_itself)
        return self._status_of(self._subject)

    def wait(self, timeout: Seconds | None = None, *, raise_on_hold: bool = False) -> S:
        """Returns once it has succeeded or is only planned, and raises JobFailedError or RefusedError otherwise.

        A hold is logged as a warning and waited out, unless `raise_on_hold` asks for a HeldError.
        After a WaitTimeoutError or an interrupt it goes on running.
        """
        subject = self._wait(timeout, raise_on_hold, _itself)
        raise_unless_well(subject)
        return self._status_of(subject)

    @overload
    def logs(
        self,
        task: int | str | None = None,
        *,
        rank: int | None = None,
        execution: int | str | None = None,
        previous: bool = False,
        follow: Literal[False] = False,
    ) -> str: ...

    @overload
    def logs(
        self,
        task: int | str | None = None,
        *,
        rank: int | None = None,
        execution: int | str | None = None,
        previous: bool = False,
        follow: Literal[True],
    ) -> Iterator[str]: ...

    def logs(
        self,
        task: int | str | None = None,
        *,
        rank: int | None = None,
        execution: int | str | None = None,
        previous: bool = False,
        follow: bool = False,
    ) -> str | Iterator[str]:
        """A rank's output so far, or that of a batch's `task`. With `follow`, its lines as they come.

        With `follow` alone it gives rank 0 of each execution in turn, until the job has finished.
        """
        if isinstance(self._subject, StoredBatch) != (task is not None):
            fix = "name a task, as in logs(task=0)" if task is None else "task is for batches"
            raise InvalidArgumentError(f"{self._subject} is a {self._subject.KIND}; {fix}")
        if execution is not None and previous:
            raise InvalidArgumentError("give one of execution and previous")
        if rank is not None and (not isinstance(rank, int) or rank < 0):
            raise InvalidArgumentError(f"rank: {rank!r} must be a whole number from 0")
        query = OutputQuery(None if execution is None else str(execution), previous, rank, follow)

        async def produce(put: Callable[[str], Awaitable[None]]) -> None:
            async def read(api: Api) -> None:
                async for line in _output(api, await fetch_again(api, self._subject), str(task), query):
                    if line:
                        await put(line.decode(errors="replace"))

            await self._connection.call(read)

        lines = blocking.iterate(produce)
        return lines if follow else "".join(lines)

    def cancel(self, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Stops it for good, and keeps its record. `timeout` is how long to wait until that is recorded."""
        max_wait = _span(timeout)
        self._subject = self._call(lambda api, subject: answers.cancel(api, subject, note, max_wait))

    def release(self, target: str | None = None, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Ends a hold, and runs the job again. `target` may be left out if only one fits."""
        self._answer("release", target, note, timeout)

    def abandon(self, target: str | None = None, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Stops waiting for what an escalation names."""
        self._answer("abandon", target, note, timeout)

    def ack(self, target: str | None = None, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Marks an escalation as seen."""
        self._answer("ack", target, note, timeout)

    def give_up(self, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Fails it, with the note as the reason."""
        self._answer("give-up", None, note, timeout)

    def resume(self, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Goes on submitting a batch's jobs after a refusal."""
        self._answer("resume", None, note, timeout)

    def retry_failed(self, *, note: str | None = None, timeout: Seconds = 30) -> None:
        """Submits a batch's failed tasks again."""
        self._answer("retry-failed", None, note, timeout)

    def _answer(self, action: BatchAnswerAction, target: str | None, note: str | None, timeout: Seconds) -> None:
        max_wait = _span(timeout)

        async def send(api: Api, subject: Subject) -> Subject:
            return await answers.send_answer(api, subject, answers.make_answer(subject, action, target, note), max_wait)

        self._subject = self._call(send)

    def _call(self, work: Callable[[Api, Subject], Awaitable[T]]) -> T:
        async def afresh(api: Api) -> T:
            return await work(api, await fetch_again(api, self._subject))

        return blocking.run(self._connection.call(afresh))

    def _wait(self, timeout: Seconds | None, raise_on_hold: bool, read: Callable[[Api, Subject], Awaitable[T]]) -> T:
        seconds = None if timeout is None else _span(timeout).total_seconds()
        wait = Wait(self._connection, self._subject, seconds, raise_on_hold)
        try:
            return blocking.run(wait.then(read))
        finally:
            self._subject = wait.subject

    def _final_rows(self, timeout: Seconds | None, raise_on_hold: bool) -> list[Row]:
        async def read(api: Api, subject: Subject) -> list[Row]:
            rows = await results.rows(api, subject) if subject.result else []
            raise_unless_well(subject, rows)
            if not subject.result:
                raise NotApplicableError(f"{subject} is only planned, so it has no result; remove spec.planOnly")
            return rows

        return self._wait(timeout, raise_on_hold, read)

    def _status_of(self, subject: Subject) -> S:
        if subject.problem:
            warn(str(subject.unreadable_error()))
        status = self._STATUS.model_construct(**dict(subject.record))
        status.usage = current_usage(subject, datetime.now(UTC))
        return status


class Job(Handle[JobStatus]):
    _STATUS = JobStatus

    def result(self, timeout: Seconds | None = None, *, raise_on_hold: bool = False) -> dict[str, Any] | None:
        """Waits as `wait` does, and gives what rank 0 wrote to $DISPATCH_RESULT, or None if it wrote nothing."""
        [row] = self._final_rows(timeout, raise_on_hold)
        if row.result_problem:
            raise ResultError(f"{self._subject} has succeeded. {row.result_problem}")
        return row.result


class Batch(Handle[BatchStatus]):
    _STATUS = BatchStatus

    def result(self, timeout: Seconds | None = None, *, raise_on_hold: bool = False) -> list[Row]:
        """Waits as `wait` does, and gives a row for each task. If the batch fails, the exception has the rows."""
        return self._final_rows(timeout, raise_on_hold)

    def rows(self) -> list[Row]:
        """A row for each task as it stands now, whatever the batch's phase."""
        return self._call(results.rows)


async def _itself(_: Api, subject: Subject) -> Subject:
    return subject


def _output(api: Api, subject: Subject, task: str, query: OutputQuery) -> AsyncIterator[bytes]:
    if isinstance(subject, StoredBatch):
        return task_output(
            api, subject, task, query, on_end=lambda _: None, on_gone=lambda gone: warn(gone.summary), on_note=warn
        )
    if query == OutputQuery(follow=True):
        return follow_output(api, subject, Listener(on_warning=warn))
    return job_output(api, subject, query, warn)


def _span(timeout: Seconds) -> timedelta:
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise InvalidArgumentError(f"timeout: {timeout!r} must be a number of seconds from 0, or a timedelta")
    return timedelta(seconds=min(seconds, _MAX_SECONDS))
