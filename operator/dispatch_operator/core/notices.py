"""Every escalation and hold gets one Warning Event and one delivery, asked for until they are done."""

from collections.abc import Collection, Iterator
from datetime import datetime

from dispatch_operator.api.status import Hold, Notice, Record
from dispatch_operator.core.effects import Announce, Deliver


def tell(
    record: Record, hold: Hold | None, announced: Collection[str], delivered: Collection[str], now: datetime
) -> Iterator[Announce | Deliver]:
    notices: list[tuple[str, str, Notice]] = [(e.id, "Escalated", e) for e in record.escalations]
    if hold:
        notices.append((hold.instance, "Held", hold))
    for key, reason, notice in notices:
        if notice.announced_at is None:
            if key in announced:
                notice.announced_at = now
            else:
                yield Announce(key, reason, f"{key}: {notice.detail}", warning=True)
        if notice.delivered_at is None:
            if key in delivered:
                notice.delivered_at = now
            else:
                yield Deliver(key, notice.detail)
