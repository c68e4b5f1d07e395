"""Writes a cancel or an answer into the spec, and waits until the operator has recorded it."""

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
from dispatch_operator.client.errors import NotRecordedError
from dispatch_operator.client.subjects import Subject, fetch_again
from dispatch_operator.kube.api import MERGE_PATCH, Api, ApiError
from dispatch_operator.kube.resources import Document

FIELD_MANAGER = "dispatch"
CANCEL_NOTE = f"{GROUP}/cancel-note"
_MAX_CONFLICTS = 50
_MAX_POLL_SECONDS = 1.0


class SpecEdit(Protocol):
    def patch(self, subject: Subject) -> Document | None:
        """The merge patch that makes the edit. None if the spec already has it."""

    def recorded(self, subject: Subject) -> bool: ...


@dataclass(frozen=True)
class CancelEdit:
    note: str | None

    def patch(self, subject: Subject) -> Document | None:
        if subject.spec.get("cancel"):
            return None
        return {"spec": {"cancel": True}, "metadata": {"annotations": {CANCEL_NOTE: self.note}} if self.note else {}}

    def recorded(self, subject: Subject) -> bool:
        return subject.result is not None


@dataclass(frozen=True)
class AnswerEdit:
    answer: Answer

    def patch(self, subject: Subject) -> Document | None:
        """It also drops the recorded answers from the spec. They are final, so that loses nothing."""
        waiting = unrecorded_answers(subject)
        if any(entry["id"] == self.answer.id for entry in waiting):
            return None
        if len(waiting) >= MAX_ANSWERS:
            full = f"{subject} has {MAX_ANSWERS} answers that are not recorded yet"
            raise NotRecordedError(f"{full}; is the operator running?")
        return {"spec": {"answers": [*waiting, self.answer.document()]}}

    def recorded(self, subject: Subject) -> bool:
        return self.answer.id in subject.answer_ids


def unrecorded_answers(subject: Subject) -> list[Document]:
    recorded = subject.answer_ids
    return [entry for entry in subject.spec.get("answers") or () if entry["id"] not in recorded]


async def write_and_wait(api: Api, subject: Subject, edit: SpecEdit, max_wait: timedelta) -> Subject:
    """Returns the subject once the edit is recorded or, with a `max_wait` of zero, once it is written."""
    deadline, pause = time.monotonic() + max_wait.total_seconds(), 0.05
    while True:
        # Written again if it is missing, as a GitOps tool may revert the field before the operator has seen it.
        subject = await patch(api, subject, lambda current: None if edit.recorded(current) else edit.patch(current))
        if edit.recorded(subject) or not max_wait:
            return subject
        if (left := deadline - time.monotonic()) <= 0:
            raise _timed_out(subject, max_wait)
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 2, _MAX_POLL_SECONDS)
        subject = await fetch_again(api, subject)


def _timed_out(subject: Subject, max_wait: timedelta) -> NotRecordedError:
    late = f"{subject} has the request in its spec, but it was not recorded within {duration_text(max_wait)}"
    if any(e.kind == "unreadable-record" and e.in_force for e in subject.record.escalations):
        return NotRecordedError(f"{late}; the operator cannot read the record, and the request may wait until it can")
    return NotRecordedError(f"{late}; it takes effect once an operator serves the namespace {subject.ref.namespace}")


async def patch(api: Api, subject: Subject, make_patch: Callable[[Subject], Document | None]) -> Subject:
    """Sends a merge patch, since a server-side apply would remove what this field manager wrote before.

    The patch names the resourceVersion that was read. So it cannot undo someone else's edit, or change a new job of
    the same name. After a conflict, `make_patch` is asked again with the current version.
    """
    for _ in range(_MAX_CONFLICTS):
        if (change := make_patch(subject)) is None:
            return subject
        version = {"resourceVersion": subject.document["metadata"]["resourceVersion"]}
        body = change | {"metadata": change.get("metadata", {}) | version}
        try:
            return type(subject)(
                await api.call("PATCH", subject.path, body, content_type=MERGE_PATCH, fieldManager=FIELD_MANAGER)
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
        subject = await fetch_again(api, subject)
    raise NotRecordedError(f"{subject} kept changing, and nothing was written; try again")
