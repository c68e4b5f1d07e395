"""Wires the watches, the queues and the loop into a running operator."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus

from dispatch_operator.backends import Connections, adapters
from dispatch_operator.controller import backend_status, watching
from dispatch_operator.controller.batch_loop import BatchLoop
from dispatch_operator.controller.batch_store import ClusterBatchStore
from dispatch_operator.controller.delivery import AppriseCourier
from dispatch_operator.controller.loop import Loop
from dispatch_operator.controller.queue import Queue, now
from dispatch_operator.controller.records import BACKEND_WATCH, Records
from dispatch_operator.controller.store import ClusterStore
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

_WORKERS = 32
_BATCH_WORKERS = 8
_FIRST_RESYNC_SECONDS = 5
_RESYNC_SECONDS = 120


async def run(api: Api, namespaces: Sequence[str], delivery_secret: tuple[str, str] | None) -> None:
    cluster, jobs, backends = Cluster(api, namespaces), Queue[JobKey](), Queue[str]()
    store, connections = ClusterStore(cluster, jobs.wake), Connections(cluster, jobs.wake)
    loop = Loop(store, connections, AppriseCourier(api, delivery_secret, jobs.wake), now)
    batches = Queue[JobKey]()
    batch_store = ClusterBatchStore(cluster, batches.wake)
    batch_loop = BatchLoop(batch_store, AppriseCourier(api, delivery_secret, batches.wake), now)

    def offer_changed(_old: Document | None, _new: Document | None) -> None:
        store.wake_unsubmitted()
        batch_store.wake_unsettled()
        for backend in cluster.cache(BACKEND_WATCH).all():
            backends.wake(backend["metadata"]["name"])

    cluster.cache(BACKEND_WATCH).listen(offer_changed)
    for adapter in adapters().values():
        for watch in adapter.watches:
            cluster.cache(watch)
        for watch in adapter.planning_watches:
            cluster.cache(watch).listen(offer_changed)

    # No job is looked at before every cache is full.
    await _fill(cluster)
    log.info("Watching %s", ", ".join(namespaces) or "all namespaces")
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(jobs.serve(loop.reconcile, _WORKERS)),
            group.create_task(batches.serve(batch_loop.reconcile, _BATCH_WORKERS)),
            group.create_task(backends.serve(partial(backend_status.review, cluster, connections), 2)),
            group.create_task(_resync(cluster, [store, batch_store])),
        ]
        # kopf takes every task that starts after it for its own.
        await asyncio.sleep(0)
        await watching.watch(cluster)
        for task in tasks:
            task.cancel()


async def _fill(cluster: Cluster) -> None:
    """Waits out a server that does not answer, but not one that says no."""
    for watch in cluster.caches:
        while True:
            try:
                await cluster.fill(watch)
                break
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    raise ApiError(
                        error.status, f"the cluster has no {watch.resource.plural}; apply the CRDs"
                    ) from None
                if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise
                log.warning("Cannot list %s yet: %s", watch.resource.plural, error)
                await asyncio.sleep(1)


async def _resync(cluster: Cluster, stores: Sequence[Records]) -> None:
    # The first one comes early, for what was deleted between our listing and the start of the watches.
    await asyncio.sleep(_FIRST_RESYNC_SECONDS)
    while True:
        try:
            for watch in cluster.caches:
                await cluster.repair(watch)
        except ApiError as error:
            log.warning("Cannot resync: %s", error)
        for store in stores:
            store.wake_unsettled()
        await asyncio.sleep(_RESYNC_SECONDS)
