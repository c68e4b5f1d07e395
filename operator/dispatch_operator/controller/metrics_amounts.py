"""One job's usage as amounts of metrics, split into what is final and what a later record may still change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from dispatch_operator.api.history import Execution, Folded, Loss
from dispatch_operator.api.status import JobStatus
from dispatch_operator.api.usage import LossCost
from dispatch_operator.api.vocabulary import Cause
from dispatch_operator.core.diagnosis.signatures import REASONS
from dispatch_operator.core.job.cost import spans, usage

OF_JOBS = {
    "queued_seconds": "Time that jobs waited for their first nodes",
    "starting_seconds": "Time from a job's first nodes until all its ranks ran",
    "kept_seconds": "Running time whose work was kept",
    "gpu_hours": "GPU time, kept or lost",
}
OF_LOSSES = {
    "losses": "Executions that were lost",
    "lost_seconds": "Running time whose work was thrown away",
    "recovering_seconds": "Time from a loss until all ranks ran again",
    "held_seconds": "Time that jobs waited for a person",
    "lost_gpu_hours": "GPU time whose work was thrown away",
}
_CAUSES = get_args(Cause)
# Past any time that a node with a fast clock has put in the record.
_HORIZON = timedelta(days=1)


class Key(NamedTuple):
    metric: str
    namespace: str
    cause: str = ""
    reason: str = ""


def _zeros() -> defaultdict[Key, float]:
    return defaultdict(float)


@dataclass(frozen=True, slots=True)
class Amounts:
    final: defaultdict[Key, float] = field(default_factory=_zeros)
    """Depends on the record alone, so every replica works out the same."""
    open: defaultdict[Key, float] = field(default_factory=_zeros)
    """The rest, traced back to `origin`."""
    per_second: defaultdict[Key, float] = field(default_factory=_zeros)
    """How the rest grows until the record changes."""


def amounts(record: JobStatus, namespace: str, created: datetime, now: datetime, origin: datetime) -> Amounts:
    found, cut = Amounts(), spans.final_until(record, created)

    def add(to: defaultdict[Key, float], span: spans.Span, seconds: float) -> None:
        for key, rate in _rates(record, namespace, span):
            to[key] += rate * seconds

    listed = spans.spans(record, created, now + _HORIZON)
    for span in listed:
        middle = min(max(span.start, cut), span.end)
        goes_on = span is listed[-1] and record.outcome is None
        add(found.final, span, (middle - span.start).total_seconds())
        if goes_on:
            add(found.per_second, span, 1)
        if goes_on or middle < span.end:
            add(found.open, span, ((origin if goes_on else span.end) - middle).total_seconds())
    for execution in record.executions:
        if usage.is_loss(execution):
            (found.final if execution.cause else found.open)[_key("losses", namespace, _loss(execution))] += 1
    for key, amount in _folded(record.folded or Folded(), namespace):
        found.final[key] += amount
    return found


def gain(before: Amounts, after: Amounts) -> dict[Key, float]:
    """What became final. What only changed its reason, as folded history does, stays under the one that it had."""
    change = {key: after.final.get(key, 0) - before.final.get(key, 0) for key in after.final | before.final}
    for fallen in [key for key, amount in change.items() if amount < 0]:
        for risen in (key for key in change if key._replace(reason=fallen.reason) == fallen and change[key] > 0):
            moved = min(change[risen], -change[fallen])
            change[risen] -= moved
            change[fallen] += moved
    return change


def _rates(record: JobStatus, namespace: str, span: spans.Span) -> Iterator[tuple[Key, float]]:
    """What each second of the span adds."""
    loss = _loss(span.execution)
    yield _key(f"{span.kind}_seconds", namespace, loss), 1
    if gpu_hours := usage.gpu_hours(record, replace(span, end=span.start + timedelta(seconds=1))):
        yield Key("gpu_hours", namespace), gpu_hours
        if span.kind == "lost":
            yield _key("lost_gpu_hours", namespace, loss), gpu_hours


def _folded(folded: Folded, namespace: str) -> Iterator[tuple[Key, float]]:
    for metric in OF_JOBS if folded.usage else ():
        yield Key(metric, namespace), getattr(folded.usage, metric)
    for cost in folded.losses:
        for metric in OF_LOSSES:
            if amount := getattr(cost, "count" if metric == "losses" else metric):
                yield _key(metric, namespace, cost), amount


def _loss(execution: Execution | None) -> Loss:
    return (execution.provisional or execution) if execution else Loss()


def _key(metric: str, namespace: str, loss: Loss | LossCost) -> Key:
    """Only our own words become labels, so no user can add series without end."""
    if metric in OF_JOBS:
        return Key(metric, namespace)
    reason = loss.reason if loss.reason in REASONS else "other" if loss.reason else "none"
    return Key(metric, namespace, loss.cause if loss.cause and loss.cause in _CAUSES else "unknown", reason)
