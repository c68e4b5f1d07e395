"""One escalation for all the jobs that call about the same thing, and its answer passed on to each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from dispatch_operator.api.names import short_hash
from dispatch_operator.api.status import RecordedAnswer
from dispatch_operator.api.text import printable
from dispatch_operator.api.vocabulary import AnswerAction
from dispatch_operator.core import commands
from dispatch_operator.core.answers import ABANDONABLE
from dispatch_operator.core.batch.inputs import EditJob
from dispatch_operator.core.batch.members import Call, Member
from dispatch_operator.core.batch.turn import BatchTurn
from dispatch_operator.core.escalations import listing

PREFIX = "jobs:"
RELEASABLE = ("held", "overdue")
# Jobs that call and fall silent in turn are one matter, unless it has been quiet for this long.
_QUIET = timedelta(minutes=15)
_ANSWERED_PER_TURN = 50


def topic_of(escalation_id: str | None) -> str | None:
    return escalation_id.removeprefix(PREFIX).partition("/")[0] if escalation_id and PREFIX in escalation_id else None


def answer_for(topic: str | None) -> AnswerAction:
    return "release" if topic in RELEASABLE else "abandon" if topic in ABANDONABLE else "ack"


def gather(turn: BatchTurn) -> None:
    unanswered: defaultdict[str, list[tuple[Member, Call]]] = defaultdict(list)
    # The other actions are for the batch itself, whatever target they were given.
    given = [a for a in turn.record.answers if a.result == "applied" and a.action in ("ack", "abandon", "release")]
    edits = []
    for member in turn.seen.members:
        passed_on = []
        for call in member.calls:
            if given and (answers := list(_answers_to(given, call, member))):
                passed_on += [entry for answer in answers if (entry := _pass_on(answer, call, member))]
            elif call.open:
                unanswered[call.topic].append((member, call))
        if passed_on:
            recorded = {answer.id for answer in member.record.answers}
            waiting = [answer for answer in member.answers if answer["id"] not in recorded]
            edits.append(EditJob(member, {"answers": [*waiting, *passed_on]}))
    turn.effects += edits[:_ANSWERED_PER_TURN]
    for escalation in turn.record.escalations:
        if (topic := topic_of(escalation.id)) and topic not in unanswered and escalation.open:
            escalation.overtaken_at = turn.now
    for topic, calls in sorted(unanswered.items()):
        _call(turn, topic, calls)


def _answers_to(given: Iterable[RecordedAnswer], call: Call, member: Member) -> Iterator[RecordedAnswer]:
    """An answer holds for the calls that were there when it was given."""
    for answer in given:
        topic = topic_of(answer.target)
        fits = topic == call.topic or (answer.action == "release" and call.topic == "held")
        spent = call.topic == "held" and _released_since(member, answer)
        if fits and call.since <= answer.recorded_at and not spent:
            yield answer


def _released_since(member: Member, answer: RecordedAnswer) -> bool:
    """If so, its hold is a new one. The hold's own time cannot show that: it is in whole seconds."""
    return any(own.action == "release" and own.recorded_at >= answer.recorded_at for own in member.record.answers)


def _pass_on(answer: RecordedAnswer, call: Call, member: Member) -> dict[str, str] | None:
    if answer.action == "ack" and (not call.open or call.topic in ("held", "unplanned")):
        return None
    if answer.action == "release" and call.topic != "held":
        return None
    # For a hold the id leaves out which one, so that one answer never releases a job twice.
    answer_id = f"batch-{short_hash(answer.id + ('' if call.topic == 'held' else call.target))}"
    if any(answer_id == known.id for known in member.record.answers) or any(
        answer_id == a["id"] for a in member.answers
    ):
        return None
    return {"id": answer_id, "action": answer.action, "target": call.target}


def _call(turn: BatchTurn, topic: str, calls: list[tuple[Member, Call]]) -> None:
    latest = next((e for e in reversed(turn.record.escalations) if topic_of(e.id) == topic), None)
    escalation_id = latest.id if latest and not latest.acked_at else turn.unused_id(PREFIX + topic)
    calls.sort(key=lambda one: (one[1].since, one[0].name))
    names = list(dict.fromkeys(member.name for member, _ in calls))
    first = printable(calls[0][1].detail.partition("\n")[0], 400)
    action = answer_for(topic)
    detail = (
        f"{len(names):,} of the batch's jobs report {topic}: {printable(listing(names, 3), 400)}. The first: {first}\n"
        f"To {action} for all: {commands.answer(turn, action, escalation_id)}"
    )
    if latest is None or latest.id != escalation_id:
        turn.escalate(escalation_id, detail)
        return
    if latest.overtaken_at and turn.now - latest.overtaken_at >= _QUIET:
        latest.delivered_at = None
    latest.detail, latest.overtaken_at = detail, None
