"""Adds a job's spans up: where its time went, and what each kind of loss cost."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import get_args

from dispatch_operator.api.history import Execution, Folded
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.usage import LossCost, Usage
from dispatch_operator.core.job import places
from dispatch_operator.core.job.cost.spans import Kind, Span, first_moment, last_moment, spans, turn, whole

MAX_FOLDED_LOSSES = 16
_DIGITS = 6


def usage(record: JobStatus, created: datetime | None, now: datetime) -> Usage:
    listed = of_spans(record, spans(record, created, now))
    listed.until = max(first_moment(record, created, now), last_moment(record, now))
    return total([record.folded.usage, listed]) if record.folded and record.folded.usage else listed


def losses(record: JobStatus, created: datetime | None, now: datetime) -> list[LossCost]:
    listed = costs(record, record.executions, spans(record, created, now))
    return merged([*(record.folded.losses if record.folded else ()), *listed])


def total(usages: Iterable[Usage]) -> Usage:
    parts = list(usages)
    return _usage(
        {kind: sum(seconds(part, kind) for part in parts) for kind in get_args(Kind)},
        sum(part.gpu_hours for part in parts),
        sum(part.lost_gpu_hours for part in parts),
        max((part.until for part in parts if part.until), default=None),
    )


def seconds(of: Usage, kind: Kind) -> int:
    return int(getattr(of, f"{kind}_seconds"))


def of_spans(record: JobStatus, some: Sequence[Span]) -> Usage:
    spent = Counter[Kind]()
    for span in some:
        spent[span.kind] += span.seconds
    lost = sum(gpu_hours(record, span) for span in some if span.kind == "lost")
    return _usage(spent, sum(gpu_hours(record, span) for span in some), lost, some[-1].end if some else None)


def gpu_hours(record: JobStatus, span: Span) -> float:
    if span.kind not in ("kept", "lost") or not (record.plan and span.execution):
        return 0
    resolved = places.resolved_at(record, span.execution.submission)
    return span.seconds * (resolved.resources.gpus or 0) * (span.execution.ranks_at_once or resolved.nodes) / 3600


def is_loss(execution: Execution) -> bool:
    """A cancel is one if anything had run."""
    cause = (execution.provisional or execution).cause
    return cause not in (None, "none") and (cause != "cancelled" or execution.started_at is not None)


def costs(record: JobStatus, executions: Iterable[Execution], some: Sequence[Span]) -> list[LossCost]:
    """An entry for each of these executions that was lost, with its share of these spans."""
    found = []
    for execution in executions:
        loss = execution.provisional or execution
        if loss.cause and is_loss(execution):
            own = of_spans(record, [span for span in some if span.execution is execution])
            found.append(
                LossCost(
                    cause=loss.cause,
                    reason=loss.reason,
                    node=loss.node,
                    count=1,
                    lost_seconds=own.lost_seconds,
                    recovering_seconds=own.recovering_seconds,
                    held_seconds=own.held_seconds,
                    lost_gpu_hours=own.lost_gpu_hours,
                )
            )
    return found


def merged(entries: Iterable[LossCost]) -> list[LossCost]:
    """One entry for each cause, reason and node."""
    by_kind: dict[tuple[str, str | None, str | None], LossCost] = {}
    for entry in entries:
        if known := by_kind.get(key := (entry.cause, entry.reason, entry.node)):
            known.count += entry.count
            known.lost_seconds += entry.lost_seconds
            known.recovering_seconds += entry.recovering_seconds
            known.held_seconds += entry.held_seconds
            known.lost_gpu_hours = round(known.lost_gpu_hours + entry.lost_gpu_hours, _DIGITS)
        else:
            by_kind[key] = entry.model_copy()
    return list(by_kind.values())


def fold(record: JobStatus, folded: Folded, kept: int, created: datetime | None, now: datetime) -> None:
    """Moves the usage of all but the last `kept` executions into `folded`, before they are dropped."""
    until = whole(turn(record, record.executions[-kept]) or now)
    old = [span for span in spans(record, created, now) if span.start < until]
    folded.usage = total([of_spans(record, old), *filter(None, [folded.usage])])
    folded.losses = merged([*folded.losses, *costs(record, record.executions[:-kept], old)])
    shorten(folded, MAX_FOLDED_LOSSES)


def shorten(folded: Folded, entries: int) -> None:
    """The rarest entries give up their node, and then their reason. The totals for each cause stay exact."""
    for field in ("node", "reason"):
        while len(folded.losses) > entries and (named := [one for one in folded.losses if getattr(one, field)]):
            setattr(min(named, key=lambda one: (one.count, one.lost_seconds)), field, None)
            folded.losses = merged(folded.losses)


def _usage(spent: dict[Kind, int], gpu: float, lost_gpu: float, until: datetime | None) -> Usage:
    return Usage(
        queued_seconds=spent["queued"],
        starting_seconds=spent["starting"],
        kept_seconds=spent["kept"],
        lost_seconds=spent["lost"],
        recovering_seconds=spent["recovering"],
        held_seconds=spent["held"],
        gpu_hours=round(gpu, _DIGITS),
        lost_gpu_hours=round(lost_gpu, _DIGITS),
        goodput=round(spent["kept"] / (sum(spent.values()) or 1), 4),
        until=until,
    )
