"""Moving to a fallback, and accounting for what the job leaves on an earlier backend."""

from datetime import timedelta

from dispatch_operator.api.history import Move, Submission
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
        else:
            # Even if it was cleared: what woke us may have been a create that landed there late.
            ctx.reached(ctx.now + _PATIENCE)


def uncleared(record: JobStatus) -> list[str]:
    """The backends that the job has left, and may still have objects on."""
    if not record.moves:
        return []
    *earlier, current = (address.name for address in places.visited(record))
    left = (name for name, move in zip(earlier, record.moves, strict=True) if not move.cleared and name != current)
    return list(dict.fromkeys(left))


def out_of_reach(ctx: JobContext) -> list[str]:
    return [name for name in uncleared(ctx.record) if name in ctx.unreached]


def needed(record: JobStatus) -> list[str]:
    """The backends whose answer a job needs to settle, or to run again, even after it has left them."""
    if record.outcome:
        return uncleared(record)
    # An execution that cannot be stopped may still run. Only an isolated checkpoint makes that harmless.
    return _may_run_on(record) if record.recovery and record.plan and record.plan.checkpoint != "isolated" else []


def leaves(record: JobStatus, recovery: Recovery) -> bool:
    """Whether the recovery goes to another backend."""
    current = places.visited(record)[-1]
    return recovery.fallback is not None and places.address_of(record, recovery.fallback).name != current.name


def awaited_answer(ctx: JobContext, recovery: Recovery) -> str | None:
    """The answer that a recovery waits for, in words."""
    current, trouble = ctx.resolved.backend.name, ctx.record.trouble
    if ctx.seen.found is None and not (current in ctx.seen.unreached and leaves(ctx.record, recovery)):
        return "the scheduler answers"
    if silent := [name for name in needed(ctx.record) if name in ctx.unreached]:
        return f"backend {short_list(silent)} answers: nothing fences what may still run there"
    # Only on this operator's own evidence: the trouble may have ended while no operator ran.
    if ctx.seen.found is None and not (trouble and ctx.seen.trouble and ctx.reached(trouble.since + _PATIENCE)):
        return f"backend {current} answers, or has failed to for {_PATIENCE.seconds}s"
    return None


def remarks(ctx: JobContext) -> list[str]:
    """For the message of a job that is not finished."""
    record = ctx.record
    said = [f"It is at fallback {move.fallback}, on backend {record.backend}." for move in record.moves[-1:]]
    if backends := [name for name in out_of_reach(ctx) if name in _may_run_on(record) and name not in needed(record)]:
        said.append(f"Backend {short_list(backends)} does not answer, so what the job left there may still run.")
    return said


def _may_run_on(record: JobStatus) -> list[str]:
    """The backends with an execution that was not seen to end. An attempt that was never chosen cannot run."""
    names = [
        places.resolved_at(record, submission.number).backend.name
        for submission, attempt in attempts(record)
        if attempt.state == "Chosen" and not attempt.cleared
    ]
    if record.folded and record.folded.unstopped:
        names += (address.name for address in places.visited(record))
    unaccounted = [*uncleared(record), places.visited(record)[-1].name]
    return [name for name in unaccounted if name in names]
