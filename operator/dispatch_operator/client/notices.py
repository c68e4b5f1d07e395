"""What waits for a person: open escalations and holds, each with the answer that it takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dispatch_operator.api.escalation import Escalation, answer_to
from dispatch_operator.api.vocabulary import BatchAnswerAction
from dispatch_operator.client.errors import UnreadableRecordError
from dispatch_operator.client.subjects import StoredBatch, StoredJob, Subject, list_subjects
from dispatch_operator.core.batch.escalations import answer_to_batch
from dispatch_operator.core.job.run.wording import standing_output
from dispatch_operator.core.notices import with_output
from dispatch_operator.core.port import JobRef
from dispatch_operator.kube.api import Api

NoticeAction = BatchAnswerAction | Literal["cancel"]


@dataclass(frozen=True)
class OpenNotice:
    """An open escalation, or a hold."""

    subject: JobRef
    type: Literal["escalation", "hold"]
    id: str
    since: datetime
    description: str
    action: NoticeAction
    """What answers it."""
    target: str | None
    """What that answer has to name."""


async def list_open_notices(api: Api, namespace: str | None) -> tuple[list[OpenNotice], list[UnreadableRecordError]]:
    """The notices, oldest first, and an error for each job or batch that has one which cannot be read."""
    notices, errors = list[OpenNotice](), []
    async for subject in list_subjects(api, namespace):
        notices += open_notices(subject)
        lost_hold = isinstance(subject, StoredJob) and subject.hold is None and not subject.can_read("hold")
        if lost_hold or not subject.can_read("escalations"):
            errors.append(subject.unreadable_error())
    return sorted(notices, key=lambda notice: notice.since), errors


def open_notices(subject: Subject) -> Iterator[OpenNotice]:
    ref = subject.ref
    output = standing_output(subject.record) if isinstance(subject, StoredJob) else ""
    # A job that is cancelled while its record cannot be read keeps its hold, but nothing waits for a release.
    if isinstance(subject, StoredJob) and (hold := subject.hold) and not subject.result:
        since = subject.held_since(hold)
        yield OpenNotice(
            ref, "hold", hold.instance, since, with_output(hold.description, output), "release", hold.instance
        )
    for escalation in (escalation for escalation in subject.record.escalations if escalation.open):
        # For a later release's kind we can only offer ack, so the command that the operator gave is shown too.
        description = escalation.description if escalation.kind else escalation.detail
        if escalation.kind == "failed":
            description = with_output(description, output)
        answer = _answer(subject, escalation)
        yield OpenNotice(ref, "escalation", escalation.id, escalation.committed_at, description, *answer)


def _answer(subject: Subject, escalation: Escalation) -> tuple[NoticeAction, str | None]:
    is_batch = isinstance(subject, StoredBatch)
    action: NoticeAction = answer_to_batch(escalation.id) if is_batch else answer_to(escalation.kind)
    if action in ("resume", "retry-failed", "cancel"):
        return action, None
    return action, escalation.about if action == "release" and not is_batch else escalation.id
