"""Stopping what is no longer wanted, and finding out whether anything is left."""

from collections.abc import Iterator

from dispatch_operator.api.history import Execution
from dispatch_operator.api.status import JobStatus
from dispatch_operator.core.identity import fingerprint
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.effects import Delete, JobEffect, Protect, Release, Stop
from dispatch_operator.core.job.inputs import Job
from dispatch_operator.core.job.objects import MAX_LISTED, match_objects, record_objects, recorded_objects
from dispatch_operator.core.job.output import reports
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.job.recover import moves, policy
from dispatch_operator.core.job.submit.submissions import UNDECIDED
from dispatch_operator.core.port import Found, Object
from dispatch_operator.core.unreadable import Leftovers

EXECUTIONS_WITH_OBJECTS = 3


def stop_unwanted(ctx: JobContext) -> None:
    execution, needed = ctx.execution, _still_needed(ctx)
    recorded = recorded_objects(*ctx.attempt_of(execution)) if execution else ()
    # Two schedulers may give out the same id.
    live = {(entry.submission, entry.rank, entry.fingerprint) for entry in recorded}
    # While only the parent object is recorded, any of the rank objects that it makes may still be chosen.
    choosing = execution and all(rank is None for _, rank, _ in live) and (execution.submission, execution.attempt)
    for obj in ctx.found.objects:
        if obj.rank is not None and (obj.submission, obj.attempt) == choosing:
            continue
        if (obj.submission, obj.rank, fingerprint(obj.uid)) not in live and _set_aside(ctx, obj):
            if obj.alive and not obj.stopping:
                ctx.effects.append(Stop(obj))
            elif obj.retained and not reports.awaited(ctx, obj) and obj.uid not in needed:
                # Only after the stop has taken effect. Until then the scheduler may run it again, and we must see that.
                ctx.effects.append(Release(obj))


def stop_everything(job: Job, found: Found) -> Leftovers[JobEffect]:
    """For a job that is cancelled while its record cannot be read. None of its objects is wanted any more."""
    own = [obj for obj in found.objects if obj.submission is not None]
    stops: list[JobEffect] = [Stop(obj) for obj in own if obj.alive and not obj.stopping]
    releases = [Release(obj) for obj in own if obj.retained and (obj.stopping or not obj.alive)]
    alive = [f"{obj.name} is still alive" for obj in own if obj.alive]
    return Leftovers(alive, [*stops, *releases], [Protect(wanted=False)] if job.protected else [])


def note_cleared(ctx: JobContext) -> None:
    """Marks each old attempt whose objects have all ended, so that nobody looks for them again."""
    in_use = ctx.attempt_of(ctx.record.executions[-1])[1] if ctx.execution or policy.awaits_rule(ctx) else None
    for submission, attempt in attempts(ctx.record):
        if attempt is in_use or attempt.cleared or not (attempt.objects or attempt.digest):
            continue
        matched = match_objects(submission, attempt, ctx.found)
        for obj in matched.objects:
            policy.charge_late_reruns(ctx, submission, attempt, obj)
        if attempt.digest:
            # The rest of this decision still needs their times and their output.
            ctx.forgotten[submission.number, attempt.number] = matched
        if not matched.unseen and not matched.alive:
            attempt.cleared, attempt.digest = True, None
        elif attempt.digest and not matched.unseen and len(matched.alive) <= MAX_LISTED:
            record_objects(attempt, matched.alive)
    folded = ctx.record.folded
    if (
        folded
        and folded.unstopped
        and ctx.record.outcome
        and ctx.seen.found
        and not (_alive(ctx) or moves.out_of_reach(ctx))
    ):
        folded.unstopped = 0


def delete_old(ctx: JobContext) -> None:
    """Only the latest executions keep their ended objects, so that a crash loop does not fill the cluster."""
    # One that has not started may yet be given back.
    ran = [e for e in ctx.record.executions if e.started_at or e.cause]
    for oldest in ran[-EXECUTIONS_WITH_OBJECTS : 1 - EXECUTIONS_WITH_OBJECTS]:
        for obj in ctx.found.objects:
            old = _set_aside(ctx, obj) and (obj.submission, obj.attempt) < (oldest.submission, oldest.attempt)
            if old and obj.deletable and not obj.retained:
                ctx.effects.append(Delete(obj))


def last_ended(record: JobStatus) -> list[Execution]:
    """The executions whose output is kept."""
    return [one for one in record.executions if one.cause or one.provisional][-EXECUTIONS_WITH_OBJECTS:]


def settled(ctx: JobContext) -> bool:
    return ctx.record.outcome is not None and not any(why_unsettled(ctx))


def why_unsettled(ctx: JobContext) -> Iterator[str]:
    """What keeps a finished job from being settled."""
    if ctx.seen.found is None and ctx.record.submissions and not ctx.record.is_true("Settled"):
        yield "the scheduler cannot be asked"
    for backend in moves.out_of_reach(ctx):
        yield f"backend {backend} cannot be asked about what the job left there"
    if ctx.record.folded and ctx.record.folded.unstopped and not _alive(ctx):
        yield "the objects of old attempts have not been seen to end"
    for obj in _alive(ctx):
        yield f"{obj.name} is still alive" + (" on a node out of reach" if obj.unreachable_since else "")
    for submission, attempt in attempts(ctx.record):
        name = f"attempt {submission.number}/{attempt.number}"
        if attempt.state in ("Intended", "Unresolved"):
            yield f"{name} is unresolved"
        elif not attempt.cleared:
            for entry in match_objects(submission, attempt, ctx.found).unseen:
                yield f"{entry.name or f'rank {entry.rank} of {name}'} has not been seen to end"
    for escalation in ctx.record.escalations:
        if escalation.kind in ("foreign", "all-unknown") and escalation.in_force:
            yield f"{escalation.id} is not abandoned"


def _still_needed(ctx: JobContext) -> set[str]:
    """The UIDs of the objects of a loss that no rule has acted on yet. A restart reads each rank's node from them."""
    objects = ctx.objects_of(ctx.record.executions[-1]).objects if policy.awaits_rule(ctx) else ()
    return {obj.uid for obj in objects}


def _alive(ctx: JobContext) -> list[Object]:
    return [obj for obj in ctx.found.objects if obj.submission is not None and obj.alive]


def _set_aside(ctx: JobContext, obj: Object) -> bool:
    """Whether the record has finally set the object aside.

    An object that is newer than our record is left alone: our record may be stale, and the current one may want it.
    """
    if obj.submission is None or obj.attempt is None or not ctx.record.submissions:
        return False
    submission = next((s for s in ctx.record.submissions if s.number == obj.submission), None)
    if submission is None:
        return obj.submission < ctx.record.submissions[-1].number
    attempt = next((a for a in submission.attempts if a.number == obj.attempt), None)
    if attempt is None:
        return obj.attempt < submission.attempts[-1].number
    return attempt.state not in UNDECIDED
