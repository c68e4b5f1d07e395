"""Keeping escalations up to date, and the two kinds that a job and a batch raise in the same way."""

from collections.abc import Mapping
from datetime import timedelta

from dispatch_operator.api.escalation import EscalationKind, escalation_id
from dispatch_operator.api.status import Record, Trouble
from dispatch_operator.api.text import printable
from dispatch_operator.core import commands
from dispatch_operator.core.context import Context, timestamp
from dispatch_operator.core.effects import E, R

MAX_OF_A_KIND = 16
"""No escalation ever leaves status, so a kind that could recur without end stops getting new ids."""


def track(ctx: Context[R, E], kind: EscalationKind, current: Mapping[str, str]) -> None:
    """`current` has the id and detail of each escalation of this kind whose condition holds now.

    The new ones are committed, and any other of the kind is marked as overtaken.
    """
    new = dict(current)
    for escalation in (escalation for escalation in ctx.record.escalations if escalation.kind == kind):
        detail = new.pop(escalation.id, None)
        if detail is None and escalation.in_force:
            escalation.overtaken_at = ctx.now
        elif detail is not None and escalation.overtaken_at and not escalation.abandoned:
            # The person who saw it before believes that it is over, so it is delivered again.
            escalation.detail = detail
            escalation.overtaken_at = escalation.acked_at = escalation.delivered_at = None
    for new_id, detail in new.items():
        ctx.escalate(new_id, detail)


def unused_id(record: Record, kind: EscalationKind, about: object) -> str:
    """Each id is committed once, so a later escalation about the same thing ends in /2, /3 and so on."""
    first = escalation_id(kind, about)
    earlier = sum(escalation.id.partition("/")[0] == first for escalation in record.escalations)
    return f"{first}/{earlier + 1}" if earlier else first


def cleanup_abandoned(record: Record) -> bool:
    """Whether a person has said to stop waiting for the job to settle."""
    deadline = record.escalation(escalation_id("cleanup-deadline"))
    return deadline is not None and deadline.abandoned


def note_trouble(ctx: Context[R, E]) -> None:
    """Records since when calls have been failing, so that a restart of the operator does not reset that time."""
    record, reason = ctx.record, ctx.seen.trouble
    if reason:
        record.trouble = record.trouble or Trouble(since=ctx.now, detail="")
        record.trouble.detail = printable(reason, 400)
    elif ctx.seen.calls_worked:
        record.trouble = None


def track_unreachable(ctx: Context[R, E], about: object, after: timedelta) -> None:
    """Calls a person once calls have been failing for `after`."""
    earlier = [escalation for escalation in ctx.record.escalations if escalation.kind == "unreachable"]
    if (trouble := ctx.record.trouble) is None:
        track(ctx, "unreachable", {})
    # Only on this operator's own evidence: the trouble may have ended while no operator ran.
    elif ctx.seen.trouble and not any(e.in_force for e in earlier) and ctx.reached(trouble.since + after):
        same = [escalation.id for escalation in earlier if escalation.about.partition("/")[0] == str(about)]
        new_id = same[-1] if same and len(earlier) >= MAX_OF_A_KIND else unused_id(ctx.record, "unreachable", about)
        what = f"The operator's calls have failed since {timestamp(trouble.since)}: {trouble.detail}."
        ack = commands.answer(ctx, "ack", new_id)
        track(ctx, "unreachable", {new_id: f"{what} It goes on by itself once they work.\nTo acknowledge: {ack}"})


def track_unreadable(ctx: Context[R, E], problem: str | None) -> None:
    """`problem` is what this release cannot read in the record, for as long as that keeps anything waiting."""
    current = {}
    if problem:
        fix = "Run the release of the operator that wrote the record, or repair the record."
        current[escalation_id("unreadable-record")] = (
            f"Nothing new is started: {problem}. {fix}\nTo cancel instead: {commands.cancel(ctx.ref)}"
        )
    track(ctx, "unreadable-record", current)
