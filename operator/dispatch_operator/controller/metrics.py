"""What the operator shows of itself: Prometheus metrics, probes, and a log line for each change in a job's life."""

import asyncio
import logging
from collections import Counter as Tally
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Counter, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dispatch_operator.api.escalation import kind_of
from dispatch_operator.controller.batch.store import BATCH_WATCH
from dispatch_operator.controller.clock import now
from dispatch_operator.controller.compression import status_of
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.metrics_usage import UsageMetrics
from dispatch_operator.controller.notifier import AppriseNotifier
from dispatch_operator.controller.queue import Queue
from dispatch_operator.controller.store import open_escalations
from dispatch_operator.core.inputs import owning_batch
from dispatch_operator.kube.cluster import Cluster
from dispatch_operator.kube.resources import Document

log = logging.getLogger(__name__)

_ENDED = Counter("dispatch_executions_ended", "Executions that have ended, by cause.", ["namespace", "cause"])


class Metrics(Collector):
    """Gauges are counted from the caches when asked for, so they cannot drift from the records."""

    def __init__(
        self,
        cluster: Cluster,
        leading: asyncio.Event,
        listed: asyncio.Event,
        queues: Sequence[Queue[Any]],
        notifiers: Sequence[AppriseNotifier],
    ) -> None:
        self._jobs, self._batches = cluster.cache(JOB_WATCH), cluster.cache(BATCH_WATCH)
        self._leading = leading
        self._listed = listed
        self._queues = queues
        self._notifiers = notifiers
        self._jobs.listen(self._changed)
        self._batches.listen(self._changed)
        self._usage = UsageMetrics(leading.is_set, now)

    def register(self) -> None:
        """Call it before the caches are filled. An operator that serves no metrics does not add up usage."""
        self._jobs.listen(self._usage.changed)
        REGISTRY.register(self)

    def scrape(self, request: web.Request) -> bytes:
        self._usage.scraped(request.remote if "X-Prometheus-Scrape-Timeout-Seconds" in request.headers else None)
        return generate_latest()

    def collect(self) -> Iterator[Metric]:
        yield from self._usage.collect(listed=self._listed.is_set())
        yield GaugeMetricFamily("dispatch_leader", "1 on the replica that works.", value=self._leading.is_set())
        if not (self._leading.is_set() and self._listed.is_set()):
            return
        jobs, batches = self._jobs.all(), self._batches.all()
        yield _gauge("dispatch_jobs", "Jobs by phase.", ["namespace", "phase"], _phases(jobs))
        yield _gauge("dispatch_batches", "Batches by phase.", ["namespace", "phase"], _phases(batches))
        calling = [*batches, *(job for job in jobs if owning_batch(job) is None)]
        yield _gauge("dispatch_open_escalations", "Calls for a person.", ["namespace", "kind"], _escalations(calling))
        failing = Tally((d["metadata"]["namespace"],) for d in (*jobs, *batches) if _is_unreachable(d))
        yield _gauge("dispatch_unreachable", "Jobs and batches whose calls keep failing.", ["namespace"], {**failing})
        depths: dict[tuple[str, ...], int] = {(queue.name,): queue.depth for queue in self._queues}
        yield _gauge("dispatch_queue_depth", "Keys that wait to be reconciled.", ["queue"], depths)
        undelivered = sum(notifier.backlog for notifier in self._notifiers)
        yield GaugeMetricFamily("dispatch_undelivered_notices", "Open notices being sent.", value=undelivered)

    def _changed(self, old: Document | None, new: Document | None) -> None:
        if not (old and new and self._leading.is_set() and old["metadata"]["uid"] == new["metadata"]["uid"]):
            return
        before, after, metadata = status_of(old), status_of(new), new["metadata"]
        about = {"namespace": metadata["namespace"], "object": metadata["name"], "uid": metadata["uid"]}
        name = f"{metadata['namespace']}/{metadata['name']}"
        # Only our own words are logged. Messages and details may quote a job's output.
        known = {execution["id"] for execution in before.get("executions", ()) if "cause" in execution}
        for ended in (e for e in after.get("executions", ()) if "cause" in e and e["id"] not in known):
            _ENDED.labels(metadata["namespace"], ended["cause"]).inc()
            facts = about | {"execution": ended["id"], "cause": ended["cause"]}
            log.info("%s: execution %s ended with %s", name, ended["id"], ended["cause"], extra=facts)
        for move in after.get("moves", [])[len(before.get("moves", ())) :]:
            log.info("%s: moved to fallback %s", name, move["fallback"], extra=about | {"fallback": move["fallback"]})
        for escalation in after.get("escalations", [])[len(before.get("escalations", ())) :]:
            log.warning("%s: escalated %s", name, escalation["id"], extra=about | {"escalation": escalation["id"]})
        if (phase := after.get("phase")) != before.get("phase"):
            log.info("%s is %s", name, phase, extra=about | {"phase": phase})


@asynccontextmanager
async def serving(
    address: tuple[str, int], metrics: Metrics, why_unready: Callable[[], str | None]
) -> AsyncIterator[None]:
    async def scrape(request: web.Request) -> web.Response:
        return web.Response(body=metrics.scrape(request), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        why = why_unready()
        return web.Response(status=503, text=f"{why}\n") if why else web.Response(text="ready\n")

    metrics.register()
    app = web.Application()
    app.add_routes([web.get("/metrics", scrape), web.get("/healthz", alive), web.get("/readyz", readiness)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address[0] or None, address[1]).start()
        yield
    finally:
        await runner.cleanup()


def _phases(documents: Sequence[Document]) -> Tally[tuple[str, ...]]:
    return Tally((d["metadata"]["namespace"], d.get("status", {}).get("phase", "New")) for d in documents)


def _escalations(documents: Sequence[Document]) -> Tally[tuple[str, ...]]:
    return Tally(
        (document["metadata"]["namespace"], escalation.partition(":")[0])
        for document in documents
        for escalation in open_escalations(document)
    )


def _is_unreachable(document: Document) -> bool:
    """Whether it has raised `unreachable`, and its calls still fail. An acknowledgement does not change that."""
    status = document.get("status", {})
    return "trouble" in status and any(
        kind_of(escalation["id"]) == "unreachable" and "overtakenAt" not in escalation
        for escalation in status.get("escalations", ())
    )


def _gauge(name: str, about: str, labels: list[str], values: dict[tuple[str, ...], int]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, about, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
