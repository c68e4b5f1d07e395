"""The status of a job and of a batch as a handle gives it: every field, but a repr that fits in a notebook's cell."""

from collections.abc import Iterator
from typing import Any

from dispatch_operator.api import batch_status, status


def _brief(record: status.Record, *names: str) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name in ("phase", "message", *names) if (value := getattr(record, name)) is not None)


class JobStatus(status.JobStatus):
    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return _brief(self, "reason", "result", "result_warning")


class BatchStatus(batch_status.BatchStatus):
    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return _brief(self, "tasks", "failed_indexes", "result_warning")
