"""Where the jobs' time went, as counters of what is final and gauges of what is still open.

A counter grows by what a status write makes final, on the replica that made the write. So a deleted job takes nothing
back, a new process counts no history again, and the time with no operator is counted by the first write after it.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.controller.compression import decompress, is_true, status_of
from dispatch_operator.controller.metrics_amounts import OF_JOBS, OF_LOSSES, Amounts, Key, amounts, gain
from dispatch_operator.core.job.cost.spans import whole
from dispatch_operator.core.job.record import read_record
from dispatch_operator.kube.cache import was_deleted
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

_LONGEST_SCRAPE_INTERVAL = timedelta(minutes=2)
_DIGITS = 6


@dataclass(frozen=True, slots=True)
class _Account:
    amounts: Amounts
    created: datetime | None = None
    written: datetime | None = None
    """The latest time in the record that came from an operator's clock."""


_UNSUBMITTED = _Account(Amounts())


@dataclass(slots=True)
class _Series:
    final: float = 0
    shown: float = 0
    """The counter. It follows `final` upwards only, and the gauge makes up the difference."""
    open: float = 0
    per_second: float = 0
    first_seen: dict[str | None, datetime] | None = field(default_factory=dict)
    """By scraper, for as long as the counter is held at zero."""

    def scraped(self, scraper: str | None, now: datetime) -> None:
        """`increase()` misses what a series starts with. So it is 0 for a whole interval, for all scrapers."""
        if (seen := self.first_seen) is not None:
            again = scraper is not None and scraper in seen
            if not again and now - seen.setdefault(scraper, now) < _LONGEST_SCRAPE_INTERVAL:
                return
            self.first_seen = None
        self.shown = max(self.shown, round(self.final, _DIGITS))


class UsageMetrics:
    """An event costs one job's record, and a scrape reads none. Nothing is kept of a settled job."""

    def __init__(self, leads: Callable[[], bool], clock: Callable[[], datetime]) -> None:
        self._leads, self._clock = leads, clock
        self._origin = self._stood_by_at = whole(clock())
        self._accounts: dict[str, _Account] = {}
        self._series = defaultdict[Key, _Series](_Series)

    def changed(self, old: Document | None, new: Document | None) -> None:
        if old and was_deleted(old, new):
            self._close(old)
            old = None
        if new is None or all(is_true(job, "Settled") for job in (old, new) if job):
            return
        uid = new["metadata"]["uid"]
        before = self._accounts.get(uid) or (self._read(old, None) if old else None)
        # An unreadable job is taken to go on as it was.
        if after := self._read(new, before):
            self._replace(uid, after)
            if before and self._is_our_write(before, after):
                for key, amount in gain(before.amounts, after.amounts).items():
                    self._series[key].final += amount
        if is_true(new, "Settled"):
            self._close(new)

    def scraped(self, scraper: str | None) -> None:
        """`scraper` tells one Prometheus from another. It is None for any other client, such as a person's curl."""
        self._is_leading()
        now = self._clock()
        for series in self._series.values():
            series.scraped(scraper, now)

    def collect(self, *, listed: bool = True) -> Iterator[Metric]:
        counters, gauges, elapsed = {}, {}, self._elapsed()
        for metric, about in (OF_JOBS | OF_LOSSES).items():
            labels = ["namespace"] if metric in OF_JOBS else ["namespace", "cause", "reason"]
            counters[metric] = CounterMetricFamily(f"dispatch_{metric}", f"{about}, once final.", labels=labels)
            gauges[metric] = GaugeMetricFamily(f"dispatch_open_{metric}", f"{about}, not yet counted.", labels=labels)
        for key, series in self._series.items():
            rest = series.open + series.per_second * elapsed + series.final - series.shown
            values = list(filter(None, key[1:]))
            counters[key.metric].add_metric(values, series.shown)
            gauges[key.metric].add_metric(values, round(rest, _DIGITS) or 0)
        yield from counters.values()
        if listed and self._leads():
            yield from gauges.values()

    def _read(self, job: Document, known: _Account | None) -> _Account | None:
        if "submissions" not in job.get("status", ()):
            return _UNSUBMITTED
        metadata = job["metadata"]
        try:
            record = read_record(status_of(job))
            created = (known and known.created) or datetime.fromisoformat(
                decompress(job)["metadata"]["creationTimestamp"]
            )
            found = amounts(record, metadata["namespace"], created, self._clock(), self._origin)
        except (UnreadableError, LookupError, OverflowError):
            log.debug("%s/%s: its usage cannot be read", metadata["namespace"], metadata["name"])
            return None
        times = [record.usage.until if record.usage else None, *(c.last_transition_time for c in record.conditions)]
        return _Account(found, created, max(filter(None, times), default=None))

    def _replace(self, uid: str, account: _Account) -> None:
        for sign, one in ((-1, self._accounts.pop(uid, _UNSUBMITTED)), (1, account)):
            for key, amount in one.amounts.open.items():
                self._series[key].open += sign * amount
                self._series[key].per_second += sign * one.amounts.per_second.get(key, 0)
        if account is not _UNSUBMITTED:
            self._accounts[uid] = account

    def _close(self, job: Document) -> None:
        """No later record will come, so what is open counts as it stands."""
        uid = job["metadata"]["uid"]
        last = self._accounts.get(uid, _UNSUBMITTED).amounts
        self._replace(uid, _UNSUBMITTED)
        for key, amount in last.open.items() if self._is_leading() else ():
            self._series[key].final += amount + last.per_second.get(key, 0) * self._elapsed()

    def _is_our_write(self, before: _Account, after: _Account) -> bool:
        """A watch that lags may bring us the last leader's writes, which it has counted, after we have taken over."""
        late = before.written and after.written and before.written < after.written < self._stood_by_at
        return self._is_leading() and not late

    def _is_leading(self) -> bool:
        if not (leading := self._leads()):
            self._stood_by_at = whole(self._clock())
        return leading

    def _elapsed(self) -> float:
        return (whole(self._clock()) - self._origin).total_seconds()
