"""Moving to a fallback, and accounting for what the job leaves on an earlier backend."""

from collections.abc import Collection
from datetime import timedelta

from dispatch_operator.api.history import Execution, Move, Submission
from dispatch_operator.api.status import JobStatus, Recovery
from dispatch_operator.core.job import places
from dispatch_operator.core.job.context import JobContext
from dispatch_operator.core.job.record import attempts
from dispatch_operator.core.phases import short_list

_PATIENCE = timedelta(seconds=30)
"""How long a backend may fail to answer before a job goes on without it, and how often it is asked after that."""


def arrive(ctx: JobContext, submission: Submission) -> None:
    """Records the move, if this new submission is the first at its fallback."""
    record = ctx.record
    if submission.fallback is None or submission.fallback == places.fallback_of(record, submission.number):
        return
    record.moves.append(Move(fallback=submission.fallback, submission=submission.number, at=ctx.now))
    record.backend = places.address_of(record, submission.fallback).name
    record.budgets = [one for one in record.budgets if ctx.plan.rules[one.rule].rule.when_spent != "fall-back"]


def note_cleared(ctx: JobContext) -> None:
    """Once nothing is left at a place, the job no longer depends on its backend."""
    first = 1
    for move in ctx.record.moves:
        there, first = range(first, move.submission), move.submission
        if ctx.answered(there[-1]):
            alive = any(obj.alive and obj.submission in there for obj in ctx.found.objects)
            unaccounted = any(
                attempt.state in ("Intended", "Unresolved")
                or (not attempt.cleared and (attempt.objects or attempt.digest))
                for submission, attempt in attempts(ctx.record)
                if submission.number in there
            )
            move.cleared = not (alive or unaccounted)
        elif not move.cleared:
            ctx.reached(ctx.now + _PATIENCE)


def uncleared(record: JobStatus, backends: Collection[str]) -> list[str]:
    """Those of these backends that the job has left, and may still have objects on."""
    if not record.moves:
        return []
    *earlier, current = (address.name for address in places.visited(record))
    left = (name for name, move in zip(earlier, record.moves, strict=True) if not move.cleared and name != current)
    return [name for name in dict.fromkeys(left) if name in backends]


def out_of_reach(ctx: JobContext) -> list[str]:
    return uncleared(ctx.record, ctx.unreached)


def needs_earlier_backends(record: JobStatus) -> bool:
    """Whether the job cannot settle, or cannot run again, until what it left has been accounted for."""
    fenced = record.plan is not None and record.plan.checkpoint == "isolated"
    return record.outcome is not None or (record.recovery is not None and not fenced)


def leaves(record: JobStatus, recovery: Recovery) -> bool:
    """Whether the recovery goes to another backend."""
    return (
        bool(recovery.fallback) and places.address_of(record, recovery.fallback).name != places.visited(record)[-1].name
    )


def waits_for_backend(ctx: JobContext, recovery: Recovery) -> bool:
    """An execution that cannot be stopped may still run. Only an isolated checkpoint makes that harmless."""
    if ctx.seen.found is None:
        trouble = ctx.record.trouble
        may_leave = leaves(ctx.record, recovery) and ctx.plan.checkpoint == "isolated"
        # Only on this operator's own evidence: the trouble may have ended while no operator ran.
        return not (may_leave and trouble and ctx.seen.trouble and ctx.reached(trouble.since + _PATIENCE))
    return bool(out_of_reach(ctx)) and needs_earlier_backends(ctx.record)


def goes_on_without(ctx: JobContext, recovery: Recovery, lost: Execution) -> bool:
    """Whether the recovery does not wait for the lost execution to stop, since its backend cannot be asked."""
    return not (ctx.answered(lost.submission) or waits_for_backend(ctx, recovery))


def why_waiting(ctx: JobContext, recovery: Recovery) -> str | None:
    if ctx.seen.found is None and leaves(ctx.record, recovery):
        backends = [ctx.resolved.backend.name]
        if ctx.plan.checkpoint == "isolated":
            return f"once backend {backends[0]} answers, or has failed to for {_PATIENCE.seconds}s"
    elif not (backends := out_of_reach(ctx)) or not needs_earlier_backends(ctx.record):
        return None
    return f"once backend {short_list(backends)} answers: nothing fences what may still run there"


def remarks(ctx: JobContext) -> list[str]:
    """For the message of a job that is not finished."""
    said = [f"It is at fallback {move.fallback}, on backend {ctx.record.backend}." for move in ctx.record.moves[-1:]]
    if (backends := out_of_reach(ctx)) and not needs_earlier_backends(ctx.record):
        said.append(f"Backend {short_list(backends)} does not answer, so what the job left there may still run.")
    return said
