"""What the client raises. Each message is written for the person who asked."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence

    from dispatch_operator.api.plan import Refusal
    from dispatch_operator.client.results import Row


class ClientError(Exception):
    """The base of all the others."""

    def __reduce__(self) -> tuple[Any, ...]:
        """By default pickle calls `__init__` with the message, and some subclasses take other arguments."""
        return _unpickled, (type(self), self.args), vars(self)


def _unpickled(kind: type[ClientError], args: tuple[object, ...]) -> ClientError:
    return kind.__new__(kind, *args)


class InvalidArgumentError(ClientError):
    """What was asked for is malformed, whatever state the cluster is in."""


class ClusterError(ClientError):
    """The cluster or a scheduler cannot be reached, or has refused a call."""


class NotFoundError(ClientError):
    """There is no such job, batch, execution, rank or task, or there no longer is."""


class AmbiguousError(ClientError):
    """More than one job, batch or escalation fits."""


class NotApplicableError(ClientError):
    """The cancel or the answer does not apply to the job or batch as it is now."""


class NotRecordedError(ClientError):
    """The cancel or the answer could not be written, or no operator recorded it in time."""


class UnreadableRecordError(ClientError):
    """The part of the record that is needed was damaged, or has a later release's values."""


class NameTakenError(ClientError):
    """A job or batch of that name exists already. It is left alone."""


class RefusedError(ClientError):
    """The planner has refused the spec, so nothing runs."""

    def __init__(self, name: str, refusal: "Refusal") -> None:
        super().__init__(f"{name} is refused: {refusal.kind}, at step {refusal.step}: {refusal.message}")
        self.name = name
        self.cause = refusal.kind
        self.reason = refusal.message
        self.step = refusal.step


class _LossError(ClientError):
    def __init__(
        self,
        message: str,
        *,
        name: str,
        cause: str | None,
        reason: str | None = None,
        exit_code: int | None = None,
        detail: str = "",
        rows: "Sequence[Row]" = (),
    ) -> None:
        super().__init__(message)
        self.name = name
        self.cause = cause
        self.reason = reason
        self.exit_code = exit_code
        self.detail = detail
        self.rows = list(rows)
        """If `result` raised it: every task, even those that succeeded."""


class JobFailedError(_LossError):
    """The job or batch has finished, and did not succeed."""


class JobCancelledError(JobFailedError):
    """It did not succeed because it was cancelled."""


class HeldError(_LossError):
    """The job or batch waits for a person's answer."""


class WaitTimeoutError(ClientError, TimeoutError):
    """The wait is over. The job or batch goes on."""


class ResultError(ClientError):
    """The job has succeeded, but what it wrote as its result is too large or malformed."""


class NoOutputYetError(ClientError):
    """The rank has not started, but it still may."""


class OutputGoneError(ClientError):
    def __init__(self, summary: str, last_lines: str) -> None:
        """`last_lines` is the end of the output, if the record has kept it."""
        super().__init__(summary + (f". The record has its end:\n{last_lines}" if last_lines else ""))
        self.summary = summary
