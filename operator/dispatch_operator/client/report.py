"""Totals the usage of many jobs by namespace and backend, and their losses by cause, reason and node."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from dispatch_operator.api.usage import LossCost, Usage
from dispatch_operator.client.subjects import StoredJob
from dispatch_operator.client.usage import DAMAGE, Place, has_life, share_of
from dispatch_operator.core.diagnosis.signatures import NODE_UNHEALTHY, PEER_LOST
from dispatch_operator.core.job.cost import usage
from dispatch_operator.kube.api import Api
from dispatch_operator.kube.resources import JOBS

Blame = Literal["node", "unclear", "other"]
"""Whether a loss speaks against its node. `other` is the doing of the job, a person or the scheduler."""

_FAULT_REASONS = ("gpu-fault", NODE_UNHEALTHY)
_UNCLEAR_REASONS = ("network", "rendezvous", "disk-full", PEER_LOST)
_UNCLEAR_CAUSES = ("hung", "launch-failed", "unknown", "requeued")


def blame(cost: LossCost) -> Blame:
    if cost.cause == "node-lost" or cost.reason in _FAULT_REASONS:
        return "node"
    return "unclear" if cost.reason in _UNCLEAR_REASONS or cost.cause in _UNCLEAR_CAUSES else "other"


@dataclass
class Losses:
    count: int = 0
    lost_seconds: int = 0
    recovering_seconds: int = 0
    held_seconds: int = 0
    lost_gpu_hours: float = 0
    jobs: set[str] = field(default_factory=set)
    kinds: Counter[str] = field(default_factory=Counter)
    """How many there were of each cause, or cause/reason."""
    last: tuple[datetime, str] | None = None
    """The time and the job of the latest one that is not folded."""

    def add(self, cost: LossCost, job: str, at: datetime | None) -> None:
        self.count += cost.count
        self.lost_seconds += cost.lost_seconds
        self.recovering_seconds += cost.recovering_seconds
        self.held_seconds += cost.held_seconds
        self.lost_gpu_hours += cost.lost_gpu_hours
        if cost.count:
            self.jobs.add(job)
            self.kinds["/".join(filter(None, [cost.cause, cost.reason]))] += cost.count
        if at and (self.last is None or at > self.last[0]):
            self.last = at, job


@dataclass
class NodeLosses:
    all: Losses = field(default_factory=Losses)
    by_blame: defaultdict[Blame, Losses] = field(default_factory=lambda: defaultdict(Losses))
    schedulers: set[str] = field(default_factory=set)
    """Those that have a node of this name. One outside Kubernetes goes by the name of its backend."""


@dataclass
class PlaceTotals:
    jobs: set[str] = field(default_factory=set)
    usage: Usage = field(default_factory=lambda: usage.total(()))
    losses: Losses = field(default_factory=Losses)


@dataclass
class Report:
    namespace: str | None
    """None stands for all."""
    since: datetime | None
    until: datetime
    usages: defaultdict[str, list[Usage]] = field(default_factory=lambda: defaultdict(list))
    """That of each job, by namespace."""
    namespaces: defaultdict[str, Losses] = field(default_factory=lambda: defaultdict(Losses))
    causes: defaultdict[str, Losses] = field(default_factory=lambda: defaultdict(Losses))
    reasons: defaultdict[str | None, Losses] = field(default_factory=lambda: defaultdict(Losses))
    nodes: defaultdict[str | None, NodeLosses] = field(default_factory=lambda: defaultdict(NodeLosses))
    places: defaultdict[Place, PlaceTotals] = field(default_factory=lambda: defaultdict(PlaceTotals))
    estimated: list[str] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    overstated: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The jobs that are left out, each with its problem."""

    def add(self, job: StoredJob) -> None:
        namespace = job.ref.namespace
        name = f"{namespace}/{job.ref.name}"
        if job.problem:
            self.unreadable[name] = job.problem
            return
        try:
            share = share_of(job, self.since, self.until) if has_life(job) else None
        except DAMAGE as error:
            self.unreadable[name] = f"status: its history does not fit together ({type(error).__name__}: {error})"
            return
        if share is None:
            return
        self.usages[namespace].append(share.usage)
        self.estimated += [name] * share.estimated
        self.incomplete += [name] * share.incomplete
        self.overstated += [name] * (bool(share.usage.lost_seconds) and _lost_unwatched(job))
        for place, spent in share.places:
            there = self.places[place]
            there.jobs.add(name)
            there.usage = usage.total([there.usage, spent])
        outside = {one.name for one in job.record.plan.addresses if one.outside} if job.record.plan else set()
        for cost, at, place in share.losses:
            node = self.nodes[cost.node]
            if cost.node and place.backend:
                node.schedulers.add(f"backend {place.backend}" if place.backend in outside else "Kubernetes")
            totals = self.namespaces[namespace], self.causes[cost.cause], self.reasons[cost.reason]
            for losses in (*totals, self.places[place].losses, node.all, node.by_blame[blame(cost)]):
                losses.add(cost, name, at)

    def usage_of(self, *namespaces: str) -> Usage:
        return usage.total(one for namespace in namespaces for one in self.usages[namespace])


def _lost_unwatched(job: StoredJob) -> bool:
    """Whether it may have published checkpoints under a release that did not record them, nor `running_at`."""
    record = job.record
    lost = (one for one in record.executions if usage.is_loss(one) and one.started_at and not one.incomplete)
    unwatched = any(not (one.running_at or one.kept_until or one.stopped_at) for one in lost)
    return unwatched and record.plan is not None and record.plan.checkpoint == "isolated"


async def read_report(api: Api, namespace: str | None, since: datetime | None, now: datetime) -> Report:
    """Batches are not read, since their jobs are. No job is kept in memory."""
    report = Report(namespace, since, now)
    async for document in api.list(JOBS, namespace):
        report.add(StoredJob(document))
    return report
