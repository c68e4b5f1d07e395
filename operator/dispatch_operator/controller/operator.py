"""Wires the watches, the queues and the reconcilers into a running operator."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any

from dispatch_operator.backends import Connections, adapters
from dispatch_operator.controller import backend_status, metrics, watches
from dispatch_operator.controller.batch.handler import BatchHandler
from dispatch_operator.controller.batch.store import BATCH_WATCH, ClusterBatchStore
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.job.output import in_time
from dispatch_operator.controller.job.output_keeper import OutputKeeper
from dispatch_operator.controller.job.result_keeper import ResultKeeper
from dispatch_operator.controller.job.store import JOB_WATCH, ClusterJobStore
from dispatch_operator.controller.leadership import Election, LeaseSettings
from dispatch_operator.controller.notifier import AppriseNotifier
from dispatch_operator.controller.queue import Key, Queue, now
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.controller.store import BACKEND_WATCH
from dispatch_operator.controller.uploads import UploadKeeper
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.node_health import DEFAULT_NODE_HEALTH, NodeHealth
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

_JOB_WORKERS = 32
_BATCH_WORKERS = 8
_BACKEND_WORKERS = 2
_OUTPUT_WORKERS = 8
_UPLOAD_WORKERS = 2
_FIRST_RESYNC_SECONDS = 5
_RESYNC_SECONDS = 120
_REWIND_CHECK_SECONDS = 10
_DRAIN_SECONDS = 10


@dataclass(frozen=True)
class Options:
    namespaces: Sequence[str] = ()
    delivery_secret: tuple[str, str] | None = None
    lease: LeaseSettings | None = None
    listen: tuple[str, int] | None = None
    limits: Limits = DEFAULT_LIMITS
    node_health: NodeHealth = DEFAULT_NODE_HEALTH


def _namespace_of(key: JobKey) -> str:
    return key[0]


class Operator:
    def __init__(self, api: Api, options: Options) -> None:
        self._options = options
        self._cluster = cluster = Cluster(api, options.namespaces, options.node_health)
        self._leading = leading = asyncio.Event()
        self._listed = asyncio.Event()
        """Set while the caches are full. Nothing is reconciled at any other time."""
        self._election = options.lease and Election(api.unlimited(), options.lease, options.namespaces, leading)

        self._jobs = Queue[JobKey]("jobs", leading, _JOB_WORKERS, _namespace_of)
        self._batches = Queue[JobKey]("batches", leading, _BATCH_WORKERS, _namespace_of)
        self._backends = Queue[str]("backends", leading, _BACKEND_WORKERS, str)
        self._outputs = Queue[JobKey]("output", leading, _OUTPUT_WORKERS, _namespace_of)
        self._uploads = Queue[JobKey]("uploads", leading, _UPLOAD_WORKERS, _namespace_of)
        self._queues: list[Queue[Any]] = [self._jobs, self._batches, self._backends, self._outputs, self._uploads]
        self._batch_store = ClusterBatchStore(cluster, self._batches.wake, options.limits)
        self._job_store = ClusterJobStore(cluster, self._jobs.wake, options.limits, self._batch_store.made)
        self._job_store.follow(BATCH_WATCH)
        self._connections = Connections(cluster, self._jobs.wake)
        self._keeper = OutputKeeper(cluster, self._connections, self._outputs.wake, self._job_store.announce)
        self._upload_keeper = UploadKeeper(cluster, self._uploads.wake)
        self._job_store.before_delete = self._batch_store.before_delete = self._upload_keeper.hand_over
        notifiers = [
            AppriseNotifier(api, cluster.cache(watch), options.delivery_secret, queue.wake)
            for watch, queue in ((JOB_WATCH, self._jobs), (BATCH_WATCH, self._batches))
        ]
        job_handler = JobHandler(self._job_store, self._connections, in_time, ResultKeeper(api), self._batch_store)
        batch_handler = BatchHandler(self._batch_store, self._job_store)
        self._job_reconciler = Reconciler(job_handler, self._job_store, notifiers[0], now)
        self._batch_reconciler = Reconciler(batch_handler, self._batch_store, notifiers[1], now)
        self._metrics = metrics.Metrics(cluster, leading, self._queues, notifiers)

        cluster.cache(BACKEND_WATCH).listen(self._backends_changed)
        for adapter in adapters().values():
            for watch in adapter.watches:
                cluster.cache(watch)
            for watch in adapter.planning_watches:
                cluster.cache(watch).listen(self._backends_changed)

    async def run(self) -> None:
        """Returns when the process is told to stop."""
        listen = self._options.listen
        async with metrics.serving(listen, self._metrics, self._listed) if listen else nullcontext():
            # We may be starting in an outage.
            self._cluster.outages.answered()
            await self._fill(starting=True)
            log.info("Watching %s", ", ".join(self._options.namespaces) or "all namespaces")
            await self._work()

    async def _work(self) -> None:
        review = partial(backend_status.review, self._cluster, self._connections)
        async with asyncio.TaskGroup() as group:
            election = group.create_task(self._elect())
            tasks = [
                group.create_task(self._serve(self._jobs, self._job_reconciler.reconcile)),
                group.create_task(self._serve(self._batches, self._batch_reconciler.reconcile)),
                group.create_task(self._serve(self._backends, review)),
                group.create_task(self._serve(self._outputs, self._keeper.keep)),
                group.create_task(self._serve(self._uploads, self._upload_keeper.keep)),
                group.create_task(self._resync()),
                group.create_task(self._check_for_rewind()),
                group.create_task(self._cluster.leases.run(self._leading)),
            ]
            await watches.watch(self._cluster)
            while self._cluster.rewound.is_set():
                await self._list_again()
                await watches.watch(self._cluster)
            election.cancel()
            self._leading.clear()
            # A reconcile that is cut off between its intent and its create costs its job an attempt.
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(queue.idle() for queue in self._queues)), _DRAIN_SECONDS)
            for task in tasks:
                task.cancel()
        if self._election:
            await self._election.resign()

    async def _serve(self, queue: Queue[Key], work: Callable[[Key], Awaitable[datetime | None]]) -> None:
        async def when_listed(key: Key) -> datetime | None:
            await self._listed.wait()
            return await work(key)

        await queue.serve(when_listed)

    async def _elect(self) -> None:
        if self._election:
            await self._election.run()
        self._leading.set()

    def _backends_changed(self, _old: Document | None, _new: Document | None) -> None:
        self._job_store.wake_unsubmitted()
        self._batch_store.wake_unsettled()
        for backend in self._cluster.cache(BACKEND_WATCH).all():
            self._backends.wake(backend["metadata"]["name"])

    async def _fill(self, *, starting: bool) -> None:
        """Fills every cache. It waits for the server, except that a refusal at the start means a wrong setup."""
        for watch in self._cluster.caches:
            kind = watch.resource.plural
            while True:
                try:
                    await self._cluster.fill(watch)
                    break
                except ApiError as error:
                    if starting and error.status == HTTPStatus.NOT_FOUND:
                        raise ApiError(error.status, f"the cluster has no {kind}; apply the CRDs") from None
                    if starting and error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                        raise
                    log.warning("Cannot list %s yet: %s", kind, error)
                    await asyncio.sleep(1)
            self._cluster.cache(watch).drop_unconfirmed()
        self._listed.set()

    async def _list_again(self) -> None:
        log.warning("The API server has gone back to an earlier state, so everything is listed again")
        self._listed.clear()
        for cache in self._cluster.caches.values():
            cache.forget_versions()
        await self._fill(starting=False)
        # Clear this last: a request that was already under way may set it again for the same rewind.
        self._cluster.rewound.clear()

    async def _check_for_rewind(self) -> None:
        while True:
            await asyncio.sleep(_REWIND_CHECK_SECONDS)
            with suppress(ApiError):
                await self._cluster.check_for_rewind(JOB_WATCH)

    async def _resync(self) -> None:
        # The first one comes early, for what was deleted between our listing and the start of the watches.
        await asyncio.sleep(_FIRST_RESYNC_SECONDS)
        while True:
            try:
                for watch in self._cluster.caches:
                    await self._cluster.repair(watch)
            except ApiError as error:
                log.warning("Cannot resync: %s", error)
            self._job_store.wake_unsettled()
            self._batch_store.wake_unsettled()
            await asyncio.sleep(_RESYNC_SECONDS)
