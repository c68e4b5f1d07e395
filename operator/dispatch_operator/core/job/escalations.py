"""The escalations that report a state, each as one predicate. Those that end a job are in `outcome`."""

from collections.abc import Callable, Collection, Iterator

from dispatch_operator.api.escalation import EscalationKind, escalation_id
from dispatch_operator.api.text import printable
from dispatch_operator.api.units import span
from dispatch_operator.core import commands
from dispatch_operator.core.context import timestamp
from dispatch_operator.core.escalations import (
    MAX_OF_A_KIND,
    cleanup_abandoned,
    track,
    track_unreachable,
    track_unreadable,
)
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.recover import moves
from dispatch_operator.core.job.run import executions
from dispatch_operator.core.job.submit import cleanup, submissions
from dispatch_operator.core.phases import short_list

IdAndDetail = tuple[str, str]


def foreign(ctx: JobContext) -> Iterator[IdAndDetail]:
    names = sorted(o.name for o in ctx.found.objects if o.submission is None)
    for new_id, name in _ids_for(ctx, "foreign", names):
        what = f"{name} bears this job's name, but the operator cannot prove it its own and leaves it alone."
        yield _abandonable(ctx, new_id, f"{what} Remove it if it should not be there.")


def admin_held(ctx: JobContext) -> Iterator[IdAndDetail]:
    held = executions.held_objects(ctx.objects_of(ctx.execution)) if ctx.execution else ()
    holders = {obj.name: obj.held_by or "" for obj in held}
    for new_id, name in _ids_for(ctx, "admin-held", holders):
        what = f"{name} is held by {printable(holders[name], 200)}. The job goes on once they lift it."
        yield new_id, f"{what}\nTo cancel instead: {commands.cancel(ctx.job.ref)}"


def all_unknown(ctx: JobContext) -> Iterator[IdAndDetail]:
    submission = ctx.open_submission
    if submission is None or submissions.last_refused(submission):
        return
    last = submission.attempts[-1]
    if ctx.record.outcome:
        over = any(attempt.state in submissions.UNDECIDED for attempt in submissions.current_attempts(submission))
    else:
        over = not submissions.can_retry(submission)
    if over and last.state != "Intended" and submissions.past_unresolved_age(ctx, submission, last):
        what = f"No attempt of submission {submission.number} was answered or found: {last.detail}."
        yield _abandonable(ctx, escalation_id("all-unknown", submission.number), f"{what} Check the scheduler.")


def unmatched(ctx: JobContext) -> Iterator[IdAndDetail]:
    for submission, attempt in attempts(ctx.record):
        if (
            attempt.state == "Unresolved"
            and ctx.plan.unmatched == "manual"
            and submissions.past_unresolved_age(ctx, submission, attempt)
        ):
            name = f"{submission.number}/{attempt.number}"
            what = f"Attempt {name} got no answer, and was not found in {ctx.resolved.unresolved_age}."
            yield _abandonable(
                ctx, escalation_id("unmatched", name), f"{what} Check that the scheduler does not have it."
            )


def partly_placed(ctx: JobContext) -> Iterator[IdAndDetail]:
    if ctx.record.outcome or ctx.record.hold or not ctx.record.submissions:
        return
    submission = ctx.record.submissions[-1]
    since = submission.placement.partial_since if submission.placement else None
    if since and ctx.reached(since + span(ctx.resolved.launch_limit)):
        earlier = [escalation.id for escalation in ctx.record.escalations if escalation.kind == "partly-placed"]
        new_id = earlier[-1] if len(earlier) >= MAX_OF_A_KIND else escalation_id("partly-placed", submission.number)
        what = f"Since {timestamp(since)}, only some of the {ctx.resolved.nodes} ranks have got nodes."
        if ctx.resolved.gang:
            advice = "They give those back and try again. Make room, or cancel the job."
        else:
            advice = "They hold those while the others wait. Make room, or cancel the job and run it with gang."
        yield new_id, f"{what} {advice}\nTo acknowledge: {commands.answer(ctx, 'ack', new_id)}"


