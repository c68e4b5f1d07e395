"""Cancels a job or a batch, or answers its hold or one of its escalations."""

import secrets
from datetime import timedelta

from dispatch_operator.api.batch import BatchAnswer
from dispatch_operator.api.escalation import answer_to
from dispatch_operator.api.job import Answer
from dispatch_operator.api.reading import UnreadableError, read
from dispatch_operator.api.vocabulary import BatchAnswerAction
from dispatch_operator.client import edits
from dispatch_operator.client.errors import AmbiguousError, InvalidArgumentError, NotApplicableError
from dispatch_operator.client.subjects import StoredBatch, Subject
from dispatch_operator.core.batch.escalations import answer_for, topic_of
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import Document

# The actions that need a target, and what to say if there is none.
_NO_TARGET: dict[BatchAnswerAction, str] = {
    "release": "is not held",
    "abandon": "has no escalation that can be abandoned",
    "ack": "has no open escalation",
}


async def cancel(api: Api, subject: Subject, note: str | None, max_wait: timedelta) -> Subject:
    """Returns the subject afterwards. With a `max_wait` of zero it may have no result yet."""
    after = await edits.write_and_wait(api, subject, edits.CancelEdit(note), max_wait)
    if after.result not in (None, "cancelled"):
        raise NotApplicableError(f"{after} was not cancelled, as it has already {after.result}")
    # A manifest that says `cancel: false` would conflict with our value on its next server-side apply.
    if after.result and subject.spec.get("cancel") is False:
        await edits.patch(api, after, _restore_cancel_false)
    return after


def _restore_cancel_false(subject: Subject) -> Document | None:
    return {"spec": {"cancel": False}} if subject.spec.get("cancel") else None


def make_answer(subject: Subject, action: BatchAnswerAction, target: str | None, note: str | None) -> Answer:
    """`target` may be left out if only one fits.

    If the spec has an equal answer that is not recorded yet, its id is used again. So repeating an answer after a
    timeout waits for the first one, and adds no second.
    """
    target = target or _only_target(subject, action)
    model = BatchAnswer if isinstance(subject, StoredBatch) else Answer
    if model is Answer and action in ("resume", "retry-failed"):
        instead = "`kubectl dispatch rerun` runs a job again"
        raise NotApplicableError(f"{action} is for batches, and {subject} is a job; {instead}")
    content = {key: value for key, value in {"action": action, "target": target, "note": note}.items() if value}
    same = (entry["id"] for entry in edits.unrecorded_answers(subject) if entry == content | {"id": entry["id"]})
    try:
        return read(model, content | {"id": next(same, f"{action}-{secrets.token_hex(4)}")}, "answer")
    except UnreadableError as error:
        raise InvalidArgumentError(str(error)) from None


async def send_answer(api: Api, subject: Subject, answer: Answer, max_wait: timedelta) -> Subject:
    """Returns the subject afterwards. With a `max_wait` of zero the answer may not be recorded yet."""
    after = await edits.write_and_wait(api, subject, edits.AnswerEdit(answer), max_wait)
    for recorded in after.record.answers:
        if recorded.id == answer.id and recorded.result == "ignored":
            raise NotApplicableError(f"{describe_answer(after, answer)} was ignored: {recorded.detail}")
    return after


def describe_answer(subject: Subject, answer: Answer) -> str:
    return f"{subject}: {answer.action} {answer.target or ''}".rstrip()


def _only_target(subject: Subject, action: BatchAnswerAction) -> str | None:
    if action not in _NO_TARGET:
        return None
    match _possible_targets(subject, action):
        case [only]:
            return only
        case [] if not subject.can_read("hold" if action == "release" else "escalations"):
            raise subject.unreadable_error()
        case []:
            phase = subject.phase or "not recorded yet"
            raise NotApplicableError(f"{subject} {_NO_TARGET[action]}; its phase is {phase}")
        case several:
            raise AmbiguousError(f"{subject} has several escalations to {action}; name one of: {', '.join(several)}")


def _possible_targets(subject: Subject, action: BatchAnswerAction) -> list[str]:
    escalations = subject.record.escalations
    if action == "ack":
        return [escalation.id for escalation in escalations if escalation.open]
    if isinstance(subject, StoredBatch):
        # An answer to a topic's newest escalation reaches every job that reports that topic.
        newest = {topic_of(e.id): e for e in escalations if answer_for(topic_of(e.id)) == action}
        targets = [e.id for e in newest.values() if e.in_force]
        # One release ends all holds, whether they are overdue or not.
        return targets[:1] if action == "release" else targets
    if action == "release":
        return [subject.hold.instance] if subject.hold else []
    return [e.id for e in escalations if answer_to(e.kind) == "abandon" and e.in_force]
