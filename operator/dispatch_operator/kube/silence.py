"""Which nodes have stopped renewing their Leases, by our own clock. `node_leases` feeds it; it does no I/O."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from dispatch_operator.kube.cache import version_of
from dispatch_operator.kube.resources import Document

_STOCK_INTERVAL = 10
"""Seconds between a kubelet's renewals. It is a quarter of the Lease's duration."""
_SPREAD = 1.2
"""In intervals: how far apart the last renewals are of nodes that stop in the same instant, with jitter and lag."""
_OVERDUE = 1.1
_MANY = 0.1
"""The share of the live nodes that is many, if that is two or more."""
_LONG_DEAD_SECONDS = 120
ANSWER_GAP = 5
"""The most seconds between two answers of the API server. After more, it or we were away."""
WRITE_GAP = 13
"""The most seconds between two writes to the cluster. An API server renews a Lease of its own every 10."""
BACKOFF = 10
"""Seconds that kubelets get after an outage before their silence counts. They wait up to 7 between tries."""


@dataclass(slots=True)
class _Lease:
    version: int
    interval: float
    renewed_at: datetime
    """By the node's clock, so it never measures a silence."""
    last_sign: datetime
    since: float
    """From when its silence counts."""
    heard: bool
    """Whether we saw it change, since we last began to count."""
    one_of_many: bool | None = None
    """Once known, it stands until the next renewal: the last of many to come back has not fallen silent alone."""


class Silence:
    def __init__(self, clock: Callable[[], float], wall: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self._clock = clock
        self._wall = wall
        self._leases: dict[str, _Lease] = {}
        self._cluster_version = 0
        self._answered = self._written = -math.inf
        self._interrupted = False
        self.latest: str | None = None
        """The node that renewed last."""

    @property
    def listening(self) -> bool:
        now = self._clock()
        return now - self._answered <= ANSWER_GAP and now - self._written <= WRITE_GAP

    def listed(self, leases: Iterable[Document], cluster_version: int) -> None:
        known, self._leases = self._leases, {}
        for document in leases:
            name, lease = document["metadata"]["name"], self._read(document, heard=False)
            self._leases[name] = known[name] if name in known and known[name].version == lease.version else lease
        self.latest = max(self._leases, key=lambda name: self._leases[name].version, default=None)
        self._cluster_version = cluster_version
        self._count_anew()

    def changed(self, document: Document) -> None:
        self.latest = name = document["metadata"]["name"]
        known, lease = self._leases.get(name), self._read(document, heard=True)
        if known and known.renewed_at == lease.renewed_at:
            # Someone other than the kubelet wrote it, to add a label for example.
            known.version = lease.version
        else:
            self._leases[name] = lease

    def deleted(self, node: str) -> None:
        self._leases.pop(node, None)

    def answered(self, cluster_version: int) -> None:
        """The server has answered a consistent read. If the cluster's version has risen, it takes writes too."""
        wrote, self._cluster_version = cluster_version > self._cluster_version, cluster_version
        if self.listening:
            self._answered = self._clock()
            self._written = self._answered if wrote else self._written
        elif wrote:
            self.interrupt()
            self._count_anew()

    def interrupt(self) -> None:
        """We may have missed something, so nothing that was counted so far counts."""
        self._answered, self._interrupted = -math.inf, True

    def has_seen(self, document: Document) -> bool:
        lease = self._leases.get(document["metadata"]["name"])
        return lease is not None and lease.version >= version_of(document)

    def is_back(self, node: str) -> bool:
        if (lease := self._leases.get(node)) is None:
            return self.listening
        return lease.heard and self._clock() - lease.since < lease.interval * _SPREAD

    def due(self, node: str, after: float) -> float:
        """When the node will have been silent for `after` seconds. A kubelet that renews seldom may miss one turn."""
        lease = self._leases.get(node)
        return lease.since + max(after, 2 * lease.interval) if lease else math.inf

    def silent_since(self, node: str, after: float) -> datetime | None:
        """The node's last sign of life, if it has been silent for `after` seconds, and not as one of many."""
        if self._clock() < self.due(node, after) or not self.listening:
            return None
        self.look_for_many(node)
        lease = self._leases[node]
        return lease.last_sign if lease.one_of_many is False else None

    def look_for_many(self, node: str) -> None:
        """Settles whether an overdue node is one of many, as soon as that can be known."""
        lease, now = self._leases.get(node), self._clock()
        if not lease or lease.one_of_many is not None or now < self.due(node, 0) or not self.listening:
            return
        spread = lease.interval * _SPREAD
        live = [other for other in self._leases.values() if not _died_apart(lease, other, spread)]
        # These have not been heard since the moment by which this node must have stopped.
        together = [other for other in live if other.since <= lease.since + spread]
        if len(together) < max(2, _MANY * len(live)):
            lease.one_of_many = False
        elif now >= lease.since + spread + lease.interval * _OVERDUE:
            for other in together:
                other.one_of_many = other.one_of_many is not False

    def _count_anew(self) -> None:
        self._answered = self._written = now = self._clock()
        for lease in self._leases.values():
            lease.since, lease.heard, lease.one_of_many = now + BACKOFF * self._interrupted, False, None
        self._interrupted = False

    def _read(self, document: Document, *, heard: bool) -> _Lease:
        spec, now = document.get("spec", {}), self._wall()
        renewed_at = datetime.fromisoformat(at) if (at := spec.get("renewTime")) else None
        # With no renewTime no kubelet has ever renewed it, so none is expected to.
        interval = max(_STOCK_INTERVAL, spec.get("leaseDurationSeconds", 0) / 4) if renewed_at else math.inf
        last_sign = now if heard else min(now, renewed_at or now)
        return _Lease(version_of(document), interval, renewed_at or now, last_sign, self._clock(), heard)


def _died_apart(lease: _Lease, other: _Lease, spread: float) -> bool:
    """Of a node that we never heard, only its own clock can tell whether it has been dead for long."""
    apart = not other.heard and abs((lease.renewed_at - other.renewed_at).total_seconds()) > _LONG_DEAD_SECONDS
    return apart or other.since < lease.since - spread or other.interval == math.inf
