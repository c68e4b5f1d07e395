"""What the client raises. Each message is written for the person who asked."""


class ClientError(Exception):
    """The base of all the others."""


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


class NoOutputYetError(ClientError):
    """The rank has not started, but it still may."""


class OutputGoneError(ClientError):
    def __init__(self, summary: str, last_lines: str) -> None:
        """`last_lines` is the end of the output, if the record has kept it."""
        super().__init__(summary + (f". The record has its end:\n{last_lines}" if last_lines else ""))
        self.summary = summary
