"""Wires the watches, the queues and the reconcilers into a running operator."""

import asyncio
import logging
import signal
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from dispatch_operator.backends import Connections, adapters
from dispatch_operator.controller import backend_status, metrics
from dispatch_operator.controller.batch.handler import BatchHandler
from dispatch_operator.controller.batch.store import BATCH_WATCH, ClusterBatchStore
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.job.handler import JobHandler
from dispatch_operator.controller.job.output import in_time
from dispatch_operator.controller.job.output_keeper import OutputKeeper
from dispatch_operator.controller.job.result_keeper import ResultKeeper
from dispatch_operator.controller.job.store import JOB_WATCH, ClusterJobStore
from dispatch_operator.controller.kopf_feed import KopfFeed
from dispatch_operator.controller.leadership import Election, LeaseSettings
from dispatch_operator.controller.notifier import AppriseNotifier
from dispatch_operator.controller.queue import Queue
from dispatch_operator.controller.reconciler import Reconciler
from dispatch_operator.controller.startup import Startup
from dispatch_operator.controller.store import BACKEND_WATCH
from dispatch_operator.controller.uploads import UploadKeeper
from dispatch_operator.core.plan.limits import DEFAULT_LIMITS, Limits
from dispatch_operator.core.port import JobKey
from dispatch_operator.kube.api import Api, ApiError
from dispatch_operator.kube.cache import Watch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.feeds import Feed
from dispatch_operator.kube.node_health import DEFAULT_NODE_HEALTH, NodeHealth
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

_JOB_WORKERS = 32
_BATCH_WORKERS = 8
_BACKEND_WORKERS = 2
_OUTPUT_WORKERS = 8
_UPLOAD_WORKERS = 2
_RESYNC_SECONDS = 120
_RESYNC_SHARE = 0.02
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
        self._listen = options.listen
        self._cluster = cluster = Cluster(api, options.namespaces, options.node_health)
        self._leading = leading = asyncio.Event()
        self._startup = startup = Startup(cluster)
        self._stopping = asyncio.Event()
        lease = options.lease
        self._election = Election(api.unlimited(), lease, options.namespaces, leading) if lease else None

        def listed(_key: object) -> bool:
            return startup.listed.is_set()

        def is_being_opened(key: JobKey) -> bool:
            return self._job_store.is_being_opened(key)

        # In a burst, opening the next job comes before reporting that this one is queued.
        self._jobs = Queue[JobKey](
            "jobs", leading, _JOB_WORKERS, _namespace_of, can_wait=is_being_opened, may_start=startup.may_start
        )
        self._batches = Queue[JobKey]("batches", leading, _BATCH_WORKERS, _namespace_of, may_start=listed)
        self._backends = Queue[str]("backends", leading, _BACKEND_WORKERS, str, may_start=listed)
        self._outputs = Queue[JobKey]("output", leading, _OUTPUT_WORKERS, _namespace_of, may_start=listed)
        self._uploads = Queue[JobKey]("uploads", leading, _UPLOAD_WORKERS, _namespace_of, may_start=listed)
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
        self._metrics = metrics.Metrics(cluster, leading, startup.listed, self._queues, notifiers)

        cluster.cache(BACKEND_WATCH).listen(self._backends_changed)
        for adapter in adapters().values():
            for watch in adapter.watches:
                cluster.cache(watch)
            for watch in adapter.planning_watches:
                cluster.cache(watch).listen(self._backends_changed)

    async def run(self) -> None:
        """Returns when the process is told to stop."""
        listen = self._listen
        self._take_signals()
        async with metrics.serving(listen, self._metrics, self._startup.why_unready) if listen else nullcontext():
            # We may be starting in an outage.
            self._cluster.outages.answered()
            try:
                await self._work()
            except ExceptionGroup as failed:
                error: BaseException = failed
                while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                    error = error.exceptions[0]
                raise error from error.__cause__
        if self._election:
            await self._election.resign()

    async def _work(self) -> None:
        review = partial(backend_status.review, self._cluster, self._connections)
        async with asyncio.TaskGroup() as group:
            election = group.create_task(self._startup.lead(self._election, self._leading))
            tasks = [
                group.create_task(self._startup.follow(self._feed, self._jobs.release, self._release_all)),
                group.create_task(self._jobs.serve(self._job_reconciler.reconcile)),
                group.create_task(self._batches.serve(self._batch_reconciler.reconcile)),
                group.create_task(self._backends.serve(review)),
                group.create_task(self._outputs.serve(self._keeper.keep)),
                group.create_task(self._uploads.serve(self._upload_keeper.keep)),
                group.create_task(self._postpone_on_leading()),
                group.create_task(self._revisit()),
                group.create_task(self._resync()),
                group.create_task(self._check_for_rewind()),
                group.create_task(self._cluster.leases.run(self._leading)),
            ]
            await self._stopping.wait()
            election.cancel()
            self._leading.clear()
            # A reconcile that is cut off between its intent and its create costs its job an attempt.
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(queue.idle() for queue in self._queues)), _DRAIN_SECONDS)
            for task in tasks:
                task.cancel()

    def _take_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)

    def _backends_changed(self, _old: Document | None, _new: Document | None) -> None:
        self._job_store.wake_unsubmitted()
        self._batch_store.wake_unsettled()
        for backend in self._cluster.cache(BACKEND_WATCH).all():
            self._backends.wake(backend["metadata"]["name"])

    def _feed(self, watch: Watch, namespace: str | None) -> Feed:
        if watch is BACKEND_WATCH:
            return KopfFeed(self._cluster, watch, self._take_signals)
        return Feed(self._cluster, watch, namespace)

    def _release_all(self) -> None:
        for queue in self._queues:
            queue.release()
        self._postpone()

    def _postpone(self) -> None:
        """A listing wakes every key. New work goes before those, and of those the settled ones go last."""
        for queue in (self._jobs, self._outputs, self._uploads):
            queue.postpone(self._job_store.is_settled)
        self._batches.postpone(self._batch_store.is_settled)

    async def _postpone_on_leading(self) -> None:
        """A standby has also collected the keys of all that changed since its listing."""
        await self._leading.wait()
        self._postpone()

    async def _check_for_rewind(self) -> None:
        while True:
            await asyncio.sleep(_REWIND_CHECK_SECONDS)
            with suppress(ApiError):
                await self._cluster.check_for_rewind(JOB_WATCH)

    async def _revisit(self) -> None:
        while True:
            await asyncio.sleep(_RESYNC_SECONDS)
            self._job_store.wake_unsettled()
            self._batch_store.wake_unsettled()

    async def _resync(self) -> None:
        """It lists the metadata of everything, so the longer it takes, the more seldom it runs."""
        took = 0.0
        while True:
            await asyncio.sleep(max(_RESYNC_SECONDS, took / _RESYNC_SHARE))
            await self._startup.listed.wait()
            began = time.monotonic()
            try:
                for watch in self._cluster.caches:
                    if not watch.optional:
                        await self._cluster.repair(watch)
                took = time.monotonic() - began
            except ApiError as error:
                log.warning("Cannot resync: %s", error)
