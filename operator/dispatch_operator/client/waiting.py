"""Waits for a job or batch to finish, through faults of the API server, and turns a bad end into an exception."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from dispatch_operator.api.text import printable
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import (
    ClusterError,
    HeldError,
    JobCancelledError,
    JobFailedError,
    NotFoundError,
    RefusedError,
    WaitTimeoutError,
)
from dispatch_operator.client.notices import open_notices
from dispatch_operator.client.progress import as_it_finished, follow
from dispatch_operator.client.results import Row
from dispatch_operator.client.subjects import StoredJob, Subject, fetch_again
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.refusals import reply_to

T = TypeVar("T")

_FIRST_LOOK_SECONDS = 15
_RETRY_SECONDS = 1
# An API server that is starting refuses requests until it has read the roles.
_MAX_REFUSALS = 5
_MAX_TEXT_BYTES = 4096


def warn(text: str) -> None:
    """Python prints it to standard error unless the program has set up logging."""
    logging.getLogger("dispatch_operator").warning("%s", printable(text, _MAX_TEXT_BYTES))


@dataclass
class Wait:
    connection: Connection
    subject: Subject
    """As it was last seen."""
    seconds: float | None
    raise_on_hold: bool
    _told: set[str] = field(default_factory=set)
    _errors: list[ApiError] = field(default_factory=list)
    """Since the last answer."""

    async def then(self, read: Callable[[Api, Subject], Awaitable[T]]) -> T:
        """Calls `read` once the subject has finished, is refused or is only planned."""
        now = asyncio.get_running_loop().time()
        deadline = None if self.seconds is None else now + self.seconds

        async def look(api: Api) -> T:
            try:
                async for subject in follow(api, await fetch_again(api, self.subject), _raise):
                    self._note(subject)
                    limit.reschedule(deadline)
            except NotFoundError:
                expires = "ttlAfterFinished" in self.subject.spec
                if not (expires and (expired := await as_it_finished(api, self.subject))):
                    raise
                self.subject = expired
            limit.reschedule(None)
            return await read(api, self.subject)

        try:
            # However short the time, it looks once.
            async with asyncio.timeout_at(deadline and max(deadline, now + _FIRST_LOOK_SECONDS)) as limit:
                while True:
                    try:
                        return await self.connection.connected(look)
                    except ApiError as error:
                        self._note_error(error)
                    if limit.expired():
                        raise TimeoutError
                    limit.reschedule(deadline)
                    await asyncio.sleep(_RETRY_SECONDS)
        except TimeoutError:
            raise self._timed_out() from None

    def _note(self, subject: Subject) -> None:
        self.subject = subject
        self._errors.clear()
        if subject.result:
            return
        if self.raise_on_hold and subject.phase == "Held":
            raise _loss_error(HeldError, subject, "is held")
        for notice in open_notices(subject):
            if notice.id not in self._told:
                self._told.add(notice.id)
                answer = f"{notice.action.replace('-', '_')}()"
                warn(f"{subject} calls for a person, and the wait goes on. To answer: {answer}. {notice.description}")

    def _note_error(self, error: ApiError) -> None:
        self._errors.append(error)
        if sum(reply_to(one).result != "no-answer" for one in self._errors) >= _MAX_REFUSALS:
            raise ClusterError(f"{self.subject} cannot be read, and is left as it is: {error}") from None
        if len(self._errors) == 1:
            warn(f"{self.subject}: {error}; trying again")

    def _timed_out(self) -> WaitTimeoutError:
        subject = self.subject
        seen = f"{subject.phase}: {subject.record.message}" if subject.phase else "No operator has seen it yet."
        state = f"The last request failed: {self._errors[-1]}" if self._errors else seen
        late = f"{subject} has not finished within {self.seconds:g}s, and goes on"
        return WaitTimeoutError(printable(f"{late}. {state}", _MAX_TEXT_BYTES))


def raise_unless_well(subject: Subject, rows: Sequence[Row] = ()) -> None:
    """For a subject whose wait is over."""
    if subject.result == "cancelled":
        raise _loss_error(JobCancelledError, subject, "was cancelled", rows)
    if subject.result not in (None, "succeeded"):
        raise _loss_error(JobFailedError, subject, "has failed", rows)
    if not subject.result and subject.phase == "Refused":
        refusal = subject.record.refusal
        raise RefusedError(str(subject), refusal) if refusal else subject.unreadable_error()


def _loss_error(
    kind: type[JobFailedError | HeldError], subject: Subject, what: str, rows: Sequence[Row] = ()
) -> JobFailedError | HeldError:
    # Read from the document, since the record leaves out a cause that only a later release knows.
    ending = subject.status.get("outcome") or subject.status.get("hold")
    ending = ending if isinstance(ending, dict) else {}
    cause, message, exit_code = ending.get("cause"), subject.record.message or "", None
    if isinstance(subject, StoredJob):
        reason = subject.record.reason
        exit_code = next((last.exit_code for last in subject.record.executions[-1:] if last.cause == cause), None)
    else:
        reason = next((commonest.reason for commonest in subject.record.task_failures), None)
    why = f" ({', '.join(filter(None, (cause, reason)))})" if cause else ""
    return kind(
        printable(f"{subject} {what}{why}: {message}", _MAX_TEXT_BYTES),
        name=str(subject),
        cause=cause,
        reason=reason,
        exit_code=exit_code,
        detail=ending.get("detail") or message,
        rows=rows,
    )


def _raise(error: ApiError) -> None:
    raise error
