"""Writes what a person asks of a job into its spec, and waits until the operator has recorded it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from typing import Protocol

from dispatch_operator.api.job import MAX_ANSWERS, Answer
from dispatch_operator.api.names import GROUP
from dispatch_operator.api.units import duration_text
from dispatch_operator.cli.jobs import Subject, fetch_again
from dispatch_operator.cli.terminal import CommandError
from dispatch_operator.kube.api import MERGE_PATCH, Api, ApiError
from dispatch_operator.kube.resources import Document

FIELD_MANAGER = "dispatch"
CANCEL_NOTE = f"{GROUP}/cancel-note"
_MAX_CONFLICTS = 50
_LONGEST_PAUSE = 1.0

Edit = Callable[[Subject], Document | None]
"""The merge patch that a job still needs, if any."""


class Intent(Protocol):
    def patch(self, job: Subject) -> Document | None:
        """None if the spec already says it."""

    def recorded(self, job: Subject) -> bool: ...


@dataclass(frozen=True)
class Cancelling:
    note: str | None

    def patch(self, job: Subject) -> Document | None:
        if job.spec.get("cancel"):
            return None
        return {"spec": {"cancel": True}, "metadata": {"annotations": {CANCEL_NOTE: self.note}} if self.note else {}}

    def recorded(self, job: Subject) -> bool:
        return job.record.outcome is not None


@dataclass(frozen=True)
class Answering:
    answer: Answer

    def patch(self, job: Subject) -> Document | None:
        waiting = unrecorded(job)
        if any(entry["id"] == self.answer.id for entry in waiting):
            return None
        if len(waiting) >= MAX_ANSWERS:
            raise CommandError(f"{job} has {MAX_ANSWERS} answers that are not recorded yet; is the operator running?")
        return {"spec": {"answers": [*waiting, self.answer.document()]}}

    def recorded(self, job: Subject) -> bool:
        return any(answer.id == self.answer.id for answer in job.record.answers)


def unrecorded(job: Subject) -> list[Document]:
    """The others are final, so dropping them from the spec loses nothing."""
    known = {answer.id for answer in job.record.answers}
    return [entry for entry in job.spec.get("answers") or () if entry["id"] not in known]


async def record(api: Api, job: Subject, intent: Intent, patience: timedelta) -> Subject:
    """The job with the intent recorded; or, with no patience, only written."""
    deadline, pause = time.monotonic() + patience.total_seconds(), 0.05
    while True:
        # Asked each time, as a GitOps tool may revert the field before the operator has seen it.
        job = await edit(api, job, lambda current: None if intent.recorded(current) else intent.patch(current))
        if intent.recorded(job) or not patience:
            return job
        if (left := deadline - time.monotonic()) <= 0:
            late = f"{job} has the request in its spec, but it was not recorded within {duration_text(patience)}"
            raise CommandError(f"{late}; it takes effect once an operator serves the namespace {job.ref.namespace}")
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 2, _LONGEST_PAUSE)
        job = await fetch_again(api, job)


async def edit(api: Api, job: Subject, change: Edit) -> Subject:
    """A merge patch, as an apply would remove what this field manager wrote before.

    It holds only for the version that was read, so it undoes nobody's edit and reaches no new job of the same name.
    """
    for _ in range(_MAX_CONFLICTS):
        if (patch := change(job)) is None:
            return job
        version = {"resourceVersion": job.document["metadata"]["resourceVersion"]}
        body = patch | {"metadata": patch.get("metadata", {}) | version}
        try:
            return type(job)(
                await api.call("PATCH", job.path, body, content_type=MERGE_PATCH, fieldManager=FIELD_MANAGER)
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
        job = await fetch_again(api, job)
    raise CommandError(f"{job} kept changing, and nothing was written; try again")
