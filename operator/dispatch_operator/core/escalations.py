"""The escalations that report a state, each as one predicate. Those that end a job are in `outcome`."""

from collections.abc import Callable, Iterator
from itertools import islice

from dispatch_operator.api.status import Notice
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core import cleanup, commands, outcome, running, submitting
from dispatch_operator.core.effects import Announce, Deliver
from dispatch_operator.core.turn import Turn, attempts, moment

Call = tuple[str, str]
"""An escalation's id and detail."""

# A thousand held ranks must not be a thousand calls. The next ones follow as these are dealt with.
MOST_OF_A_KIND = 16


def foreign(turn: Turn) -> Iterator[Call]:
    for name in sorted(o.name for o in turn.found.objects if o.submission is None):
        earlier = turn.record.escalation(f"foreign:{name}")
        if not (earlier and earlier.abandoned):
            what = f"{name} bears this job's name, but the operator cannot prove it its own and leaves it alone."
            yield _abandonable(turn, f"foreign:{name}", f"{what} Remove it if it should not be there.")


def admin_held(turn: Turn) -> Iterator[Call]:
    for member in running.held_members(turn.roster_of(turn.execution)) if turn.execution else ():
        what = f"{member.name} is held by {printable(member.held_by or '', 200)}. The job goes on once they lift it."
        yield f"admin-held:{member.name}", f"{what}\nTo cancel instead: {commands.cancel(turn.job.ref)}"


def all_unknown(turn: Turn) -> Iterator[Call]:
    submission = turn.open_submission
    if submission is None or submitting.last_refused(submission):
        return
    last = submission.attempts[-1]
    over = turn.record.outcome is not None or not submitting.can_retry(submission)
    if over and last.state != "Intended" and submitting.aged(turn, last):
        what = f"No attempt of submission {submission.number} was answered or found: {last.detail}."
        yield _abandonable(turn, f"all-unknown:{submission.number}", f"{what} Check the scheduler.")


def unmatched(turn: Turn) -> Iterator[Call]:
    for submission, attempt in attempts(turn.record):
        if attempt.state == "Unresolved" and turn.plan.unmatched == "manual" and submitting.aged(turn, attempt):
            name = f"{submission.number}/{attempt.number}"
            what = f"Attempt {name} got no answer, and was not found in {turn.settings.unresolved_age}."
            yield _abandonable(turn, f"unmatched:{name}", f"{what} Check that the scheduler does not have it.")


def overdue(turn: Turn) -> Iterator[Call]:
    if (hold := turn.record.hold) and turn.reached(hold.deadline):
        what = f"The job is held after {hold.cause}, and nobody has answered by {moment(hold.deadline)}."
        release = commands.answer(turn.job.ref, "release", hold.instance)
        yield f"overdue:{hold.instance}", f"{what}\nTo run it again: {release}"


def cleanup_deadline(turn: Turn) -> Iterator[Call]:
    record = turn.record
    if record.outcome is None or not (left := list(cleanup.leftovers(turn))):
        return
    # An object that turns up after the job has settled gets the whole time to stop.
    unsettled = [c.last_transition_time for c in record.conditions if c.type == "Settled" and c.status == "False"]
    since = max(record.outcome.at, *unsettled or [turn.now])
    if turn.reached(since + span(turn.settings.cleanup_deadline)):
        what = f"The job is not settled {turn.settings.cleanup_deadline} after it finished: {listing(left)}."
        yield _abandonable(turn, "cleanup-deadline", what)


# In this order, since what blocks settlement must be known before its deadline is judged.
_PREDICATES: dict[str, Callable[[Turn], Iterator[Call]]] = {
    "foreign": foreign,
    "admin-held": admin_held,
    "all-unknown": all_unknown,
    "unmatched": unmatched,
    "overdue": overdue,
    "cleanup-deadline": cleanup_deadline,
}
_NEED_THE_BACKEND = ("foreign", "admin-held", "all-unknown", "unmatched")


def review(turn: Turn) -> None:
    """Commits each escalation whose condition holds, and marks as overtaken those whose condition ended."""
    for kind, predicate in _PREDICATES.items():
        if turn.seen.found is None and kind in _NEED_THE_BACKEND:
            continue
        calls = dict(predicate(turn))
        for escalation in turn.record.escalations:
            if escalation.kind != kind or escalation.abandoned:
                continue
            if escalation.id not in calls:
                escalation.overtaken_at = escalation.overtaken_at or turn.now
            elif escalation.overtaken_at:
                escalation.overtaken_at, escalation.detail = None, calls[escalation.id]
        for escalation_id, detail in islice(calls.items(), MOST_OF_A_KIND):
            if turn.record.escalation(escalation_id) is None:
                outcome.commit(turn, escalation_id, detail)


def tell(turn: Turn) -> None:
    """Every escalation and hold gets one Warning Event and one delivery, asked for until they are done."""
    notices: list[tuple[str, str, Notice]] = [(e.id, "Escalated", e) for e in turn.record.escalations]
    if hold := turn.record.hold:
        notices.append((hold.instance, "Held", hold))
    for key, reason, notice in notices:
        if notice.announced_at is None:
            if key in turn.seen.announced:
                notice.announced_at = turn.now
            else:
                turn.effects.append(Announce(key, reason, f"{key}: {notice.detail}", warning=True))
        if notice.delivered_at is None:
            if key in turn.seen.delivered:
                notice.delivered_at = turn.now
            else:
                turn.effects.append(Deliver(key, notice.detail))


def listing(items: list[str], most: int = 5) -> str:
    return "; ".join(items[:most]) + (f"; and {len(items) - most} more" if len(items) > most else "")


def _abandonable(turn: Turn, escalation_id: str, what: str) -> Call:
    return (
        escalation_id,
        f"{what}\nTo stop waiting: {commands.answer(turn.job.ref, 'abandon', escalation_id)}",
    )
