"""A batch's escalations: one for all the jobs that report the same thing, with its answer passed on to each job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Literal

from dispatch_operator.api.escalation import answer_to, kind_of
from dispatch_operator.api.names import short_hash
from dispatch_operator.api.status import RecordedAnswer
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.api.vocabulary import AnswerAction
from dispatch_operator.core import commands
from dispatch_operator.core.batch import prerequisites
from dispatch_operator.core.batch.children import HELD, UNPLANNED, ChildJob, ChildNotice
from dispatch_operator.core.batch.context import BatchContext
from dispatch_operator.core.batch.effects import EditJob
from dispatch_operator.core.escalations import track, track_unreachable, track_unreadable, unused_id
from dispatch_operator.core.job.record import standing_loss
from dispatch_operator.core.job.run import wording
from dispatch_operator.core.phases import short_list

# An escalation that comes back is delivered again only if it had been over for this long.
_REDELIVER_AFTER = timedelta(minutes=15)
_ANSWERED_PER_DECISION = 50


def topic_of(escalation: str | None) -> str | None:
    """The topic in an id such as `jobs:held/2`. None for the id of any other kind."""
    return escalation.partition(":")[2].partition("/")[0] if escalation and kind_of(escalation) == "jobs" else None


def answer_for(topic: str | None) -> AnswerAction:
    """What a batch can pass on to the jobs that report this topic."""
    answer = "release" if topic == HELD else answer_to(kind_of(topic or ""))
    return "ack" if answer == "cancel" else answer


def answer_to_batch(escalation: str) -> AnswerAction | Literal["resume", "retry-failed", "cancel"]:
    """What answers the batch's escalation with this id."""
    match kind := kind_of(escalation):
        case "refused":
            return "resume"
        case "failed":
            return "ack" if escalation == prerequisites.FAILED else "retry-failed"
        case "jobs":
            return answer_for(topic_of(escalation))
        case _:
            return answer_to(kind)


def review(ctx: BatchContext) -> None:
    record = ctx.record
    _gather(ctx)
    track_unreadable(ctx, None if record.outcome else ctx.not_understood)
    if ctx.settled:
        track(ctx, "unreachable", {})
    else:
        about = record.submitting.group if record.submitting else "jobs"
        track_unreachable(ctx, about, span(ctx.plan.resolved.unresolved_age))


def _gather(ctx: BatchContext) -> None:
    unanswered: defaultdict[str, list[tuple[ChildJob, ChildNotice]]] = defaultdict(list)
    # The other actions are for the batch itself, whatever target they were given.
    given = [a for a in ctx.record.answers if a.result == "applied" and a.action in ("ack", "abandon", "release")]
    edits = []
    for child in ctx.seen.children:
        passed_on = []
        for notice in child.notices:
            if given and (answers := list(_answers_to(given, notice, child))):
                passed_on += [entry for answer in answers if (entry := _pass_on(answer, notice, child))]
            elif notice.open:
                unanswered[notice.topic].append((child, notice))
        if passed_on:
            recorded = {answer.id for answer in child.record.answers}
            waiting = [answer for answer in child.answers if answer["id"] not in recorded]
            edits.append(EditJob(child, {"answers": [*waiting, *passed_on]}))
    ctx.effects += edits[:_ANSWERED_PER_DECISION]
    for escalation in ctx.record.escalations:
        if (topic := topic_of(escalation.id)) and topic not in unanswered and escalation.open:
            escalation.overtaken_at = ctx.now
    for topic, notices in sorted(unanswered.items()):
        _escalate(ctx, topic, notices)


def _answers_to(given: Iterable[RecordedAnswer], notice: ChildNotice, child: ChildJob) -> Iterator[RecordedAnswer]:
    """An answer applies to the notices that existed when it was given."""
    for answer in given:
        topic = topic_of(answer.target)
        fits = topic == notice.topic or (answer.action == "release" and notice.topic == HELD)
        spent = notice.topic == HELD and _released_since(child, answer)
        if fits and notice.since <= answer.recorded_at and not spent:
            yield answer


def _released_since(child: ChildJob, answer: RecordedAnswer) -> bool:
    """If the job was released since the answer, its hold is a new one. The hold's time is too coarse to show that."""
    return any(own.action == "release" and own.recorded_at >= answer.recorded_at for own in child.record.answers)


def _pass_on(answer: RecordedAnswer, notice: ChildNotice, child: ChildJob) -> dict[str, str] | None:
    if answer.action == "ack" and (not notice.open or notice.topic in (HELD, UNPLANNED)):
        return None
    if answer.action == "release" and notice.topic != HELD:
        return None
    # For a hold the id leaves out which one, so that one answer never releases a job twice.
    answer_id = f"batch-{short_hash(answer.id + ('' if notice.topic == HELD else notice.target))}"
    if any(answer_id == known.id for known in child.record.answers) or any(answer_id == a["id"] for a in child.answers):
        return None
    return {"id": answer_id, "action": answer.action, "target": notice.target}


def _escalate(ctx: BatchContext, topic: str, notices: list[tuple[ChildJob, ChildNotice]]) -> None:
    latest = next((e for e in reversed(ctx.record.escalations) if topic_of(e.id) == topic), None)
    current_id = latest.id if latest and not latest.acked_at else unused_id(ctx.record, "jobs", topic)
    notices.sort(key=lambda one: (one[1].since, one[0].name))
    names = list(dict.fromkeys(child.name for child, _ in notices))
    listed = printable(short_list(names, 3), 400)
    first = printable(notices[0][1].detail.partition("\n")[0], 400)
    action, about_a_loss = answer_for(topic), topic == HELD or kind_of(topic) == "failed"
    reasons = Counter(child.record.reason for child, _ in notices if about_a_loss and child.record.reason)
    why = ", ".join(f"{count:,} with {printable(reason, 63)}" for reason, count in reasons.most_common(3))
    loss = standing_loss(notices[0][0].record) if about_a_loss else None
    if loss and loss.evidence:
        logs = f"kubectl dispatch logs {names[0]} -n {ctx.ref.namespace}"
        first = f"{wording.lead(loss)} {first}\nTo read its output: {logs}"
    detail = (
        f"{len(names):,} of the batch's jobs report {topic}{why and f' ({why})'}: {listed}. The first: {first}\n"
        f"To {action} for all: {commands.answer(ctx, action, current_id)}"
    )
    if latest is None or latest.id != current_id:
        ctx.escalate(current_id, detail)
        return
    if latest.overtaken_at and ctx.now - latest.overtaken_at >= _REDELIVER_AFTER:
        latest.delivered_at = None
    latest.detail, latest.overtaken_at = detail, None