def overdue(ctx: JobContext) -> Iterator[IdAndDetail]:
    if (hold := ctx.record.hold) and ctx.reached(hold.deadline):
        what = f"The job is held after {hold.cause}, and nobody has answered by {timestamp(hold.deadline)}."
        release = commands.answer(ctx, "release", hold.instance)
        yield escalation_id("overdue", hold.instance), f"{what}\nTo run it again: {release}"


def cleanup_deadline(ctx: JobContext) -> Iterator[IdAndDetail]:
    record = ctx.record
    if record.outcome is None or not (left := list(cleanup.why_unsettled(ctx))):
        return
    # An object that turns up after the job has settled gets the whole time to stop.
    unsettled = [c.last_transition_time for c in record.conditions if c.type == "Settled" and c.status == "False"]
    since = max(record.outcome.at, *unsettled or [ctx.now])
    if ctx.reached(since + span(ctx.resolved.cleanup_deadline)):
        what = f"The job is not settled {ctx.resolved.cleanup_deadline} after it finished: {short_list(left)}."
        yield _abandonable(ctx, escalation_id("cleanup-deadline"), what)


# In this order, since what blocks settlement must be known before its deadline is judged.
_PREDICATES: dict[EscalationKind, Callable[[JobContext], Iterator[IdAndDetail]]] = {
    "foreign": foreign,
    "admin-held": admin_held,
    "all-unknown": all_unknown,
    "unmatched": unmatched,
    "partly-placed": partly_placed,
    "overdue": overdue,
    "cleanup-deadline": cleanup_deadline,
}
_NEED_THE_BACKEND: tuple[EscalationKind, ...] = ("foreign", "admin-held", "all-unknown", "unmatched", "partly-placed")


def review(ctx: JobContext) -> None:
    """Commits each escalation whose condition holds, and marks as overtaken those whose condition ended."""
    for kind, predicate in _PREDICATES.items():
        if ctx.seen.found is not None or kind not in _NEED_THE_BACKEND:
            track(ctx, kind, _not_disproved(ctx, kind) | dict(predicate(ctx)))
    track_unreadable(ctx, None if ctx.record.outcome else ctx.not_understood)
    if _waits_for_calls(ctx):
        number = ctx.record.submissions[-1].number if ctx.record.submissions else 1
        track_unreachable(ctx, number, span(ctx.resolved.unresolved_age))
    else:
        track(ctx, "unreachable", {})


def _not_disproved(ctx: JobContext, kind: EscalationKind) -> dict[str, str]:
    """These may be about a backend that the job has left, and that does not answer."""
    if kind not in ("foreign", "unmatched") or not moves.out_of_reach(ctx):
        return {}
    return {one.id: one.detail for one in ctx.record.escalations if one.kind == kind and one.in_force}


def _waits_for_calls(ctx: JobContext) -> bool:
    """Whether failing calls keep the job from going on or from settling, and nobody has said to stop waiting."""
    if not (ctx.record.trouble and ctx.record.plan) or cleanup_abandoned(ctx.record):
        return False
    return not cleanup.settled(ctx)


def _ids_for(ctx: JobContext, kind: EscalationKind, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """An id for each object, up to MAX_OF_A_KIND. One more id then stands for all the others."""
    if not names:
        return
    known = {escalation.about for escalation in ctx.record.escalations if escalation.kind == kind}
    others = []
    for name in names:
        if len(known) < MAX_OF_A_KIND:
            known.add(name)
        if name in known:
            yield escalation_id(kind, name), name
        else:
            others.append(name)
    if others:
        yield escalation_id(kind, "others"), others[0]


def _abandonable(ctx: JobContext, new_id: str, what: str) -> IdAndDetail:
    return new_id, f"{what}\nTo stop waiting: {commands.answer(ctx, 'abandon', new_id)}"
