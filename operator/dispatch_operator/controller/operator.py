"""Wires the watches, the queues and the loops into a running operator."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from dispatch_operator.backends import Connections, adapters
from dispatch_operator.controller import backend_status, metrics, watching
from dispatch_operator.controller.batch_loop import BatchLoop
from dispatch_operator.controller.batch_store import ClusterBatchStore
from dispatch_operator.controller.delivery import AppriseCourier
from dispatch_operator.controller.leadership import Election, Term
from dispatch_operator.controller.loop import Loop
from dispatch_operator.controller.queue import Queue, now
from dispatch_operator.controller.records import BACKEND_WATCH
from dispatch_operator.controller.store import ClusterStore
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

_JOB_WORKERS = 32
_BATCH_WORKERS = 8
_BACKEND_WORKERS = 2
_FIRST_RESYNC_SECONDS = 5
_RESYNC_SECONDS = 120
_DRAIN_SECONDS = 10


@dataclass(frozen=True)
class Options:
    namespaces: Sequence[str] = ()
    delivery_secret: tuple[str, str] | None = None
    term: Term | None = None
    listen: tuple[str, int] | None = None


def _namespace_of(key: JobKey) -> str:
    return key[0]


class Operator:
    def __init__(self, api: Api, options: Options) -> None:
        self._options = options
        self._cluster = cluster = Cluster(api, options.namespaces)
        self._leading = leading = asyncio.Event()
        self._election = options.term and Election(api.unlimited(), options.term, options.namespaces, leading)

        self._jobs = Queue[JobKey]("jobs", leading, _JOB_WORKERS, _namespace_of)
        self._batches = Queue[JobKey]("batches", leading, _BATCH_WORKERS, _namespace_of)
        self._backends = Queue[str]("backends", leading, _BACKEND_WORKERS, str)
        self._queues: list[Queue[Any]] = [self._jobs, self._batches, self._backends]
        self._store = ClusterStore(cluster, self._jobs.wake)
        self._batch_store = ClusterBatchStore(cluster, self._batches.wake)
        self._connections = Connections(cluster, self._jobs.wake)
        couriers = [AppriseCourier(api, options.delivery_secret, queue.wake) for queue in (self._jobs, self._batches)]
        self._loop = Loop(self._store, self._connections, couriers[0], now)
        self._batch_loop = BatchLoop(self._batch_store, couriers[1], now)
        self._metrics = metrics.Metrics(cluster, leading, self._queues, couriers)

        cluster.cache(BACKEND_WATCH).listen(self._offer_changed)
        for adapter in adapters().values():
            for watch in adapter.watches:
                cluster.cache(watch)
            for watch in adapter.planning_watches:
                cluster.cache(watch).listen(self._offer_changed)

    async def run(self) -> None:
        """Returns when the process is told to stop."""
        ready, listen = asyncio.Event(), self._options.listen
        async with metrics.serving(listen, self._metrics, ready) if listen else nullcontext():
            # No job is looked at before every cache is full.
            await self._fill()
            ready.set()
            log.info("Watching %s", ", ".join(self._options.namespaces) or "all namespaces")
            await self._work()

    async def _work(self) -> None:
        review = partial(backend_status.review, self._cluster, self._connections)
        async with asyncio.TaskGroup() as group:
            campaign = group.create_task(self._campaign())
            tasks = [
                group.create_task(self._jobs.serve(self._loop.reconcile)),
                group.create_task(self._batches.serve(self._batch_loop.reconcile)),
                group.create_task(self._backends.serve(review)),
                group.create_task(self._resync()),
            ]
            # kopf takes every task that starts after it for its own.
            await asyncio.sleep(0)
            await watching.watch(self._cluster)
            campaign.cancel()
            self._leading.clear()
            # A pass that is cut between its intent and its create costs its job an attempt.
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(queue.rested() for queue in self._queues)), _DRAIN_SECONDS)
            for task in tasks:
                task.cancel()
        if self._election:
            await self._election.resign()

    async def _campaign(self) -> None:
        if self._election:
            await self._election.campaign()
        self._leading.set()

    def _offer_changed(self, _old: Document | None, _new: Document | None) -> None:
        self._store.wake_unsubmitted()
        self._batch_store.wake_unsettled()
        for backend in self._cluster.cache(BACKEND_WATCH).all():
            self._backends.wake(backend["metadata"]["name"])

    async def _fill(self) -> None:
        """Waits out a server that does not answer, but not one that says no."""
        for watch in self._cluster.caches:
            kind = watch.resource.plural
            while True:
                try:
                    await self._cluster.fill(watch)
                    break
                except ApiError as error:
                    if error.status == HTTPStatus.NOT_FOUND:
                        raise ApiError(error.status, f"the cluster has no {kind}; apply the CRDs") from None
                    if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                        raise
                    log.warning("Cannot list %s yet: %s", kind, error)
                    await asyncio.sleep(1)

    async def _resync(self) -> None:
        # The first one comes early, for what was deleted between our listing and the start of the watches.
        await asyncio.sleep(_FIRST_RESYNC_SECONDS)
        while True:
            try:
                for watch in self._cluster.caches:
                    await self._cluster.repair(watch)
            except ApiError as error:
                log.warning("Cannot resync: %s", error)
            self._store.wake_unsettled()
            self._batch_store.wake_unsettled()
            await asyncio.sleep(_RESYNC_SECONDS)
