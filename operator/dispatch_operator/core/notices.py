"""Every escalation and hold gets one Warning Event, and one delivery if it is still open by then.

Both are asked for until they are done.
"""

from dispatch_operator.api.escalation import Notice, kind_of
from dispatch_operator.api.status import Hold
from dispatch_operator.core.context import Context
from dispatch_operator.core.effects import Announce, Deliver, E, R


def send(ctx: Context[R, E], hold: Hold | None = None, output: str = "") -> None:
    """`output` is that of the loss behind a hold or a failure. Only a delivery has it, as it is read without status."""
    if ctx.subject.in_batch:
        # Its batch sends one notice for all of its jobs.
        return
    whole = (escalation for escalation in ctx.record.escalations if not escalation.shortened)
    notices: list[tuple[str, str, Notice, bool]] = [(e.id, "Escalated", e, e.open) for e in whole]
    if hold:
        notices.append((hold.instance, "Held", hold, True))
    for key, reason, notice, is_open in notices:
        if notice.announced_at is None:
            if key in ctx.seen.announced:
                notice.announced_at = ctx.now
            else:
                ctx.effects.append(Announce(key, reason, f"{key}: {notice.detail}", warning=True))
        if notice.delivered_at is None:
            if key in ctx.seen.delivered:
                notice.delivered_at = ctx.now
            elif is_open:
                shown = output if notice is hold or kind_of(key) == "failed" else ""
                ctx.effects.append(Deliver(key, with_output(notice.detail, shown)))


def with_output(detail: str, output: str) -> str:
    first, _, advice = detail.partition("\n")
    return "\n".join(filter(None, [first, output, advice]))
