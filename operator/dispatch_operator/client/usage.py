"""A job's usage up to now, and the part of it that lies in a window of time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from dispatch_operator.api.history import Folded
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.usage import LossCost, Usage
from dispatch_operator.client.subjects import StoredBatch, StoredJob, Subject
from dispatch_operator.core.identity import EPOCHS_PER_SUBMISSION, fingerprint
from dispatch_operator.core.job import places
from dispatch_operator.core.job.cost import usage
from dispatch_operator.core.job.cost.spans import Kind, first_moment, last_moment, spans
from dispatch_operator.kube.api import Api

KINDS: tuple[Kind, ...] = get_args(Kind)
DAMAGE = (ArithmeticError, LookupError, ValueError)
"""What the accounting raises for a record that was edited into nonsense."""


class Place(NamedTuple):
    backend: str | None
    """None for folded history that may have run at several places."""
    fallback: str | None = None


class PlacedLoss(NamedTuple):
    cost: LossCost
    at: datetime | None
    """None if it is folded."""
    place: Place


@dataclass
class Share:
    """What one job adds to a report."""

    usage: Usage
    losses: list[PlacedLoss] = field(default_factory=list)
    places: list[tuple[Place, Usage]] = field(default_factory=list)
    """The time of each execution and of the recovery from it, with where it ran."""
    estimated: bool = False
    """Whether the window begins inside its folded history."""
    incomplete: bool = False
    """Whether the window has history that an earlier release folded, which kept no times."""


def has_life(job: StoredJob) -> bool:
    """Not if it is refused, only planned or not seen yet, or was cancelled while it was."""
    record = job.record
    return bool(record.submissions or (record.plan and not record.refusal and not job.spec.get("planOnly")))


def life_seconds(of: Usage) -> int:
    return sum(usage.seconds(of, kind) for kind in KINDS)


def current_usage(subject: Subject, now: datetime) -> Usage | None:
    """The operator refreshes `status.usage` only when it writes anyway, and earlier releases never wrote it."""
    if isinstance(subject, StoredJob) and not subject.problem and has_life(subject):
        try:
            return usage.usage(subject.record, subject.created, now)
        except DAMAGE:
            pass
    return subject.record.usage


async def batch_usage(api: Api, batch: StoredBatch, now: datetime) -> Usage | None:
    """Its status has its active jobs only as they were at its last write."""
    record = batch.record
    active = {entry.uid for entry in (*record.active, record.submitting) if entry}
    if not (record.usage and active):
        return record.usage
    jobs = (StoredJob(job) for job in await batch.jobs(api) if fingerprint(job["metadata"]["uid"]) in active)
    return usage.total(filter(None, [record.finished_usage, *(current_usage(job, now) for job in jobs)]))


def share_of(job: StoredJob, since: datetime | None, now: datetime) -> Share | None:
    """None if its life was over before `since`."""
    record, created = job.record, job.created
    if since and last_moment(record, now) < since:
        return None
    cut = since if since and since > created else None
    inside = spans(record, created, now)
    if cut:
        inside = [replace(span, start=max(span.start, cut)) for span in inside if span.end > cut]
    share = Share(usage.of_spans(record, inside))
    for execution in record.executions:
        at = (execution.provisional or execution).ended_at
        own = [span for span in inside if span.execution is execution]
        if not cut or (at and at >= cut) or own:
            place = _place_of(record, execution.submission)
            share.losses += [PlacedLoss(cost, at, place) for cost in usage.costs(record, [execution], inside)]
            share.places.append((place, usage.of_spans(record, own)))
    if record.folded and record.folded.executions and not (cut and cut >= first_moment(record, created, now)):
        _add_folded(share, record.folded, cut, _folded_place(record))
    return share


def untimed_losses(record: JobStatus) -> int:
    return sum(cost.count for cost in _untimed(record.folded)) if record.folded else 0


def _place_of(record: JobStatus, submission: int) -> Place:
    return Place(places.resolved_at(record, submission).backend.name, places.fallback_of(record, submission))


def _folded_place(record: JobStatus) -> Place:
    """Folded history has no places, so its place is known only if it is all from before the first move."""
    first = record.executions[0]
    last_folded = first.submission if first.epoch % EPOCHS_PER_SUBMISSION else first.submission - 1
    return Place(None) if places.fallback_of(record, last_folded) else _place_of(record, last_folded)


def _add_folded(share: Share, folded: Folded, cut: datetime | None, place: Place) -> None:
    past, costs, untimed = folded.usage, folded.losses, list(_untimed(folded))
    share.incomplete = bool(untimed)
    if past and past.until and cut and past.until - timedelta(seconds=life_seconds(past)) < cut:
        # Folded history has totals but no dates, so it is taken to be spread evenly.
        seconds = max(0, int((past.until - cut).total_seconds()))
        part = seconds / (life_seconds(past) or 1)
        share.estimated, share.incomplete = True, False
        past, costs = _scaled_usage(past, part, seconds), [_scaled_cost(cost, part) for cost in costs]
    share.usage = usage.total([share.usage, *filter(None, [past])])
    share.losses += [PlacedLoss(cost, None, place) for cost in (*costs, *(() if cut else untimed))]
    share.places.append((place, usage.total(filter(None, [past]))))


def _untimed(folded: Folded) -> Iterator[LossCost]:
    """Of what an earlier release folded, only the causes are known."""
    left = Counter(folded.executions)
    for cost in folded.losses:
        left[cost.cause] -= cost.count
    return (LossCost(cause=cause, count=count) for cause, count in left.items() if count > 0 and cause != "none")


def _scaled_usage(past: Usage, part: float, seconds: int) -> Usage:
    scaled = {f"{kind}_seconds": round(usage.seconds(past, kind) * part) for kind in KINDS}
    scaled[max(scaled, key=scaled.__getitem__)] += seconds - sum(scaled.values())
    hours = {"gpu_hours": past.gpu_hours * part, "lost_gpu_hours": past.lost_gpu_hours * part}
    return past.model_copy(update=scaled | hours)


def _scaled_cost(cost: LossCost, part: float) -> LossCost:
    count = round(cost.count * part)
    return LossCost(
        cause=cost.cause,
        reason=cost.reason,
        # No node is named for a loss that probably lies outside the window.
        node=cost.node if count else None,
        count=count,
        lost_seconds=round(cost.lost_seconds * part),
        recovering_seconds=round(cost.recovering_seconds * part),
        held_seconds=round(cost.held_seconds * part),
        lost_gpu_hours=cost.lost_gpu_hours * part,
    )
