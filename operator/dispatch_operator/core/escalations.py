"""The escalations that report a state, each as one predicate. Those that end a job are in `outcome`."""

from collections.abc import Callable, Collection, Iterator

from dispatch_operator.api.status import Escalation
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core import cleanup, commands, outcome, running, submitting
from dispatch_operator.core.turn import Turn, attempts, moment

Call = tuple[str, str]
"""An escalation's id and detail."""

# A thousand held ranks must not be a thousand calls, and no escalation ever leaves status.
MAX_NAMED_OBJECTS = 16


def foreign(turn: Turn) -> Iterator[Call]:
    names = sorted(o.name for o in turn.found.objects if o.submission is None)
    for escalation_id, name in _ids_for(turn, "foreign", names):
        what = f"{name} bears this job's name, but the operator cannot prove it its own and leaves it alone."
        yield _abandonable(turn, escalation_id, f"{what} Remove it if it should not be there.")


def admin_held(turn: Turn) -> Iterator[Call]:
    held = running.held_members(turn.roster_of(turn.execution)) if turn.execution else ()
    holders = {member.name: member.held_by or "" for member in held}
    for escalation_id, name in _ids_for(turn, "admin-held", holders):
        what = f"{name} is held by {printable(holders[name], 200)}. The job goes on once they lift it."
        yield escalation_id, f"{what}\nTo cancel instead: {commands.cancel(turn.job.ref)}"


def all_unknown(turn: Turn) -> Iterator[Call]:
    submission = turn.open_submission
    if submission is None or submitting.last_refused(submission):
        return
    last = submission.attempts[-1]
    if turn.record.outcome:
        over = any(attempt.state in submitting.UNDECIDED for attempt in submitting.current_attempts(submission))
    else:
        over = not submitting.can_retry(submission)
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
        release = commands.answer(turn, "release", hold.instance)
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
        changed = False
        for escalation in turn.record.escalations:
            if escalation.kind == kind:
                changed |= _revise(turn, escalation, calls.pop(escalation.id, None))
        for escalation_id, detail in calls.items():
            outcome.commit(turn, escalation_id, detail)
        # Nobody is called, or sent home, on the word of a cache.
        if (changed or calls) and kind != "overdue":
            turn.confirm = True


def _revise(turn: Turn, escalation: Escalation, detail: str | None) -> bool:
    """`detail` is None if its condition no longer holds. Says whether that is news."""
    if escalation.abandoned or (detail is None) == (escalation.overtaken_at is not None):
        return False
    if detail is None:
        escalation.overtaken_at = turn.now
    else:
        # Whoever saw it the first time believes it over, so they are called again.
        escalation.detail = detail
        escalation.overtaken_at = escalation.acked_at = escalation.delivered_at = None
    return True


def listing(items: list[str], most: int = 5) -> str:
    return "; ".join(items[:most]) + (f"; and {len(items) - most} more" if len(items) > most else "")


def _ids_for(turn: Turn, kind: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """An id for each object, until the kind has its fill. One more id then stands for all the others."""
    if not names:
        return
    known = {escalation.id for escalation in turn.record.escalations if escalation.kind == kind}
    others = []
    for name in names:
        if len(known) < MAX_NAMED_OBJECTS:
            known.add(f"{kind}:{name}")
        if f"{kind}:{name}" in known:
            yield f"{kind}:{name}", name
        else:
            others.append(name)
    if others:
        yield f"{kind}:others", others[0]


def _abandonable(turn: Turn, escalation_id: str, what: str) -> Call:
    return (
        escalation_id,
        f"{what}\nTo stop waiting: {commands.answer(turn, 'abandon', escalation_id)}",
    )
